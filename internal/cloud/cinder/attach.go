package cinder

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"

	"moorage.dev/moorage/internal/cloud"
)

// Attach implements cloud.Provider. An attach that Nova accepts may still fail with no error reported. The attachment
// then disappears from the disk's readings.
func (p *Provider) Attach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) (cloud.Attachment, error) {
	volume, server, err := canonicalPair(attachVolume.op, disk, instance)
	if err != nil {
		return cloud.Attachment{}, err
	}
	var accepted *volumeattach.VolumeAttachment
	failure := p.session.sendRequest(ctx, attachVolume, func(ctx context.Context, s *services) (err error) {
		accepted, err = volumeattach.Create(ctx, s.nova, server, volumeattach.CreateOpts{VolumeID: volume}).Extract()
		if err == nil && accepted == nil {
			return errors.New("the reply names no attachment")
		}
		return err
	})
	switch {
	case failure == nil:
		p.pending.recordRequest(volume, server, cloud.Attaching)
		return cloud.Attachment{Instance: instance, State: cloud.Attaching, Device: accepted.Device}, nil
	case failure.Kind == cloud.Unclear:
		p.pending.recordRequestIfNew(volume, server, cloud.Attaching)
	case failure.Kind == cloud.Denied && messageContains(failure, "disk devices"):
		failure.Kind = cloud.InstanceFull
	case isBadRequest(failure), failure.Code == notFound:
		p.pending.recordRequestIfNew(volume, server, cloud.Attaching)
		p.diagnoseAttach(ctx, volume, failure)
	}
	return cloud.Attachment{}, failure
}

// diagnoseAttach reads the disk to set failure.Kind, because Nova returns the same status, and often the same message,
// for many causes.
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
	case messageContains(failure, "same availability"):
		failure.Kind = cloud.WrongZone
	case isHeld(disk):
		failure.Kind = cloud.InUse
	case disk.State == cloud.DiskFailed:
		failure.Kind = cloud.Invalid
	default:
		failure.Kind = cloud.Busy
	}
}

// Detach implements cloud.Provider. If the guest does not release the disk, the disk shows as attached again, and the
// caller must repeat the call.
func (p *Provider) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	volume, server, err := canonicalPair(detachVolume.op, disk, instance)
	if err != nil {
		return err
	}
	failure := p.session.sendRequest(ctx, detachVolume, func(ctx context.Context, s *services) error {
		return volumeattach.Delete(ctx, s.nova, server, volume).ExtractErr()
	})
	switch {
	case failure == nil:
		p.pending.recordRequest(volume, server, cloud.Detaching)
		return nil
	case failure.Kind == cloud.Busy && messageContains(failure, "service is unavailable"):
		failure.Message += " The server's compute host is down: ask the cloud's administrator to bring the host back, " +
			"or to power it off and evacuate the server. Do not delete the server: its guest may keep running"
	case isBadRequest(failure) && messageContains(failure, "root device"):
	case isBadRequest(failure):
		// Nova has an attachment record, but the volume's status does not allow a detach. Remember the server: after a
		// restart, this error is the only way for Moorage to learn about that record.
		p.pending.recordRequestIfNew(volume, server, cloud.Detaching)
		failure.Kind = cloud.Busy
	case failure.Code == notFound:
		p.diagnoseDetach(ctx, volume, server, failure)
	}
	return failure
}

// diagnoseDetach reads the disk to set failure.Kind. Nova's 404 does not prove that the detach has finished, because
// Cinder may still export the disk to the server (P4).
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
	volume, ok := canonicalID(disk)
	if !ok {
		return "", "", notUUID(op, cloud.DiskNotFound, disk)
	}
	server, ok = canonicalID(instance)
	if !ok {
		return "", "", notUUID(op, cloud.InstanceNotFound, instance)
	}
	return volume, server, nil
}
