package cinder

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"moorage.dev/moorage/internal/cloud"
)

// mergeWithNova combines Cinder's records of some volumes with Nova's. Neither service is reliable alone (P4, P6):
// Cinder lists an attachment only once it has finished, and either service may be the first to drop an attachment.
func (p *Provider) mergeWithNova(ctx context.Context, read map[string]volumes.Volume, began tick) reading[cloud.Disk] {
	candidates := map[string]holders{}
	var serverIDs []string
	for id, v := range read {
		candidates[id] = p.pending.holdersOf(id)
		for _, a := range v.Attachments {
			if _, known := candidates[id][a.ServerID]; !known && a.ServerID != "" {
				candidates[id][a.ServerID] = cloud.Attached
			}
		}
		serverIDs = slices.AppendSeq(serverIDs, maps.Keys(candidates[id]))
	}
	nova := readMany(ctx, &p.serverReads, serverIDs, p.listAttachedVolumes, p.getAttachedVolumes)

	r := reading[cloud.Disk]{found: map[string]cloud.Disk{}, failed: map[string]*cloud.Error{}}
	for id, v := range read {
		for server := range candidates[id] {
			if failure := nova.failed[server]; failure != nil {
				r.failed[id] = failure
			}
		}
		if r.failed[id] == nil {
			inNova := func(server string) bool { return slices.Contains(nova.found[server], id) }
			r.found[id] = describeDisk(v, candidates[id], inNova)
			p.pending.recordReading(id, r.found[id].Attachments, began)
		}
	}
	return r
}

// describeDisk combines Cinder's and Nova's records of one volume. candidates has the last known attachment state of
// each server that may have the volume.
func describeDisk(v volumes.Volume, candidates holders, inNova func(server string) bool) cloud.Disk {
	disk := cloud.Disk{
		ID:          cloud.DiskID(v.ID),
		State:       stateOf(v),
		Status:      v.Status,
		Zone:        cloud.Zone(v.AvailabilityZone),
		SizeGiB:     int32(v.Size),
		Type:        v.VolumeType,
		MultiAttach: v.Multiattach,
		Tags:        v.Metadata,
		Created:     v.CreatedAt,
		Source:      cmp.Or(v.SourceVolID, v.SnapshotID, v.Metadata[backupKey]),
	}
	for _, server := range slices.Sorted(maps.Keys(candidates)) {
		a := cloud.Attachment{Instance: cloud.InstanceID(server), State: cloud.Detaching}
		i := slices.IndexFunc(v.Attachments, func(a volumes.Attachment) bool { return a.ServerID == server })
		if i >= 0 {
			a.Device = v.Attachments[i].Device
		}
		// Cinder has one status per volume. With several servers, the status does not say which one is detaching.
		leaving := v.Status == "detaching" && (len(candidates) == 1 || candidates[server] == cloud.Detaching)
		switch {
		case i < 0 && !inNova(server):
			continue
		case i < 0 && candidates[server] == cloud.Attaching:
			a.State = cloud.Attaching
		case i >= 0 && inNova(server) && !leaving:
			a.State = cloud.Attached
		}
		disk.Attachments = append(disk.Attachments, a)
	}

	explained := slices.ContainsFunc(disk.Attachments, func(a cloud.Attachment) bool { return a.State != cloud.Attached })
	switch v.Status {
	case "reserved", "attaching", "detaching":
		disk.InTransit = !explained
	case "in-use":
		disk.InTransit = len(disk.Attachments) == 0
	}
	// A volume may also be attached to something other than a server, such as a backup or a bare host.
	if slices.ContainsFunc(v.Attachments, func(a volumes.Attachment) bool { return a.ServerID == "" }) {
		disk.InTransit = true
	}
	return disk
}

func stateOf(v volumes.Volume) cloud.DiskState {
	switch v.Status {
	case "creating", "downloading", "managing", "restoring-backup":
		return cloud.DiskCreating
	case "deleting", "unmanaging":
		return cloud.DiskDeleting
	case "error_extending", "error_backing-up":
		return cloud.DiskReady // The operation failed, but the data is intact.
	}
	if strings.HasPrefix(v.Status, "error") {
		return cloud.DiskFailed
	}
	return cloud.DiskReady
}

func isHeld(disk cloud.Disk) bool { return disk.InTransit || len(disk.Attachments) > 0 }
