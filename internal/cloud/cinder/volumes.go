package cinder

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"moorage.dev/moorage/internal/cloud"
)

// backupKey is the metadata key that names the backup from which a volume was restored.
const backupKey = "src_backup_id"

// CreateDisk implements cloud.Provider. Cinder has no idempotency key and names are not unique, so after an
// Unclear error the caller must look for the disk by name.
func (p *Provider) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	if spec.IOPS != 0 || spec.Throughput != 0 || spec.InitializationRate != 0 || spec.Encrypted || spec.KMSKey != "" {
		return "", &cloud.Error{
			Kind: cloud.Invalid, Op: createVolume.op,
			Message: "speed and encryption come from the volume type, and cannot be set on a volume",
		}
	}
	options := volumes.CreateOpts{
		Name:             spec.Name,
		Size:             int(spec.SizeGiB),
		AvailabilityZone: string(spec.Zone),
		VolumeType:       spec.Type,
		Metadata:         spec.Tags,
		SnapshotID:       string(spec.Snapshot),
		SourceVolID:      string(spec.CloneOf),
	}
	var created *volumes.Volume
	create := func(ctx context.Context, s *services) (err error) {
		created, err = volumes.Create(ctx, s.cinder, options, nil).Extract()
		return err
	}
	failure := p.session.sendRequest(ctx, createVolume, create)
	if spec.Snapshot != "" && failure != nil && failure.Code == notFound && messageContains(failure, "snapshot") {
		noSnapshot := failure
		// Retry as a backup, because the stock snapshotter's handle may name a snapshot or a backup. Set backupKey now:
		// Cinder sets it only once the restore has finished, and a search after a lost reply must recognize the volume before
		// then.
		options.SnapshotID, options.BackupID = "", options.SnapshotID
		options.Metadata = map[string]string{backupKey: options.BackupID}
		maps.Copy(options.Metadata, spec.Tags)
		failure = p.session.sendRequest(ctx, createVolume, create)
		if failure != nil && failure.Code == notFound {
			failure.Message = noSnapshot.Message + " " + failure.Message
		}
	}
	switch {
	case failure == nil && created.ID != "":
		return cloud.DiskID(created.ID), nil
	case failure == nil:
		failure = &cloud.Error{Kind: cloud.Unclear, Op: createVolume.op, Message: "the reply names no volume"}
	case !isBadRequest(failure):
	case messageContains(failure, "availability zone"):
		failure.Kind = cloud.ZoneUnavailable
	case messageContains(failure, "status must be", "status values", "must be in one of"):
		failure.Kind = cloud.Busy // the snapshot or the volume to clone is not ready
	}
	return "", failure
}

// FindDisks implements cloud.Provider.
func (p *Provider) FindDisks(ctx context.Context, name string) ([]cloud.Disk, error) {
	if name == "" {
		return nil, nil
	}
	began := p.pending.nextTick()
	listed, failure := p.listVolumes(ctx, name)
	if failure != nil {
		return nil, failure
	}
	// Filter again, because Cinder ignores case, and ignores a filter that the cloud's operator has turned off.
	maps.DeleteFunc(listed, func(_ string, v volumes.Volume) bool { return v.Name != name })
	r := p.mergeWithNova(ctx, listed, began)
	return slices.SortedFunc(maps.Values(r.found), func(a, b cloud.Disk) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	}), r.err()
}

// ClusterDisks implements cloud.Provider. It filters on the client, because the cloud's operator can turn off Cinder's
// metadata filter.
func (p *Provider) ClusterDisks(ctx context.Context, clusterID string) ([]cloud.Disk, error) {
	began := p.pending.nextTick()
	listed, failure := p.listVolumes(ctx, "")
	if failure != nil {
		return nil, failure
	}
	maps.DeleteFunc(listed, func(_ string, v volumes.Volume) bool {
		owner, tagged := v.Metadata[clusterKey]
		return !tagged || owner != clusterID
	})
	r := p.mergeWithNova(ctx, listed, began)
	return slices.Collect(maps.Values(r.found)), r.err()
}

// Disks implements cloud.Provider.
func (p *Provider) Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	asked := canonicalIDs(ids)
	r := p.readDisks(ctx, slices.Collect(maps.Values(asked)))
	var disks []cloud.Disk
	for _, id := range slices.Sorted(maps.Keys(asked)) {
		if disk, ok := r.found[asked[id]]; ok {
			disk.ID = id
			disks = append(disks, disk)
		}
	}
	return disks, r.err()
}

func (p *Provider) readDisks(ctx context.Context, ids []string) reading[cloud.Disk] {
	began := p.pending.nextTick()
	list := func(ctx context.Context) (map[string]volumes.Volume, *cloud.Error) { return p.listVolumes(ctx, "") }
	read := readMany(ctx, &p.volumeReads, ids, list, p.getVolume)
	for _, id := range ids {
		if _, ok := read.found[id]; !ok && read.failed[id] == nil {
			p.pending.recordReading(id, nil, began)
		}
	}
	r := p.mergeWithNova(ctx, read.found, began)
	maps.Copy(r.failed, read.failed)
	return r
}

func (p *Provider) getVolume(ctx context.Context, id string) (volumes.Volume, *cloud.Error) {
	var v volumes.Volume
	failure := p.session.sendRequest(ctx, showVolume, func(ctx context.Context, s *services) error {
		if err := volumes.Get(ctx, s.cinder, id).ExtractInto(&v); err != nil || v.ID == id {
			return err
		}
		return fmt.Errorf("the reply is not volume %s", id)
	})
	return v, failure
}

func (p *Provider) listVolumes(ctx context.Context, name string) (map[string]volumes.Volume, *cloud.Error) {
	pager := func(s *services, marker string) pagination.Pager {
		return volumes.List(s.cinder, volumes.ListOpts{Name: name, Marker: marker})
	}
	extract := func(page pagination.Page) ([]volumes.Volume, error) {
		rows, err := volumes.ExtractVolumes(page)
		cloudNow, _ := http.ParseTime(page.(volumes.VolumePage).Header.Get("Date"))
		for i := 0; i < len(rows) && name != ""; i++ {
			rows[i].CreatedAt = cloud.OnLocalClock(rows[i].CreatedAt, cloudNow)
		}
		return rows, err
	}
	return listAll(ctx, p.session, listVolumes, pager, extract, func(v volumes.Volume) string { return v.ID })
}

// DeleteDisk implements cloud.Provider. It never cascades to snapshots.
func (p *Provider) DeleteDisk(ctx context.Context, disk cloud.DiskID) error {
	id, ok := canonicalID(disk)
	if !ok {
		return notUUID(deleteVolume.op, cloud.DiskNotFound, disk)
	}
	failure := p.session.sendRequest(ctx, deleteVolume, func(ctx context.Context, s *services) error {
		return volumes.Delete(ctx, s.cinder, id, nil).ExtractErr()
	})
	switch {
	case failure == nil:
		return nil
	case failure.Code == notFound:
		failure.Kind = cloud.DiskNotFound
	case isBadRequest(failure):
		// Cinder returns the same message for every cause, so read the disk to find the cause.
		r := p.readDisks(ctx, []string{id})
		switch now, exists := r.found[id]; {
		case r.err() != nil:
			failure.Kind = cloud.Busy
		case !exists:
			failure.Kind = cloud.DiskNotFound
		case now.State == cloud.DiskDeleting:
			return nil
		case isHeld(now):
			failure.Kind = cloud.InUse
		default:
			failure.Kind = cloud.Busy
			failure.Message = whyUndeletable(now) + " " + failure.Message
		}
	}
	return failure
}

func whyUndeletable(disk cloud.Disk) string {
	switch disk.Status {
	case "available":
		return "The volume is available, so it probably has snapshots: delete them first."
	case "error_deleting":
		return "An earlier delete failed: a cloud administrator must reset the volume's state."
	}
	return fmt.Sprintf("The volume's status is %q.", disk.Status)
}

// Initialized implements cloud.Provider. Cinder makes a volume available only once it has all its data.
func (*Provider) Initialized(context.Context, cloud.DiskID) (bool, error) { return true, nil }
