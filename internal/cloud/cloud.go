// Package cloud defines the interface through which Moorage uses EBS and Cinder.
package cloud

import (
	"context"
	"slices"
	"time"
)

// Provider talks to one cloud. No method waits for an operation to finish, and every failure is an *Error.
// A read may be stale, and may even show an older state than the previous read did.
type Provider interface {
	// Driver names the stock CSI driver whose node plugin mounts this cloud's disks.
	Driver() Driver
	// Traits says how this cloud differs from others.
	Traits() *Traits

	// CreateDisk starts creating a disk. If the cloud has no idempotency tokens, the request is sent exactly once.
	CreateDisk(ctx context.Context, spec DiskSpec) (DiskID, error)
	// FindDisks returns every disk that was created under name, by Moorage or by the stock driver. The creation times are
	// converted to this process's clock, because the cloud's clock may differ.
	FindDisks(ctx context.Context, name string) ([]Disk, error)
	// ClusterDisks returns every disk that has the stock driver's ownership tag for this cluster.
	ClusterDisks(ctx context.Context, clusterID string) ([]Disk, error)
	// Disks reads many disks in few calls. A disk that does not exist is left out. With an error, Disks still returns the
	// disks that it read, and nothing is known about the other disks.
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
	// Stop starts powering a machine off. With force, Stop does not wait for the operating system to shut down, if the
	// cloud supports that.
	Stop(ctx context.Context, id InstanceID, force bool) error
}

// Tagger is a Provider that can change a disk's tags. Only commands do that, with the user's credentials, so the
// reconciler needs no permission for it.
type Tagger interface {
	Provider
	// SetTags sets the given tags of a disk in one call, and leaves its other tags unchanged.
	SetTags(ctx context.Context, id DiskID, tags map[string]string) error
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
	// Zone is an availability zone. In a request for an EBS disk, it may be a zone ID instead of a zone name.
	Zone string
)

// DiskSpec describes a disk to create. It is stored in provisioning intents, so its JSON form must not change.
type DiskSpec struct {
	// Name is the PV's name. FindDisks finds the disk by this name.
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

// DiskState says whether a disk can be used. It does not say whether the disk is attached: see Disk.Attachments.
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
	Type        string
	MultiAttach bool
	// IOPS, ZoneID, Encrypted and KMSKey are for EBS only.
	IOPS      int32
	ZoneID    Zone
	Encrypted bool
	KMSKey    string
	Tags      map[string]string
	Created   time.Time
	// Source is the snapshot, disk or backup that the disk was created from, or "" if the disk was created empty.
	Source string
	// Attachments lists every machine that has or may have the disk, including unfinished attaches and detaches.
	Attachments []Attachment
	// InTransit is set while the cloud is attaching or detaching the disk and does not say for which machine.
	InTransit bool
}

// SameAttachments reports whether two readings of a disk show the same attachments.
func (d Disk) SameAttachments(other Disk) bool {
	missing := func(a Attachment) bool {
		return !slices.ContainsFunc(other.Attachments, func(b Attachment) bool {
			return a.Instance == b.Instance && a.State == b.State && a.Device == b.Device && a.Since.Equal(b.Since)
		})
	}
	return d.InTransit == other.InTransit && len(d.Attachments) == len(other.Attachments) &&
		!slices.ContainsFunc(d.Attachments, missing)
}

// OnLocalClock converts t from the cloud's clock to this process's clock. cloudNow is the date of the response that has
// just arrived from the cloud.
func OnLocalClock(t, cloudNow time.Time) time.Time {
	if cloudNow.IsZero() {
		return t
	}
	// Round the offset, because an HTTP date has only whole seconds and the response takes time to arrive.
	return t.Add(time.Since(cloudNow).Round(5 * time.Second))
}

// AttachmentState is the progress of an attach or a detach.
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
	// Since is when the attach began, or zero if the cloud does not report it.
	Since time.Time
}

// Power is a machine's power state, as the cloud reports it.
type Power string

// Only Off and Terminated prove that a machine cannot write.
const (
	Running    Power = "running"
	Off        Power = "off"
	Terminated Power = "terminated"
	// Unsettled covers starting, stopping, hibernated, paused, suspended and in error.
	Unsettled Power = "unsettled"
	// Unconfirmed means that the machine is deleted or is being deleted, but its host has not reported that it is off. The
	// cloud may have released the machine's disks while the machine still writes to them.
	Unconfirmed Power = "unconfirmed"
)

// Instance is one reading of a machine.
type Instance struct {
	ID    InstanceID
	Zone  Zone
	Power Power
	// Stopping is set if the machine is Unsettled because it is powering off.
	Stopping bool
	// StartStamp changes whenever the machine is started, and may also change for other reasons. It uses the cloud's
	// clock.
	StartStamp time.Time
	// Slots is how many disks the machine can hold now, including its root disk, or 0 if the cloud does not say.
	Slots int
	// Disks lists every disk that uses a slot, including disks that Moorage did not attach.
	Disks []DiskID

	// StopProtected is a lock on OpenStack. EC2 reports its stop protection only through StopChecker.
	StopProtected bool

	// The remaining fields are for EC2 only.
	Region string
	// Devices has the device name of each of Disks.
	Devices []string
	// Manager is the service that controls the machine in place of the account's users, or "".
	Manager string
	// OwnedBy has the IDs of the clusters whose ownership tag the machine has.
	OwnedBy []string
	// LocalRoot says that the root volume is on instance storage.
	Spot, LocalRoot bool
}
