package ebs

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/internal/cloud"
)

const (
	// layoutLifetime is how long a layout is used. It is longer than the minute after which the leader reads every
	// machine again, so an attach rarely has to read its machine.
	layoutLifetime = 90 * time.Second
	// layoutCacheSize is the most nodes that Kubernetes supports.
	layoutCacheSize = 5000
)

// layout is what an attach needs to know about its machine to choose a device name and an EBS card. An outdated layout
// can cause only a refused call, because EC2 decides which names are free.
type layout struct {
	instance string
	kind     types.InstanceType
	disks    []mappedDevice
	readAt   time.Time
}

type mappedDevice struct {
	name string
	card int
}

func newLayout(i types.Instance, now time.Time) layout {
	l := layout{instance: aws.ToString(i.InstanceId), kind: i.InstanceType, readAt: now}
	for _, m := range mappedDisks(i) {
		l.disks = append(l.disks, mappedDevice{aws.ToString(m.DeviceName), int(aws.ToInt32(m.Ebs.EbsCardIndex))})
	}
	return l
}

// layoutOf returns a machine's layout. It reads the machine, unless that was done recently.
func (p *Provider) layoutOf(ctx context.Context, instance cloud.InstanceID) (layout, error) {
	cached, _ := p.layouts.Get(string(instance))
	if l, known := cached.(layout); known && time.Since(l.readAt) < layoutLifetime {
		return l, nil
	}
	found, err := readAll(ctx, p.zones, []string{string(instance)}, p.instancesByFilter, p.instancesByID)
	switch {
	case err != nil:
		return layout{}, err
	case len(found) == 0:
		return layout{}, &cloud.Error{
			Kind: cloud.InstanceNotFound, Op: opAttach, Message: fmt.Sprintf("EC2 does not list instance %s", instance),
		}
	default:
		return newLayout(found[0], time.Now()), nil
	}
}
