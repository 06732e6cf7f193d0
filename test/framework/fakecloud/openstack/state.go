package openstack

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// volume is Cinder's record of a volume.
type volume struct {
	id, name, zone, volumeType, status string
	snapshot, sourceVolume             string
	size                               int
	multiAttach                        bool
	metadata                           map[string]string
	created                            time.Time
	attachments                        []*attachment
}

type attachment struct {
	server, device string
	// finished is set once Cinder shows the attachment, and leaving once its detach has begun.
	finished, leaving bool
}

type snapshot struct {
	volume, zone string
	size         int
}

type backup struct {
	size     int
	metadata map[string]string
}

// server is Nova's record of a server.
type server struct {
	id, zone string
	// power is the guest's actual power state. The guest of a deleted server may still be running.
	power           fakecloud.Power
	locked, deleted bool
	compute         Compute
	// task is the request that Nova has queued for a stopped compute service.
	task    string
	updated time.Time
	actions []*action
	// mappings gives the device of each volume that Nova has on record.
	mappings map[string]string
}

func (c *Cloud) volume(id string) *volume {
	if i := slices.IndexFunc(c.volumes, func(v *volume) bool { return v.id == id }); i >= 0 {
		return c.volumes[i]
	}
	return nil
}

// server returns the server with the given ID, even if it is deleted, or nil.
func (c *Cloud) server(id string) *server {
	if i := slices.IndexFunc(c.servers, func(s *server) bool { return s.id == id }); i >= 0 {
		return c.servers[i]
	}
	return nil
}

func (s *server) exists() bool { return s != nil && !s.deleted }

func (v *volume) attachmentTo(server string) *attachment {
	if i := slices.IndexFunc(v.attachments, func(a *attachment) bool { return a.server == server }); i >= 0 {
		return v.attachments[i]
	}
	return nil
}

// dropAttachment removes Cinder's record of an attachment, if the record still exists.
func (v *volume) dropAttachment(a *attachment) {
	if i := slices.Index(v.attachments, a); i >= 0 {
		v.attachments = slices.Delete(v.attachments, i, i+1)
		v.updateStatus()
	}
}

// updateStatus derives the volume's status from its attachments.
func (v *volume) updateStatus() {
	v.status = "available"
	for _, a := range v.attachments {
		switch {
		case a.leaving:
			v.status = "detaching"
		case !a.finished:
			v.status = "attaching"
		case v.status == "available":
			v.status = "in-use"
		}
	}
}

func (c *Cloud) noteZone(zone string) {
	if !c.zonesFixed && !slices.Contains(c.volumeZones, zone) {
		c.volumeZones = append(c.volumeZones, zone)
	}
}

// SetVolumeZones gives Cinder these zones and no others, regardless of Nova's zones. The first is the default.
func (c *Cloud) SetVolumeZones(zones ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volumeZones, c.zonesFixed = zones, true
}

// AddType adds a volume type.
func (c *Cloud) AddType(name string, multiAttach bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.types[name] = multiAttach
}

// AddInstance implements fakecloud.Cloud.
func (c *Cloud) AddInstance(zone string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteZone(zone)
	s := &server{id: uuid.NewString(), zone: zone, power: fakecloud.Running, mappings: map[string]string{}}
	s.record("create").finish("compute__do_build_and_run_instance")
	c.servers = append(c.servers, s)
	return s.id
}

// Power implements fakecloud.Cloud.
func (c *Cloud) Power(instance string) fakecloud.Power {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.server(instance); s != nil {
		return s.power
	}
	return fakecloud.Terminated
}

// SetLocked locks or unlocks a server. A locked one refuses attach, detach and stop.
func (c *Cloud) SetLocked(instance string, locked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.server(instance).locked = locked
}

// HoldRecords makes Nova or Cinder keep its record of an attachment after the other service has deleted its own, until
// release is called. It applies to each detach that starts from now on.
func (c *Cloud) HoldRecords(service Service) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gate := make(chan struct{})
	c.held = map[Service]chan struct{}{service: gate}
	return sync.OnceFunc(func() { close(gate) })
}

// AddDisk implements fakecloud.Cloud.
func (c *Cloud) AddDisk(zone string, sizeGiB int, tags map[string]string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteZone(zone)
	v := &volume{
		id: uuid.NewString(), name: tags["csi.storage.k8s.io/pv/name"], zone: zone, volumeType: DefaultType,
		status: "available", size: sizeGiB, metadata: maps.Clone(tags), created: time.Now(),
	}
	c.volumes = append(c.volumes, v)
	return v.id
}

// RemoveDisk deletes a disk at once, even if the disk is attached.
func (c *Cloud) RemoveDisk(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.volumes = slices.DeleteFunc(c.volumes, func(v *volume) bool { return v.id == id })
	for _, s := range c.servers {
		delete(s.mappings, id)
	}
}

// AddSnapshot takes a snapshot of a disk, as the stock snapshotter would, and returns its ID.
func (c *Cloud) AddSnapshot(disk string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, v := uuid.NewString(), c.volume(disk)
	c.snapshots[id] = snapshot{v.id, v.zone, v.size}
	return id
}

// AddBackup backs a disk up, as the stock snapshotter does for a class with type: backup, and returns the backup's ID.
func (c *Cloud) AddBackup(disk string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, v := uuid.NewString(), c.volume(disk)
	c.backups[id] = backup{v.size, maps.Clone(v.metadata)}
	return id
}

// Disk implements fakecloud.Cloud.
func (c *Cloud) Disk(id string) (fakecloud.Disk, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.volume(id); v != nil {
		return v.toDisk(), true
	}
	return fakecloud.Disk{}, false
}

// Disks implements fakecloud.Cloud.
func (c *Cloud) Disks() []fakecloud.Disk {
	c.mu.Lock()
	defer c.mu.Unlock()
	var disks []fakecloud.Disk
	for _, v := range c.volumes {
		disks = append(disks, v.toDisk())
	}
	return disks
}

func (v *volume) toDisk() fakecloud.Disk {
	disk := fakecloud.Disk{
		ID: v.id, Zone: v.zone, Type: v.volumeType, Name: v.name, Status: v.status, SizeGiB: v.size,
		Source: cmp.Or(v.snapshot, v.sourceVolume, v.metadata[backupKey]), Tags: maps.Clone(v.metadata),
		MultiAttach: v.multiAttach,
	}
	for _, a := range v.attachments {
		disk.Attachments = append(disk.Attachments,
			fakecloud.Attachment{Instance: a.server, Device: a.device, Usable: a.finished && !a.leaving})
	}
	return disk
}
