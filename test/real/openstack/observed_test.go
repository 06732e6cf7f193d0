//go:build real

package openstack

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// observedCloud is the real cloud as a bed needs it, so that the promises are watched here too. Moorage reaches Nova
// and Cinder through proxies, which the catalog lists as the admin interface.
type observedCloud struct {
	*realCloud
	proxies []*http.Server
	// power spares Nova the fake nodes' constant asking. Only SetPower changes it.
	power sync.Map

	mu        sync.Mutex
	observers []func(fakecloud.Call)
}

func observe(cloud *realCloud) *observedCloud {
	c := &observedCloud{realCloud: cloud}
	c.proxy("127.0.0.1:6774", "127.0.0.1:8774", map[string]fakecloud.Op{
		"POST /v2.1/servers/{server}/os-volume_attachments":            fakecloud.Attach,
		"DELETE /v2.1/servers/{server}/os-volume_attachments/{volume}": fakecloud.Detach,
		"POST /v2.1/servers/{server}/action":                           fakecloud.Stop,
	})
	c.proxy("127.0.0.1:6776", "127.0.0.1:8776", map[string]fakecloud.Op{
		"POST /v3/{project}/volumes":            fakecloud.Create,
		"DELETE /v3/{project}/volumes/{volume}": fakecloud.Delete,
	})
	return c
}

func (c *observedCloud) proxy(address, service string, changes map[string]fakecloud.Op) {
	mux, forward := http.NewServeMux(), httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: service})
	mux.Handle("GET /", forward) // A change that is not listed is refused, so none goes unseen.
	for pattern, op := range changes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			c.tell(callOf(op, r))
			if op == fakecloud.Stop {
				c.power.Store(r.PathValue("server"), fakecloud.Stopping)
			}
			forward.ServeHTTP(w, r)
		})
	}
	listener, err := net.Listen("tcp", address)
	c.must(err)
	server := &http.Server{Handler: mux}
	c.proxies = append(c.proxies, server)
	go func() { _ = server.Serve(listener) }()
}

func callOf(op fakecloud.Op, r *http.Request) fakecloud.Call {
	var body struct {
		Volume           struct{ Name string }
		VolumeAttachment struct{ VolumeID string }
	}
	raw, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(raw))
	_ = json.Unmarshal(raw, &body) // the service judges the request
	return fakecloud.Call{
		Op: op, Instance: r.PathValue("server"),
		Disk: r.PathValue("volume") + body.Volume.Name + body.VolumeAttachment.VolumeID,
	}
}

func (c *observedCloud) tell(call fakecloud.Call) {
	c.mu.Lock()
	observers := c.observers
	c.mu.Unlock()
	for _, f := range observers {
		f(call)
	}
}

func (c *observedCloud) Observe(f func(fakecloud.Call)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observers = append(c.observers, f)
}

func (*observedCloud) Name() string   { return "openstack" }
func (*observedCloud) Driver() string { return "cinder.csi.openstack.org" }

func (c *observedCloud) Env() []string { return append(c.realCloud.Env(), "OS_INTERFACE=admin") }

// SetDelays does nothing: real services take their own time.
func (*observedCloud) SetDelays(fakecloud.Delays) {}

func (c *observedCloud) Close() {
	for _, server := range c.proxies {
		server.Close()
	}
}

func (c *observedCloud) SetPower(instance string, power fakecloud.Power) {
	c.power.Store(instance, power)
	c.realCloud.SetPower(instance, power)
}

func (c *observedCloud) Power(instance string) fakecloud.Power {
	power, _ := c.power.LoadOrStore(instance, fakecloud.Running)
	if power == fakecloud.Stopping && c.shutOff(instance) {
		c.power.Store(instance, fakecloud.Stopped)
		return fakecloud.Stopped
	}
	return power.(fakecloud.Power)
}

func (c *observedCloud) AddDisk(zone string, sizeGiB int, tags map[string]string) string {
	options := volumes.CreateOpts{AvailabilityZone: zone, Size: sizeGiB, Metadata: tags}
	volume, err := volumes.Create(context.Background(), c.cinder, options, nil).Extract()
	c.must(err)
	c.await("volume "+volume.ID, "available", func(context.Context) (string, error) {
		disk, _ := c.Disk(volume.ID)
		return disk.Status, nil
	})
	return volume.ID
}

// Disk and Disks are also called by the bed's own goroutines, which must not be ended.
func (c *observedCloud) Disk(id string) (fakecloud.Disk, bool) {
	volume, err := volumes.Get(context.Background(), c.cinder, id).Extract()
	if err != nil {
		if !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			c.t.Errorf("reading volume %s: %v", id, err)
		}
		return fakecloud.Disk{}, false
	}
	return diskOf(*volume), true
}

func (c *observedCloud) Disks() (disks []fakecloud.Disk) {
	var all []volumes.Volume
	pages, err := volumes.List(c.cinder, nil).AllPages(context.Background())
	if err == nil {
		all, err = volumes.ExtractVolumes(pages)
	}
	if err != nil {
		c.t.Errorf("listing the volumes: %v", err)
	}
	for _, volume := range all {
		disks = append(disks, diskOf(volume))
	}
	return disks
}

func diskOf(v volumes.Volume) fakecloud.Disk {
	disk := fakecloud.Disk{
		ID: v.ID, Name: v.Name, Zone: v.AvailabilityZone, Type: v.VolumeType, Status: v.Status, SizeGiB: v.Size,
		Source: v.SnapshotID + v.SourceVolID, Tags: v.Metadata, MultiAttach: v.Multiattach,
	}
	for _, a := range v.Attachments {
		disk.Attachments = append(disk.Attachments,
			fakecloud.Attachment{Instance: a.ServerID, Device: a.Device, Usable: v.Status == "in-use"})
	}
	return disk
}
