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

// askNova completes Cinder's account of some volumes with Nova's. Cinder lists an attachment only once it is
// finished, and either service may be the first to forget one, so neither is believed alone (P4, P6).
func (p *Provider) askNova(ctx context.Context, read map[string]volumes.Volume, began tick) reading[cloud.Disk] {
	suspects := map[string]holders{}
	var serverIDs []string
	for id, v := range read {
		suspects[id] = p.pending.of(id)
		for _, a := range v.Attachments {
			if _, known := suspects[id][a.ServerID]; !known && a.ServerID != "" {
				suspects[id][a.ServerID] = cloud.Attached
			}
		}
		serverIDs = slices.AppendSeq(serverIDs, maps.Keys(suspects[id]))
	}
	nova := readMany(ctx, &p.serverReads, serverIDs, p.listMappings, p.getMappings)

	r := reading[cloud.Disk]{found: map[string]cloud.Disk{}, failed: map[string]*cloud.Error{}}
	for id, v := range read {
		for server := range suspects[id] {
			if failure := nova.failed[server]; failure != nil {
				r.failed[id] = failure
			}
		}
		if r.failed[id] == nil {
			r.found[id] = describe(v, suspects[id], func(server string) bool { return slices.Contains(nova.found[server], id) })
			p.pending.update(id, r.found[id].Attachments, began)
		}
	}
	return r
}

// describe joins the two services' records of one volume. suspects has what was last known of each server that may hold
// it.
func describe(v volumes.Volume, suspects holders, inNova func(server string) bool) cloud.Disk {
	disk := cloud.Disk{
		ID:          cloud.DiskID(v.ID),
		State:       stateOf(v),
		Status:      v.Status,
		Zone:        cloud.Zone(v.AvailabilityZone),
		SizeGiB:     int32(v.Size),
		MultiAttach: v.Multiattach,
		Tags:        v.Metadata,
		Created:     v.CreatedAt,
		Source:      cmp.Or(v.SourceVolID, v.SnapshotID, v.Metadata[backupKey]),
	}
	for _, server := range slices.Sorted(maps.Keys(suspects)) {
		a := cloud.Attachment{Instance: cloud.InstanceID(server), State: cloud.Detaching}
		i := slices.IndexFunc(v.Attachments, func(a volumes.Attachment) bool { return a.ServerID == server })
		if i >= 0 {
			a.Device = v.Attachments[i].Device
		}
		// The status belongs to the volume: of several servers, it does not say which one is leaving.
		leaving := v.Status == "detaching" && (len(suspects) == 1 || suspects[server] == cloud.Detaching)
		switch {
		case i < 0 && !inNova(server):
			continue
		case i < 0 && suspects[server] == cloud.Attaching:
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
	// Something that is no server, such as a backup or a bare host, may hold a volume too.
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
		return cloud.DiskReady // the data is as it was
	}
	if strings.HasPrefix(v.Status, "error") {
		return cloud.DiskFailed
	}
	return cloud.DiskReady
}

func isHeld(disk cloud.Disk) bool { return disk.InTransit || len(disk.Attachments) > 0 }
