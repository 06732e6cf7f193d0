package ebs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/internal/cloud"
)

// The stock driver finds its disks by nameTag, and its IAM policy requires managedTag.
const (
	nameTag    = "CSIVolumeName"
	managedTag = "ebs.csi.aws.com/cluster"
)

var zoneIDForm = regexp.MustCompile(`-az[0-9]+$`)

// checkDiskID returns DiskNotFound for a malformed ID, which EC2 would report as an invalid parameter.
func checkDiskID(op string, id cloud.DiskID) error {
	if err := cloud.CheckDiskID(cloud.EBS, id); err != nil {
		return &cloud.Error{Kind: cloud.DiskNotFound, Op: op, Message: err.Error()}
	}
	return nil
}

// optional returns nil for a zero value, so that the field is left out of the request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// CreateDisk implements cloud.Provider. If spec has no token, CreateDisk uses the first token that the stock driver
// would derive from the name.
func (p *Provider) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	// This request must match the stock driver's exactly, including the flags that are false. EC2 honours a repeated token
	// only for an identical request (P10).
	in := &ec2.CreateVolumeInput{
		ClientToken:              new(cmp.Or(spec.Token, fmt.Sprintf("%x", sha256.Sum256([]byte(spec.Name))))),
		AvailabilityZone:         optional(string(spec.Zone)),
		Size:                     optional(spec.SizeGiB),
		VolumeType:               cmp.Or(types.VolumeType(spec.Type), types.VolumeTypeGp3),
		Iops:                     optional(spec.IOPS),
		Throughput:               optional(spec.Throughput),
		Encrypted:                new(spec.Encrypted || spec.KMSKey != ""),
		KmsKeyId:                 optional(spec.KMSKey),
		MultiAttachEnabled:       new(spec.MultiAttach),
		SnapshotId:               optional(string(spec.Snapshot)),
		VolumeInitializationRate: optional(spec.InitializationRate),
		TagSpecifications:        tagSpecifications(spec),
	}
	if zoneIDForm.MatchString(string(spec.Zone)) {
		in.AvailabilityZone, in.AvailabilityZoneId = nil, in.AvailabilityZone
	}
	if spec.CloneOf != "" {
		return p.cloneDisk(ctx, spec.CloneOf, in)
	}
	out, err := callEC2(ctx, p, p.creates, "CreateVolume", p.api.CreateVolume, in)
	if err != nil {
		return "", err
	}
	return createdDiskID("CreateVolume", out.VolumeId)
}

// cloneDisk copies a disk. The copy is always in the same zone as its source.
func (p *Provider) cloneDisk(
	ctx context.Context, source cloud.DiskID, in *ec2.CreateVolumeInput,
) (cloud.DiskID, error) {
	const op = "CopyVolumes"
	if err := checkDiskID(op, source); err != nil {
		return "", err
	}
	out, err := callEC2(ctx, p, p.mutations, op, p.api.CopyVolumes, &ec2.CopyVolumesInput{
		SourceVolumeId: new(string(source)), ClientToken: in.ClientToken, Size: in.Size, VolumeType: in.VolumeType,
		Iops: in.Iops, Throughput: in.Throughput, Encrypted: optional(*in.Encrypted), KmsKeyId: in.KmsKeyId,
		MultiAttachEnabled: in.MultiAttachEnabled, TagSpecifications: in.TagSpecifications,
	})
	if err != nil {
		return "", err
	}
	if len(out.Volumes) == 0 {
		return createdDiskID(op, nil)
	}
	return createdDiskID(op, out.Volumes[0].VolumeId)
}

func createdDiskID(op string, id *string) (cloud.DiskID, error) {
	if aws.ToString(id) == "" {
		return "", &cloud.Error{Kind: cloud.Unclear, Op: op, Message: "the answer names no volume"}
	}
	return cloud.DiskID(*id), nil
}

func tagSpecifications(spec cloud.DiskSpec) []types.TagSpecification {
	all := map[string]string{managedTag: "true"}
	maps.Copy(all, spec.Tags)
	all[nameTag] = spec.Name
	var tags []types.Tag
	for _, key := range slices.Sorted(maps.Keys(all)) {
		tags = append(tags, types.Tag{Key: new(key), Value: new(all[key])})
	}
	return []types.TagSpecification{{ResourceType: types.ResourceTypeVolume, Tags: tags}}
}

// DeleteDisk implements cloud.Provider.
func (p *Provider) DeleteDisk(ctx context.Context, id cloud.DiskID) error {
	const op = "DeleteVolume"
	if err := checkDiskID(op, id); err != nil {
		return err
	}
	_, err := callEC2(ctx, p, p.deletes, op, p.api.DeleteVolume, &ec2.DeleteVolumeInput{VolumeId: new(string(id))})
	return err
}

// ClusterDisks implements cloud.Provider. The machines' root disks often have the cluster's tag too.
func (p *Provider) ClusterDisks(ctx context.Context, clusterID string) ([]cloud.Disk, error) {
	return p.describeVolumes(ctx, "tag:"+clusterTagPrefix+clusterID, []string{"owned"})
}

// Disks implements cloud.Provider. It uses a filter, because a request that lists IDs fails if any ID is unknown.
func (p *Provider) Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	read := func(ctx context.Context, ids []string) ([]cloud.Disk, error) {
		return p.describeVolumes(ctx, "volume-id", ids)
	}
	return readAll(ctx, p.zones, wellFormedIDs(ids, cloud.EBSDiskID), read, read)
}

func (p *Provider) describeVolumes(ctx context.Context, filter string, values []string) ([]cloud.Disk, error) {
	in := &ec2.DescribeVolumesInput{
		Filters: []types.Filter{{Name: &filter, Values: values}}, MaxResults: new(int32(pageSize)),
		IncludeManagedResources: new(true), // Otherwise the disks of EKS Auto Mode would be taken as deleted.
	}
	var disks []cloud.Disk
	for {
		out, err := callEC2(ctx, p, p.describes, "DescribeVolumes", p.api.DescribeVolumes, in)
		if err != nil {
			return nil, err
		}
		for _, v := range out.Volumes {
			if v.State != types.VolumeStateDeleted {
				disk := diskOf(v)
				if cloudNow, _ := awsmiddleware.GetServerTime(out.ResultMetadata); filter == "tag:"+nameTag {
					disk.Created = cloud.OnLocalClock(disk.Created, cloudNow)
				}
				p.zones.recordZone(string(disk.ID), disk.Zone)
				disks = append(disks, disk)
			}
		}
		in.NextToken = out.NextToken
		if aws.ToString(in.NextToken) == "" {
			return disks, nil
		}
	}
}

var diskStates = map[types.VolumeState]cloud.DiskState{
	types.VolumeStateAvailable: cloud.DiskReady,
	types.VolumeStateInUse:     cloud.DiskReady,
	types.VolumeStateDeleting:  cloud.DiskDeleting,
	types.VolumeStateError:     cloud.DiskFailed,
}

var attachmentStates = map[types.VolumeAttachmentState]cloud.AttachmentState{
	types.VolumeAttachmentStateAttached:  cloud.Attached,
	types.VolumeAttachmentStateDetaching: cloud.Detaching,
	types.VolumeAttachmentStateBusy:      cloud.Detaching,
}

// diskOf converts an EC2 volume. An unknown state becomes DiskCreating or Attaching, so that controllers wait.
func diskOf(v types.Volume) cloud.Disk {
	disk := cloud.Disk{
		ID:          cloud.DiskID(aws.ToString(v.VolumeId)),
		State:       cmp.Or(diskStates[v.State], cloud.DiskCreating),
		Status:      string(v.State),
		Zone:        cloud.Zone(aws.ToString(v.AvailabilityZone)),
		ZoneID:      cloud.Zone(aws.ToString(v.AvailabilityZoneId)),
		Encrypted:   aws.ToBool(v.Encrypted),
		KMSKey:      aws.ToString(v.KmsKeyId),
		SizeGiB:     aws.ToInt32(v.Size),
		Type:        string(v.VolumeType),
		IOPS:        aws.ToInt32(v.Iops),
		MultiAttach: aws.ToBool(v.MultiAttachEnabled),
		Created:     aws.ToTime(v.CreateTime),
		Source:      cmp.Or(aws.ToString(v.SourceVolumeId), aws.ToString(v.SnapshotId)),
		Tags:        make(map[string]string, len(v.Tags)),
	}
	for _, tag := range v.Tags {
		disk.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, a := range v.Attachments {
		if a.State != types.VolumeAttachmentStateDetached {
			disk.Attachments = append(disk.Attachments, cloud.Attachment{
				Instance: cloud.InstanceID(aws.ToString(a.InstanceId)),
				State:    cmp.Or(attachmentStates[a.State], cloud.Attaching),
				Device:   aws.ToString(a.Device),
				Since:    aws.ToTime(a.AttachTime),
			})
		}
	}
	return disk
}
