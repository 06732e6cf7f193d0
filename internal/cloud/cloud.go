// Package cloud is the one interface that EBS and Cinder sit behind.
package cloud

import (
	"context"
	"slices"
	"time"
)

// Provider talks to one cloud. No method waits for an operation to finish, and every failure is an *Error.
// Reads may be stale, and may go backwards.
type Provider interface {
	// Driver names the stock CSI driver whose node plugin mounts this cloud's disks.
	Driver() Driver
	// Traits says how this cloud differs from others.
	Traits() *Traits

	// CreateDisk starts making a disk. A cloud without idempotency tokens sends the request exactly once.
	CreateDisk(ctx context.Context, spec DiskSpec) (DiskID, error)
	// FindDisks returns every disk that was created under name, by Moorage or by the stock driver. Their times
	// of creation are by this process's clock, however far off the cloud's is.
	FindDisks(ctx context.Context, name string) ([]Disk, error)
	// ClusterDisks returns every disk that carries the tag by which the stock driver marks a cluster's own.
	ClusterDisks(ctx context.Context, clusterID string) ([]Disk, error)
	// Disks reads many disks in few calls. A disk that does not exist is left out. With an error, the
	// disks that were read are still returned, and nothing is known of the rest.
	Disks(ctx context.Context, ids []DiskID) ([]Disk, error)
	// Initialized reports whether all blocks of a restored or cloned disk have arrived. The answer may lag by minutes.
	Initialized(ctx context.Context, id DiskID) (bool, error)
	// DeleteDisk starts deleting a disk.
	DeleteDisk(ctx context.Context, id DiskID) error

	// Attach starts attaching a disk, and returns the attachment that the cloud accepted.
	Attach(ctx context.Context, disk DiskID, instance InstanceID) (Attachment, error)
	// Detach starts detaching a disk from this instance and no other. It never forces.
	Detach(ctx context.Context, disk DiskID, instance InstanceID) error

	// Instances reads many machines in few calls, by the same rules as Disks.
	Instances(ctx context.Context, ids []InstanceID) ([]Instance, error)
	// Stop starts powering a machine off. With force it does not wait for the operating system, where the cloud can do
	// that.
	Stop(ctx context.Context, id InstanceID, force bool) error
}

// Driver is the name of a CSI driver.
type Driver string

// The stock drivers of the clouds that Moorage serves.
const (
	EBS    Driver = "ebs.csi.aws.com"
	Cinder Driver = "cinder.csi.openstack.org"
)

type (
	// DiskID is the cloud's name for a disk, and the CSI volume handle.
	DiskID string
	// InstanceID is the cloud's name for a machine, and the CSI node ID.
	InstanceID string
	// SnapshotID is the cloud's name for a snapshot, and the CSI snapshot handle.
	SnapshotID string
	// Zone is an availability zone. In a request for an EBS disk, it may be the ID of one.
	Zone string
)

// DiskSpec is everything needed to make a disk. It is stored in provisioning intents, so its JSON form is permanent.
type DiskSpec struct {
	// Name is the PV's name. FindDisks finds the disk by it.
	Name string `json:"name"`
	// Token makes a repeated request harmless, where the cloud supports that.
	Token   string            `json:"token,omitempty"`
	Zone    Zone              `json:"zone,omitempty"`
	SizeGiB int32             `json:"sizeGiB"`
	Type    string            `json:"type,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`

	// At most one source is set.
	Snapshot SnapshotID `json:"snapshot,omitempty"`
	CloneOf  DiskID     `json:"cloneOf,omitempty"`

	// EBS only.
	IOPS               int32  `json:"iops,omitempty"`
	Throughput         int32  `json:"throughput,omitempty"`
	Encrypted          bool   `json:"encrypted,omitempty"`
	KMSKey             string `json:"kmsKey,omitempty"`
	MultiAttach        bool   `json:"multiAttach,omitempty"`
	InitializationRate int32  `json:"initializationRate,omitempty"`
}

// DiskState says whether a disk can be used. Whether it is attached is told by its attachments alone.
type DiskState string

// The states of a disk.
const (
	DiskCreating DiskState = "creating"
	DiskReady    DiskState = "ready"
	DiskDeleting DiskState = "deleting"
	DiskFailed   DiskState = "failed"
)

// Disk is one reading of a disk.
type Disk struct {
	ID    DiskID
	State DiskState
	// Status is the cloud's own word for the state, for messages.
	Status      string
	Zone        Zone
	SizeGiB     int32
	MultiAttach bool
	// ZoneID, Encrypted and KMSKey are for EBS only.
	ZoneID    Zone
	Encrypted bool
	KMSKey    string
	Tags      map[string]string
	Created   time.Time
	// Source is the snapshot, disk or backup that it was made from, or "" for a disk that began empty.
	Source string
	// Attachments lists every machine that holds the disk or may hold it, finished or not.
	Attachments []Attachment
	// InTransit is set while the cloud is attaching or detaching the disk and does not say for which machine.
	InTransit bool
}

// SameAttachments reports whether two readings agree on where the disk is.
func (d Disk) SameAttachments(other Disk) bool {
	missing := func(a Attachment) bool {
		return !slices.ContainsFunc(other.Attachments, func(b Attachment) bool {
			return a.Instance == b.Instance && a.State == b.State && a.Device == b.Device && a.Since.Equal(b.Since)
		})
	}
	return d.InTransit == other.InTransit && len(d.Attachments) == len(other.Attachments) &&
		!slices.ContainsFunc(d.Attachments, missing)
}

// OnLocalClock returns a time of the cloud's by this process's clock, given the time in the cloud's answer just now.
func OnLocalClock(t, cloudNow time.Time) time.Time {
	if cloudNow.IsZero() {
		return t
	}
	// An HTTP date counts whole seconds, and takes a moment to arrive.
	return t.Add(time.Since(cloudNow).Round(5 * time.Second))
}

// AttachmentState is how far an attachment has come.
type AttachmentState string

// The states of an attachment. A detached disk has no entry.
const (
	Attaching AttachmentState = "attaching"
	Attached  AttachmentState = "attached"
	Detaching AttachmentState = "detaching"
)

// Attachment ties a disk to a machine.
type Attachment struct {
	Instance InstanceID
	State    AttachmentState
	Device   string
	// Since is when the attach began, or zero where the cloud does not tell.
	Since time.Time
}

// Power is what the cloud says of a machine.
type Power string

// Only Off and Terminated prove that a machine cannot write.
const (
	Running    Power = "running"
	Off        Power = "off"
	Terminated Power = "terminated"
	// Unsettled covers starting, stopping, hibernated, paused, suspended and in error.
	Unsettled Power = "unsettled"
	// Unconfirmed is a machine that is deleted, or is being deleted, and that its host has not reported off. The cloud may
	// have freed its disks while it still writes to them.
	Unconfirmed Power = "unconfirmed"
)

// Instance is one reading of a machine.
type Instance struct {
	ID    InstanceID
	Zone  Zone
	Power Power
	// Stopping is set for a machine that is Unsettled on its way to Off.
	Stopping bool
	// StartStamp changes whenever the machine is started, and may change for other causes too. It is by the cloud's clock.
	StartStamp time.Time
	// Slots is how many disks the machine can hold now, its root disk included, or 0 where the cloud does not tell.
	Slots int
	// Disks lists all that take a slot, whoever attached them.
	Disks []DiskID
}
