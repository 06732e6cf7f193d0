package moto

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// image is one of the AMIs that moto includes.
const image = "ami-12c6146b"

// AddInstance implements fakecloud.Cloud.
func (c *Cloud) AddInstance(zone string) string {
	c.mu.Lock() // Held until the root disk is in c.roots, so that Disks never returns it.
	defer c.mu.Unlock()
	out, err := c.api.RunInstances(context.Background(), &ec2.RunInstancesInput{
		ImageId: new(image), InstanceType: types.InstanceTypeM5Large, MinCount: new(int32(1)), MaxCount: new(int32(1)),
		Placement: &types.Placement{AvailabilityZone: &zone},
	})
	if !c.check(err) {
		return ""
	}
	id := aws.ToString(out.Instances[0].InstanceId)
	for _, root := range c.volumes(types.Filter{Name: new("attachment.instance-id"), Values: []string{id}}) {
		c.roots[root.ID] = true
	}
	return id
}

// SetPower implements fakecloud.Cloud. It panics for Stopping, because moto skips that state.
func (c *Cloud) SetPower(instance string, power fakecloud.Power) {
	ctx, ids := context.Background(), []string{instance}
	var err error
	switch power {
	case fakecloud.Running:
		_, err = c.api.StartInstances(ctx, &ec2.StartInstancesInput{InstanceIds: ids})
	case fakecloud.Stopped:
		_, err = c.api.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: ids})
	case fakecloud.Terminated:
		_, err = c.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: ids})
	default:
		panic("a machine in moto cannot stay " + power + ": use the strict fake")
	}
	c.check(err)
}

// Power implements fakecloud.Cloud.
func (c *Cloud) Power(instance string) fakecloud.Power {
	out, err := c.api.DescribeInstances(context.Background(), &ec2.DescribeInstancesInput{
		Filters: []types.Filter{{Name: new("instance-id"), Values: []string{instance}}},
	})
	if !c.check(err) || len(out.Reservations) == 0 {
		return fakecloud.Terminated
	}
	return fakecloud.Power(out.Reservations[0].Instances[0].State.Name)
}

// AddDisk implements fakecloud.Cloud.
func (c *Cloud) AddDisk(zone string, sizeGiB int, tags map[string]string) string {
	in := &ec2.CreateVolumeInput{AvailabilityZone: &zone, Size: new(int32(sizeGiB)), VolumeType: types.VolumeTypeGp3}
	if len(tags) > 0 {
		in.TagSpecifications = []types.TagSpecification{{ResourceType: types.ResourceTypeVolume}}
	}
	for key, value := range tags {
		in.TagSpecifications[0].Tags = append(in.TagSpecifications[0].Tags, types.Tag{Key: &key, Value: &value})
	}
	out, err := c.api.CreateVolume(context.Background(), in)
	if !c.check(err) {
		return ""
	}
	return aws.ToString(out.VolumeId)
}

// AddSnapshot takes a snapshot of a disk, and returns its ID.
func (c *Cloud) AddSnapshot(disk string) string {
	out, err := c.api.CreateSnapshot(context.Background(), &ec2.CreateSnapshotInput{VolumeId: &disk})
	if !c.check(err) {
		return ""
	}
	return aws.ToString(out.SnapshotId)
}

// Disk implements fakecloud.Cloud.
func (c *Cloud) Disk(id string) (fakecloud.Disk, bool) {
	if disks := c.volumes(types.Filter{Name: new("volume-id"), Values: []string{id}}); len(disks) > 0 {
		return disks[0], true
	}
	return fakecloud.Disk{}, false
}

// Disks implements fakecloud.Cloud.
func (c *Cloud) Disks() (disks []fakecloud.Disk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, disk := range c.volumes() {
		if !c.roots[disk.ID] {
			disks = append(disks, disk)
		}
	}
	return disks
}

func (c *Cloud) volumes(filters ...types.Filter) (disks []fakecloud.Disk) {
	out, err := c.api.DescribeVolumes(context.Background(), &ec2.DescribeVolumesInput{Filters: filters})
	if !c.check(err) {
		return nil
	}
	for _, v := range out.Volumes {
		disk := fakecloud.Disk{
			ID: aws.ToString(v.VolumeId), Zone: aws.ToString(v.AvailabilityZone), Type: string(v.VolumeType),
			Status:  string(v.State),
			SizeGiB: int(aws.ToInt32(v.Size)), Source: aws.ToString(v.SnapshotId), MultiAttach: aws.ToBool(v.MultiAttachEnabled),
			Tags: map[string]string{},
		}
		for _, tag := range v.Tags {
			disk.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
		disk.Name = disk.Tags["CSIVolumeName"]
		for _, a := range v.Attachments {
			disk.Attachments = append(disk.Attachments, fakecloud.Attachment{
				Instance: aws.ToString(a.InstanceId), Device: aws.ToString(a.Device),
				Usable: a.State == types.VolumeAttachmentStateAttached,
			})
		}
		disks = append(disks, disk)
	}
	return disks
}
