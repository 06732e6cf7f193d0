//go:build real

package openstack

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// What rig/py/seed.py sets up. The user is a plain member of its project.
const (
	authURL  = "http://127.0.0.1:5000/v3"
	user     = "demo"
	password = "rig-password"
	flavor   = "1"
	image    = "11111111-1111-4111-8111-111111111111"
)

// realCloud does to the real services what tests do to a fake. It uses none of Moorage's code.
type realCloud struct {
	t                      *testing.T
	keystone, nova, cinder *gophercloud.ServiceClient
}

func connect(t *testing.T) *realCloud {
	c := &realCloud{t: t}
	client, err := openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: authURL, Username: user, Password: password, DomainID: "default", TenantName: user,
	})
	c.must(err)
	c.keystone, err = openstack.NewIdentityV3(client, gophercloud.EndpointOpts{})
	c.must(err)
	c.cinder, err = openstack.NewBlockStorageV3(client, gophercloud.EndpointOpts{})
	c.must(err)
	c.nova, err = openstack.NewComputeV2(client, gophercloud.EndpointOpts{})
	c.must(err)
	c.nova.Microversion = "2.37" // the first with servers that have no network
	return c
}

// must ends the calling subtest too, though it is the parent that it marks as failed.
func (c *realCloud) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// await waits for a status, and for no task to run.
func (c *realCloud) await(what, want string, status func(context.Context) (string, error)) {
	c.t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(300 * time.Millisecond) {
		got, err := status(context.Background())
		c.must(err)
		if got == want {
			return
		}
		if got == "ERROR" || time.Now().After(deadline) {
			c.t.Fatalf("%s is %s, want %s", what, got, want)
		}
	}
}

func (c *realCloud) awaitServer(id, want string) {
	c.await("server "+id, want, func(ctx context.Context) (string, error) {
		server, err := servers.Get(ctx, c.nova, id).Extract()
		if err != nil {
			return "", err
		}
		return server.Status + server.TaskState, nil
	})
}

func (*realCloud) Env() []string {
	return []string{
		"OS_CLOUD=", "OS_CLIENT_CONFIG_FILE=", "OS_AUTH_URL=" + authURL,
		"OS_USERNAME=" + user, "OS_PASSWORD=" + password, "OS_PROJECT_NAME=" + user, "OS_USER_DOMAIN_NAME=Default",
	}
}

func (c *realCloud) AddInstance(zone string) string {
	server, err := servers.Create(context.Background(), c.nova, servers.CreateOpts{
		Name: "node", AvailabilityZone: zone, FlavorRef: flavor, ImageRef: image, Networks: "none",
	}, nil).Extract()
	c.must(err)
	c.awaitServer(server.ID, "ACTIVE")
	return server.ID
}

func (c *realCloud) SetPower(instance string, power fakecloud.Power) {
	switch ctx := context.Background(); power {
	case fakecloud.Running:
		c.must(servers.Start(ctx, c.nova, instance).ExtractErr())
	case fakecloud.Terminated:
		c.must(servers.Delete(ctx, c.nova, instance).ExtractErr())
	default:
		c.must(servers.Stop(ctx, c.nova, instance).ExtractErr())
	}
}

func (c *realCloud) shutOff(instance string) bool {
	server, err := servers.Get(context.Background(), c.nova, instance).Extract()
	return err == nil && server.Status == "SHUTOFF"
}

func (c *realCloud) AddSnapshot(disk string) string {
	snapshot, err := snapshots.Create(context.Background(), c.cinder, snapshots.CreateOpts{VolumeID: disk}).Extract()
	c.must(err)
	c.await("snapshot "+snapshot.ID, "available", func(ctx context.Context) (string, error) {
		now, err := snapshots.Get(ctx, c.cinder, snapshot.ID).Extract()
		if err != nil {
			return "", err
		}
		return now.Status, nil
	})
	return snapshot.ID
}

// Inject stalls or fails the work on one disk, in the rig's storage driver or hypervisor: see rig/py/faults.py.
func (c *realCloud) Inject(fault fakecloud.Fault) (lift func()) {
	path := filepath.Join(rigDir, "faults", fmt.Sprintf("%s.%s.%s", fault.Effect, fault.Op, fault.Disk))
	c.must(os.WriteFile(path, nil, 0o600))
	return func() { _ = os.Remove(path) }
}
