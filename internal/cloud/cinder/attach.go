package cinder

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"

	"moorage.dev/moorage/internal/cloud"
)

// Attach implements cloud.Provider. An attach that Nova accepts may still fail without a word: the disk then
// shows no attachment again.
func (p *Provider) Attach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) (cloud.Attachment, error) {
	volume, server, err := canonicalPair(attachVolume.op, disk, instance)
	if err != nil {
		return cloud.Attachment{}, err
	}
	var accepted *volumeattach.VolumeAttachment
	failure := p.session.do(ctx, attachVolume, func(ctx context.Context, s *services) (err error) {
		accepted, err = volumeattach.Create(ctx, s.nova, server, volumeattach.CreateOpts{VolumeID: volume}).Extract()
		if err == nil && accepted == nil {
			return errors.New("the reply names no attachment")
		}
		return err
	})
	switch {
	case failure == nil:
		p.pending.note(volume, server, cloud.Attaching)
		return cloud.Attachment{Instance: instance, State: cloud.Attaching, Device: accepted.Device}, nil
	case failure.Kind == cloud.Unclear:
		p.pending.noteIfNew(volume, server, cloud.Attaching)
	case failure.Kind == cloud.Denied && says(failure, "disk devices"):
		failure.Kind = cloud.InstanceFull
	case isBadRequest(failure), failure.Code == notFound:
		p.pending.noteIfNew(volume, server, cloud.Attaching)
		p.diagnoseAttach(ctx, volume, failure)
	}
	return cloud.Attachment{}, failure
}

// diagnoseAttach reads the disk, because Nova gives one status, and often one text, for many causes.
func (p *Provider) diagnoseAttach(ctx context.Context, volume string, failure *cloud.Error) {
	r := p.readDisks(ctx, []string{volume})
	disk, exists := r.found[volume]
	switch {
	case r.err() != nil:
		failure.Kind = cloud.Busy
	case !exists:
		failure.Kind = cloud.DiskNotFound
	case failure.Code == notFound:
		failure.Kind = cloud.InstanceNotFound
	case says(failure, "same availability"):
		failure.Kind = cloud.WrongZone
	case isHeld(disk):
		failure.Kind = cloud.InUse
	case disk.State == cloud.DiskFailed:
		failure.Kind = cloud.Invalid
	default:
		failure.Kind = cloud.Busy
	}
}

// Detach implements cloud.Provider. If the guest does not let go, the disk shows as attached again, and the
// caller must repeat the call.
func (p *Provider) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	volume, server, err := canonicalPair(detachVolume.op, disk, instance)
	if err != nil {
		return err
	}
	failure := p.session.do(ctx, detachVolume, func(ctx context.Context, s *services) error {
		return volumeattach.Delete(ctx, s.nova, server, volume).ExtractErr()
	})
	switch {
	case failure == nil:
		p.pending.note(volume, server, cloud.Detaching)
		return nil
	case failure.Kind == cloud.Busy && says(failure, "service is unavailable"):
		failure.Message += " The server's compute host is down: ask the cloud's administrator to bring the host back, " +
			"or to power it off and evacuate the server. Do not delete the server: its guest may keep running"
	case isBadRequest(failure) && says(failure, "root device"):
	case isBadRequest(failure):
		// Nova has a record, and the volume is in no state to leave. Only this call can tell a new process of that record.
		p.pending.noteIfNew(volume, server, cloud.Detaching)
		failure.Kind = cloud.Busy
	case failure.Code == notFound:
		p.diagnoseDetach(ctx, volume, server, failure)
	}
	return failure
}

// diagnoseDetach does not take Nova's 404 for a finished detach: Cinder may still export the disk to that server (P4).
func (p *Provider) diagnoseDetach(ctx context.Context, volume, server string, failure *cloud.Error) {
	r := p.readDisks(ctx, []string{volume})
	disk, exists := r.found[volume]
	switch {
	case r.err() != nil:
		failure.Kind = cloud.Busy
		failure.Message += fmt.Sprintf(" Cinder could not confirm that: %v", r.err())
	case !exists:
		failure.Kind = cloud.DiskNotFound
	case slices.ContainsFunc(disk.Attachments, func(a cloud.Attachment) bool { return string(a.Instance) == server }):
		failure.Kind = cloud.Busy
		failure.Message += " Cinder still lists the attachment: " +
			"if that lasts, have the cloud's administrator confirm that the guest is off, " +
			"and only then delete the attachment in Cinder. Deleting it earlier can corrupt the disk"
	default:
		failure.Kind = cloud.NotAttached
	}
}

func canonicalPair(op string, disk cloud.DiskID, instance cloud.InstanceID) (volume, server string, err error) {
	volume, ok := canonical(disk)
	if !ok {
		return "", "", notUUID(op, cloud.DiskNotFound, disk)
	}
	server, ok = canonical(instance)
	if !ok {
		return "", "", notUUID(op, cloud.InstanceNotFound, instance)
	}
	return volume, server, nil
}
