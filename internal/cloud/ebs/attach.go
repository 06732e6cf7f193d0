package ebs

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"moorage.dev/moorage/internal/cloud"
)

const (
	opAttach = "AttachVolume"
	opDetach = "DetachVolume"
	// maxDeviceNames is how many device names one Attach tries.
	maxDeviceNames = 8
)

func checkIDs(op string, disk cloud.DiskID, instance cloud.InstanceID) error {
	// Never send an empty instance ID: EC2 would detach the disk from whichever instance has it.
	if !instanceIDForm.MatchString(string(instance)) {
		return &cloud.Error{
			Kind: cloud.InstanceNotFound, Op: op,
			Message: fmt.Sprintf("%.80q is not an EC2 instance ID, which looks like i-0123456789abcdef0", instance),
		}
	}
	return checkDiskID(op, disk)
}

// Attach implements cloud.Provider.
func (p *Provider) Attach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) (cloud.Attachment, error) {
	if err := checkIDs(opAttach, disk, instance); err != nil {
		return cloud.Attachment{}, err
	}
	for names := 1; ; names++ {
		// Wait for the rate limit before reading the instance. Otherwise a burst of attaches that get throttled would also
		// use up the limit for reads.
		if err := p.mutations.Wait(ctx, opAttach); err != nil {
			return cloud.Attachment{}, err
		}
		machine, err := p.layoutOf(ctx, instance)
		if err != nil {
			return cloud.Attachment{}, err
		}
		accepted, err := p.attachOnce(ctx, disk, machine)
		if err != nil && cloud.KindOf(err) != cloud.Throttled {
			p.layouts.Remove(string(instance)) // An outdated layout may be the cause.
		}
		if !deviceTaken(err) || names == maxDeviceNames {
			return accepted, err
		}
	}
}

func (p *Provider) attachOnce(ctx context.Context, disk cloud.DiskID, machine layout) (cloud.Attachment, error) {
	cards := p.readInstanceType(ctx, machine.kind).cards
	at, card, ok := p.devices.reserveName(machine, cards, time.Now())
	if !ok {
		return cloud.Attachment{}, &cloud.Error{
			Kind: cloud.InstanceFull, Op: opAttach,
			Message: fmt.Sprintf("instance %s has no free device name", machine.instance),
		}
	}
	in := &ec2.AttachVolumeInput{VolumeId: new(string(disk)), InstanceId: &at.instance, Device: &at.device}
	if cards > 1 {
		in.EbsCardIndex = new(int32(card))
	}
	out, err := sendRequest(ctx, p, p.mutations, opAttach, p.api.AttachVolume, in)
	switch {
	case err == nil:
		return cloud.Attachment{
			Instance: cloud.InstanceID(at.instance), State: cloud.Attaching, Device: at.device,
			Since: aws.ToTime(out.AttachTime),
		}, nil
	case deviceTaken(err):
		p.devices.avoidName(at, time.Now())
	case cloud.KindOf(err) != cloud.Unclear:
		p.devices.releaseName(at)
	}
	return cloud.Attachment{}, err
}

// Detach implements cloud.Provider.
func (p *Provider) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	if err := checkIDs(opDetach, disk, instance); err != nil {
		return err
	}
	_, err := callEC2(ctx, p, p.mutations, opDetach, p.api.DetachVolume,
		&ec2.DetachVolumeInput{VolumeId: new(string(disk)), InstanceId: new(string(instance))})
	return err
}
