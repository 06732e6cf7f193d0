//go:build real

package openstack

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
)

func TestConformance(t *testing.T) {
	rig := connect(t)
	conformance.SetEnv(t, rig.Env())
	conformance.Run(t, conformance.Target{
		World:   rig,
		Connect: func() (cloud.Provider, error) { return cinder.New(cinder.Options{}) },
		Zones:   [2]cloud.Zone{"az1", "az2"},
		Inject:  rig.Inject,
		Effects: []fakecloud.Effect{fakecloud.Stall, fakecloud.FailLate},
	})
}

// TestRotatedApplicationCredential relies on Keystone to revoke the tokens of a credential that is deleted.
func TestRotatedApplicationCredential(t *testing.T) {
	rig, ctx := connect(t), t.Context()
	owner, err := rig.keystone.GetAuthResult().(tokens.CreateResult).ExtractUser()
	rig.must(err)
	path := filepath.Join(t.TempDir(), "cloud.conf")
	issue := func() (id string) {
		credential, err := applicationcredentials.Create(ctx, rig.keystone, owner.ID,
			applicationcredentials.CreateOpts{Name: rand.Text()}).Extract()
		rig.must(err)
		rig.must(os.WriteFile(path, fmt.Appendf(nil,
			"[Global]\nauth-url=%s\napplication-credential-id=%s\napplication-credential-secret=%s\n",
			authURL, credential.ID, credential.Secret), 0o600))
		return credential.ID
	}

	old := issue()
	provider, err := cinder.New(cinder.Options{ConfigFiles: []string{path}})
	rig.must(err)
	_, err = provider.FindDisks(ctx, "rotated") // It logs in.
	rig.must(err)
	rig.must(applicationcredentials.Delete(ctx, rig.keystone, owner.ID, old).ExtractErr())
	restarted, err := cinder.New(cinder.Options{ConfigFiles: []string{path}})
	rig.must(err)
	if _, err := restarted.FindDisks(ctx, "rotated"); cloud.KindOf(err) != cloud.Denied {
		t.Errorf("a call with the deleted credential: got %v, want it denied", err)
	}
	issue()
	_, err = provider.CreateDisk(ctx, cloud.DiskSpec{Name: "rotated", SizeGiB: 1})
	rig.must(err)
}

func TestLockedServer(t *testing.T) {
	rig, ctx := connect(t), t.Context()
	conformance.SetEnv(t, rig.Env())
	provider, err := cinder.New(cinder.Options{})
	rig.must(err)
	disk, err := provider.CreateDisk(ctx, cloud.DiskSpec{Name: "locked", SizeGiB: 1})
	rig.must(err)
	server := rig.AddInstance("az1")
	rig.must(servers.Lock(ctx, rig.nova, server).ExtractErr())
	if _, err := provider.Attach(ctx, disk, cloud.InstanceID(server)); cloud.KindOf(err) != cloud.Busy ||
		!strings.Contains(err.Error(), "locked") {
		t.Errorf("got %v (%s), want Busy because the server is locked", err, cloud.KindOf(err))
	}
}
