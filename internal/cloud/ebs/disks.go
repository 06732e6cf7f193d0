package ebs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"moorage.dev/moorage/internal/cloud"
)

// The stock driver finds its disks by the first of these tags, and its IAM policy demands the second.
const (
	nameTag    = "CSIVolumeName"
	managedTag = "ebs.csi.aws.com/cluster"
)

var zoneIDForm = regexp.MustCompile(`-az[0-9]+$`)

// checkDiskID answers for an ID that can name no disk, which EC2 would report as a bad parameter.
func checkDiskID(op string, id cloud.DiskID) error {
	if err := cloud.CheckDiskID(cloud.EBS, id); err != nil {
		return &cloud.Error{Kind: cloud.DiskNotFound, Op: op, Message: err.Error()}
	}
	return nil
}

// optional leaves a zero value out of a request.
func optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// CreateDisk implements cloud.Provider. Without a token, it uses the stock driver's first one for the name.
func (p *Provider) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	// Down to the flags that are false, this is the stock driver's request: a token is honoured for no other (P10).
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
		return p.clone(ctx, spec.CloneOf, in)
	}
	out, err := call(ctx, p, p.creates, "CreateVolume", p.api.CreateVolume, in)
	if err != nil {
		return "", err
	}
	return created("CreateVolume", out.VolumeId)
}

// clone makes a copy, which always lies in its source's zone.
func (p *Provider) clone(ctx context.Context, source cloud.DiskID, in *ec2.CreateVolumeInput) (cloud.DiskID, error) {
	const op = "CopyVolumes"
	if err := checkDiskID(op, source); err != nil {
		return "", err
	}
	out, err := call(ctx, p, p.mutations, op, p.api.CopyVolumes, &ec2.CopyVolumesInput{
		SourceVolumeId: new(string(source)), ClientToken: in.ClientToken, Size: in.Size, VolumeType: in.VolumeType,
		Iops: in.Iops, Throughput: in.Throughput, Encrypted: optional(*in.Encrypted), KmsKeyId: in.KmsKeyId,
		MultiAttachEnabled: in.MultiAttachEnabled, TagSpecifications: in.TagSpecifications,
	})
	if err != nil {
		return "", err
	}
	if len(out.Volumes) == 0 {
		return created(op, nil)
	}
	return created(op, out.Volumes[0].VolumeId)
}

func created(op string, id *string) (cloud.DiskID, error) {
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
	_, err := call(ctx, p, p.deletes, op, p.api.DeleteVolume, &ec2.DeleteVolumeInput{VolumeId: new(string(id))})
	return err
}

// literal keeps text from acting as a wildcard in a filter.
var literal = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// FindDisks implements cloud.Provider.
func (p *Provider) FindDisks(ctx context.Context, name string) ([]cloud.Disk, error) {
	return p.describeVolumes(ctx, "tag:"+nameTag, []string{literal.Replace(name)})
}

// ClusterDisks implements cloud.Provider. The machines' root disks often carry that tag too.
func (p *Provider) ClusterDisks(ctx context.Context, clusterID string) ([]cloud.Disk, error) {
	return p.describeVolumes(ctx, "tag:kubernetes.io/cluster/"+clusterID, []string{"owned"})
}

// Disks implements cloud.Provider. It asks by filter, because one unknown ID fails a whole call by IDs.
func (p *Provider) Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	read := func(ctx context.Context, ids []string) ([]cloud.Disk, error) {
		return p.describeVolumes(ctx, "volume-id", ids)
	}
	return readAll(ctx, p.zones, wellFormed(ids, cloud.EBSDiskID), read, read)
}

func (p *Provider) describeVolumes(ctx context.Context, filter string, values []string) ([]cloud.Disk, error) {
	in := &ec2.DescribeVolumesInput{
		Filters: []types.Filter{{Name: &filter, Values: values}}, MaxResults: new(int32(pageSize)),
	}
	var disks []cloud.Disk
	for {
		out, err := call(ctx, p, p.describes, "DescribeVolumes", p.api.DescribeVolumes, in)
		if err != nil {
			return nil, err
		}
		for _, v := range out.Volumes {
			if v.State != types.VolumeStateDeleted {
				disk := diskOf(v)
				if cloudNow, _ := awsmiddleware.GetServerTime(out.ResultMetadata); filter == "tag:"+nameTag {
					disk.Created = cloud.OnLocalClock(disk.Created, cloudNow)
				}
				p.zones.note(string(disk.ID), disk.Zone)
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

// diskOf reads a state that it does not know as unfinished, which nothing acts on.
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
