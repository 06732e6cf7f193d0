package ebs

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/internal/cloud"
)

const (
	// xenSlots is the most disks that AWS supports on a Xen (pre-Nitro) machine, regardless of its network interfaces.
	xenSlots = 39
	// typeRetry is how long to wait before retrying a failed read of an instance type.
	typeRetry = time.Minute
)

var instanceIDForm = regexp.MustCompile(`^i-[0-9a-f]{1,64}$`)

// Instances implements cloud.Provider.
func (p *Provider) Instances(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	found, err := readAll(ctx, p.zones, wellFormedIDs(ids, instanceIDForm), p.instancesByFilter, p.instancesByID)
	instances := make([]cloud.Instance, len(found))
	for n, i := range found {
		instances[n] = cloud.Instance{
			ID:       cloud.InstanceID(aws.ToString(i.InstanceId)),
			Zone:     zoneOf(i),
			Power:    powerOf(i),
			Stopping: i.State != nil && i.State.Name == types.InstanceStateNameStopping,
			// Each start sets the launch time again. A reboot does not.
			StartStamp: aws.ToTime(i.LaunchTime),
			Slots:      p.readInstanceType(ctx, i.InstanceType).slots(len(i.NetworkInterfaces)),

			Region: p.region, Manager: managerOf(i), OwnedBy: ownersOf(i),
			Spot:      i.InstanceLifecycle == types.InstanceLifecycleTypeSpot,
			LocalRoot: i.RootDeviceType == types.DeviceTypeInstanceStore,
		}
		for _, m := range mappedDisks(i) {
			instances[n].Disks = append(instances[n].Disks, cloud.DiskID(aws.ToString(m.Ebs.VolumeId)))
			instances[n].Devices = append(instances[n].Devices, aws.ToString(m.DeviceName))
		}
	}
	return instances, err
}

func (p *Provider) instancesByFilter(ctx context.Context, ids []string) ([]types.Instance, error) {
	return p.describeInstances(ctx, &ec2.DescribeInstancesInput{
		Filters:    []types.Filter{{Name: new("instance-id"), Values: ids}},
		MaxResults: new(int32(pageSize)),
	})
}

// instancesByID uses the only form of request that works while another zone is impaired. An unknown ID fails the whole
// request, so instancesByID retries without the IDs that the error names.
func (p *Provider) instancesByID(ctx context.Context, ids []string) ([]types.Instance, error) {
	for len(ids) > 0 {
		instances, err := p.describeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: ids})
		if cloud.KindOf(err) != cloud.InstanceNotFound {
			return instances, err
		}
		named := strings.FieldsFunc(err.Error(), func(r rune) bool { return strings.ContainsRune(` ,'"[]`, r) })
		rest := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(named, id) })
		if len(rest) == len(ids) {
			return nil, err
		}
		ids = rest
	}
	return nil, nil
}

func (p *Provider) describeInstances(ctx context.Context, in *ec2.DescribeInstancesInput) ([]types.Instance, error) {
	// Without this, a filter hides the machines of EKS Auto Mode, and a machine that runs would be taken as deleted.
	in.IncludeManagedResources = new(true)
	var instances []types.Instance
	for {
		out, err := callEC2(ctx, p, p.describes, "DescribeInstances", p.api.DescribeInstances, in)
		if err != nil {
			return nil, err
		}
		for _, reservation := range out.Reservations {
			for _, i := range reservation.Instances {
				p.zones.recordZone(aws.ToString(i.InstanceId), zoneOf(i))
				p.layouts.Add(aws.ToString(i.InstanceId), newLayout(i, time.Now()))
				instances = append(instances, i)
			}
		}
		in.NextToken = out.NextToken
		if aws.ToString(in.NextToken) == "" {
			return instances, nil
		}
	}
}

func zoneOf(i types.Instance) cloud.Zone {
	if i.Placement == nil {
		return ""
	}
	return cloud.Zone(aws.ToString(i.Placement.AvailabilityZone))
}

func managerOf(i types.Instance) string {
	if i.Operator == nil || !aws.ToBool(i.Operator.Managed) {
		return ""
	}
	return cmp.Or(aws.ToString(i.Operator.Principal), "an AWS service")
}

func ownersOf(i types.Instance) (clusterIDs []string) {
	for _, tag := range i.Tags {
		id, found := strings.CutPrefix(aws.ToString(tag.Key), clusterTagPrefix)
		if found && aws.ToString(tag.Value) == "owned" {
			clusterIDs = append(clusterIDs, id)
		}
	}
	return clusterIDs
}

func powerOf(i types.Instance) cloud.Power {
	// EC2 reports a hibernated machine as stopped, but it resumes with mounted file systems and dirty pages.
	hibernated := i.StateReason != nil && strings.Contains(aws.ToString(i.StateReason.Code), "Hibernat")
	hibernates := i.HibernationOptions != nil && aws.ToBool(i.HibernationOptions.Configured)
	shutDown := i.StateReason != nil && strings.HasSuffix(aws.ToString(i.StateReason.Code), "InitiatedShutdown")
	switch {
	case i.State == nil:
		return cloud.Unsettled
	case i.State.Name == types.InstanceStateNameRunning:
		return cloud.Running
	case i.State.Name == types.InstanceStateNameTerminated:
		return cloud.Terminated
	case i.State.Name == types.InstanceStateNameStopped && !hibernated && (shutDown || !hibernates):
		return cloud.Off
	default:
		return cloud.Unsettled
	}
}

// mappedDisks returns the disks that use a slot on a machine.
func mappedDisks(i types.Instance) []types.InstanceBlockDeviceMapping {
	return slices.DeleteFunc(slices.Clone(i.BlockDeviceMappings), func(m types.InstanceBlockDeviceMapping) bool {
		return m.Ebs == nil || m.Ebs.Status == types.AttachmentStatusDetached
	})
}

// instanceType holds the disk limits of an EC2 instance type. The zero value means that the limits are unknown.
type instanceType struct {
	limit, cards int
	// shared is set if network interfaces count against the limit. The limit already accounts for the first interface.
	shared bool
	// retry is when to read the instance type again. It is set only if the read failed.
	retry time.Time
}

func (t instanceType) slots(interfaces int) int {
	if t.limit == 0 || !t.shared {
		return t.limit
	}
	return max(t.limit-max(interfaces-1, 0), 1)
}

type instanceTypes struct {
	mu    sync.Mutex
	known map[types.InstanceType]instanceType
}

// readInstanceType returns the limits of an instance type, from the cache if possible. It returns no error, because a
// machine's power state must be readable without permission to read instance types.
func (p *Provider) readInstanceType(ctx context.Context, name types.InstanceType) instanceType {
	cache := &p.instanceTypes
	cache.mu.Lock()
	t, ok := cache.known[name]
	cache.mu.Unlock()
	if ok && (t.retry.IsZero() || time.Now().Before(t.retry)) {
		return t
	}

	out, err := callEC2(ctx, p, p.describes, "DescribeInstanceTypes", p.api.DescribeInstanceTypes,
		&ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{name}})
	switch {
	case err != nil || len(out.InstanceTypes) == 0 || out.InstanceTypes[0].EbsInfo == nil:
		t = instanceType{retry: time.Now().Add(typeRetry)}
	case out.InstanceTypes[0].Hypervisor == types.InstanceTypeHypervisorXen:
		t = instanceType{limit: xenSlots}
	default:
		info := out.InstanceTypes[0].EbsInfo
		t = instanceType{
			limit: int(aws.ToInt32(info.MaximumEbsAttachments)),
			cards: int(aws.ToInt32(info.MaximumEbsCards)),
			// EC2 reports a shared limit for many sized metal types, such as i7i.metal-24xl, but none of them has one.
			shared: info.AttachmentLimitType != types.AttachmentLimitTypeDedicated && !strings.Contains(string(name), ".metal-"),
		}
	}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.known == nil {
		cache.known = map[types.InstanceType]instanceType{}
	}
	cache.known[name] = t
	return t
}
