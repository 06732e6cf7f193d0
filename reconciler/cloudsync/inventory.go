package cloudsync

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/volume"
)

const (
	// disksPerRead is how many disks are requested at once. It leaves most of the cloud's rate limit for attaches.
	disksPerRead     = 2000
	inventoryTimeout = 5 * time.Minute
	// A cluster with more than largeCluster disks reads all of them only every fullReadEvery. The comparisons in between
	// skip the disks that are in place according to their machines, which are read for their slots anyway.
	largeCluster  = 1000
	fullReadEvery = 10 * time.Minute
)

// inventory is one reading of the disks that concern the cluster.
type inventory struct {
	disks map[cloud.DiskID]cloud.Disk
	// asked are the disks that the cluster refers to, except those that a partial inventory has skipped. tagged are the
	// disks that have the cluster's tag. A partial inventory has only those that were already taken for orphans.
	asked, tagged []cloud.DiskID
	// listErr is set if listing the tagged disks failed. readErr is set if a read by ID failed, so that a disk in asked
	// may exist although it is not in disks.
	listErr, readErr error
}

// unread reports whether a failed read has left it unknown whether a disk exists.
func (c inventory) unread(id cloud.DiskID) bool {
	_, found := c.disks[id]
	return !found && c.readErr != nil
}

// readInventory reads all disks, or on a large cluster usually only those that may have drifted.
func (w *driftWatch) readInventory(ctx context.Context) inventory {
	ctx, cancel := context.WithTimeout(ctx, inventoryTimeout)
	defer cancel()
	if w.isPartialAt(time.Now()) {
		return w.readPartialInventory(ctx)
	}
	began := time.Now()
	seen := w.readFullInventory(ctx)
	if seen.listErr == nil && seen.readErr == nil {
		w.lastFullRead, w.disksAtFullRead = began, len(seen.asked)
	}
	return seen
}

func (w *driftWatch) isPartialAt(at time.Time) bool {
	return w.disksAtFullRead > largeCluster && at.Sub(w.lastFullRead) < fullReadEvery
}

// pauseAfterComparison returns the time until the next comparison begins. A partial one begins early, because it first
// waits for the next reading of the machines.
func (w *driftWatch) pauseAfterComparison() time.Duration {
	interval := w.Settings.Attacher.DriftInterval
	if w.isPartialAt(time.Now().Add(interval)) {
		return interval - min(interval, time.Minute)/2
	}
	return interval
}

// readFullInventory lists the disks with the cluster's tag, which are usually most of them, and reads the rest by ID.
func (w *driftWatch) readFullInventory(ctx context.Context) inventory {
	seen := inventory{asked: listKnownDisks(w.API.Cluster, w.Cloud.Driver()), disks: map[cloud.DiskID]cloud.Disk{}}
	var tagged []cloud.Disk
	tagged, seen.listErr = w.Cloud.ClusterDisks(ctx, w.Settings.ClusterID)
	for _, disk := range tagged {
		seen.disks[disk.ID], seen.tagged = disk, append(seen.tagged, disk.ID)
	}
	rest := slices.DeleteFunc(slices.Clone(seen.asked), func(id cloud.DiskID) bool { return seen.disks[id].ID != "" })
	seen.readErr = w.readDisks(ctx, rest, seen.disks)
	return seen
}

func (w *driftWatch) readPartialInventory(ctx context.Context) inventory {
	machines := w.awaitMachines(ctx)
	skipped := disksInPlace(w.API.Cluster, w.Cloud.Traits(), machines)
	for about := range w.history.findings {
		delete(skipped, about.disk) // Only a reading of the disk itself confirms a finding or ends it.
	}
	seen := inventory{disks: map[cloud.DiskID]cloud.Disk{}}
	seen.asked = slices.DeleteFunc(listKnownDisks(w.API.Cluster, w.Cloud.Driver()),
		func(id cloud.DiskID) bool { return skipped[id] })
	seen.readErr = w.readDisks(ctx, seen.asked, seen.disks)

	orphans := slices.Sorted(maps.Keys(w.history.orphans))
	seen.listErr = w.readDisks(ctx, orphans, seen.disks)
	seen.tagged = slices.DeleteFunc(orphans, func(id cloud.DiskID) bool { return seen.disks[id].ID == "" })
	return seen
}

func (w *driftWatch) readDisks(ctx context.Context, ids []cloud.DiskID, into map[cloud.DiskID]cloud.Disk) (err error) {
	for batch := range slices.Chunk(ids, disksPerRead) {
		disks, batchErr := w.Cloud.Disks(ctx, batch)
		err = cmp.Or(err, batchErr)
		for _, disk := range disks {
			into[disk.ID] = disk
		}
	}
	return err
}

// awaitMachines waits until the machines are next read for their slots, and returns those readings.
func (w *driftWatch) awaitMachines(ctx context.Context) map[cloud.InstanceID]poll.Reading[cloud.Instance] {
	round, machines := nextRound(w.Settings, time.Now()), map[cloud.InstanceID]poll.Reading[cloud.Instance]{}
	for _, node := range w.API.Nodes.List() {
		if id := volume.InstanceOf(node, w.API.CSINodes.Get("", node.Name), w.Cloud.Driver()); id != "" {
			machines[id] = poll.Reading[cloud.Instance]{}
		}
	}
	read := make(chan cloud.InstanceID, len(machines))
	for id := range machines {
		w.Poller.Instances.Wake(id, round, func() { read <- id })
	}
	for range len(machines) {
		select {
		case id := <-read:
			// An earlier reading, as for a failover, can end the wait too. That machine's disks are then read by ID.
			if reading := w.Poller.Instance(id); reading.At.After(round) {
				machines[id] = reading
			}
		case <-ctx.Done():
			return nil
		}
	}
	return machines
}

// disksInPlace returns the disks that their machines list exactly as the VolumeAttachments say. Such a disk exists and
// has not been detached. It is not on another machine either, unless it is a multi-attach disk.
func disksInPlace(
	c *cache.Cluster, traits *cloud.Traits, machines map[cloud.InstanceID]poll.Reading[cloud.Instance],
) map[cloud.DiskID]bool {
	inPlace := map[cloud.DiskID]bool{}
	for _, va := range c.Attachments.List() {
		disk := c.DiskOf(va)
		if disk.Driver == traits.Driver {
			// A disk with several VolumeAttachments is always read.
			_, another := inPlace[disk.CloudID()]
			inPlace[disk.CloudID()] = !another && expectsAttached(va) && !isMultiNode(c, va) &&
				listsAsExpected(machines[machineOf(c, va)].Value, disk.CloudID(), va, traits)
		}
	}
	return inPlace
}

func isMultiNode(c *cache.Cluster, va *storagev1.VolumeAttachment) bool {
	name := va.Spec.Source.PersistentVolumeName
	if name == nil {
		return false
	}
	pv := c.Volumes.Get("", *name)
	return pv != nil && volume.MultiAttach(pv)
}

func listsAsExpected(machine cloud.Instance, id cloud.DiskID, va *storagev1.VolumeAttachment, t *cloud.Traits) bool {
	i := slices.Index(machine.Disks, id)
	return i >= 0 &&
		(!t.MountsByDevice || i < len(machine.Devices) && machine.Devices[i] == va.Status.AttachmentMetadata[t.DeviceKey])
}
