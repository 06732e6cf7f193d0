// Package intent is the stored form of a provisioning that is under way: a ConfigMap in Moorage's namespace.
package intent

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/volume"
)

const (
	// Label is on every ConfigMap that holds an intent.
	Label = volume.Prefix + "intent"

	// Finalizer is on an intent for as long as the intent may be the only record of a disk.
	Finalizer = volume.Prefix + "unsettled-disk"

	// Key is the ConfigMap's only key.
	Key = "intent.json"
	// Version is the format that this release writes.
	Version = 1

	namePrefix = "provision-"
)

// Claim identifies one claim. The UID distinguishes it from a later claim of the same name.
type Claim struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

func (k Claim) String() string { return k.Namespace + "/" + k.Name }

// ClaimOf identifies a claim.
func ClaimOf(claim *corev1.PersistentVolumeClaim) Claim {
	return Claim{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

// Intent is everything that must survive a crash while a claim is provisioned. Its JSON form must never change. See
// docs/concepts/provisioning.md.
type Intent struct {
	Version int `json:"version"`
	// Cluster is the UID of the kube-system namespace, and Self is the UID of the intent's ConfigMap. A mismatch reveals a
	// copy that was restored from a backup.
	Cluster types.UID    `json:"cluster"`
	Self    types.UID    `json:"self,omitempty"`
	Driver  cloud.Driver `json:"driver"`
	Claim   Claim        `json:"claim"`
	Plan    Plan         `json:"plan"`
	// Generation starts at 1. Each generation has a different idempotency token: see Token.
	Generation int `json:"generation"`
	// Asked is when the intent was created or last requested a disk. Term is the leadership term that did so.
	Asked time.Time `json:"asked"`
	Term  string    `json:"term"`

	// Calls are the requests that may each have created a disk whose ID is not known.
	Calls []Call `json:"calls,omitempty"`
	// Disks are the disks whose IDs are known.
	Disks []Disk `json:"disks,omitempty"`
	// Delivered is set once the claim's PV has been seen. No further disk is then wanted.
	Delivered bool `json:"delivered,omitempty"`

	LastFailure *Failure `json:"setback,omitempty"`
	Failures    int      `json:"setbacks,omitempty"`
	// Refused has when each zone last failed to supply the disk.
	Refused map[cloud.Zone]time.Time `json:"refused,omitempty"`
}

// Plan describes the disk and the PV to create.
type Plan struct {
	// Disk has no idempotency token. Intent.Token supplies it.
	Disk cloud.DiskSpec `json:"disk"`
	// Volume lacks the fields that are known only once the disk exists: handle, capacity and node affinity.
	Volume corev1.PersistentVolumeSpec `json:"volume"`
	// FollowsNode is set if the zone was taken from the claim's selected node.
	FollowsNode bool `json:"followsNode,omitempty"`
	// AwayFromSource is set for a copy that is planned outside its source's zone. If the cloud refuses the planned zone,
	// the copy is created in the source's zone.
	AwayFromSource bool `json:"awayFromSource,omitempty"`
	// OldAwaitInitialized is what release 3ed667b stored instead of the volume attribute. Decode converts and clears this
	// field.
	OldAwaitInitialized bool `json:"awaitInitialized,omitempty"`
}

// Source returns the ID of the snapshot or the disk to copy, or "".
func (p Plan) Source() string { return string(p.Disk.Snapshot) + string(p.Disk.CloneOf) }

// Call is a request to create the disk.
type Call struct {
	At         time.Time `json:"at"`
	Generation int       `json:"generation"`
	// Term is the leadership term that stored the call. It is cleared once that term has recorded the answer. No other
	// term sends the call.
	Term string `json:"term,omitempty"`
}

// DiskStatus says what should happen to a disk.
type DiskStatus string

// The statuses.
const (
	Wanted    DiskStatus = "wanted"
	Discarded DiskStatus = "discarded"
	// Closed is a disk that is deleted, is named by a PV, or belongs to somebody else. The entry stays so that a stale
	// read cannot offer the disk again.
	Closed DiskStatus = "closed"
)

// Disk is a disk whose ID is known.
type Disk struct {
	ID     cloud.DiskID `json:"id"`
	At     time.Time    `json:"at"`
	Status DiskStatus   `json:"fate"`
	// Adopted marks a disk that none of the intent's calls is known to have created. The intent never deletes it (P7).
	Adopted bool `json:"adopted,omitempty"`
}

// Failure says why the last attempt produced no disk.
type Failure struct {
	Kind    cloud.Kind `json:"kind"`
	Message string     `json:"message"`
	Retry   time.Time  `json:"retry"`
	// RescheduleAt is the claim's resourceVersion at which its selected node is to be removed. Storing it makes the
	// removal happen only once.
	RescheduleAt string `json:"handBack,omitempty"`
}

// Token returns the idempotency token of the create call. It is computed as in the stock driver, so that Moorage and
// that driver can repeat each other's request without creating a second disk (P10).
func (in *Intent) Token() string {
	name := in.Plan.Disk.Name
	if in.Generation > 1 {
		name = fmt.Sprintf("%s-%d", name, in.Generation)
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
}

// WantedDisk returns the disk that is to get the PV, or nil.
func (in *Intent) WantedDisk() *Disk {
	if i := slices.IndexFunc(in.Disks, func(e Disk) bool { return e.Status == Wanted }); i >= 0 {
		return &in.Disks[i]
	}
	return nil
}

// FindDisk returns the entry for a disk, or nil.
func (in *Intent) FindDisk(id cloud.DiskID) *Disk {
	if i := slices.IndexFunc(in.Disks, func(e Disk) bool { return e.ID == id }); i >= 0 {
		return &in.Disks[i]
	}
	return nil
}

// GiveUpDisk marks a disk as no longer wanted. It also starts a new generation, because the current token would return
// the same disk.
func (in *Intent) GiveUpDisk(id cloud.DiskID) {
	e := in.FindDisk(id)
	e.Status = Discarded
	if e.Adopted {
		e.Status = Closed
	}
	in.Generation++
}

// Finished reports whether the intent is no longer responsible for any disk, whether or not its ID is known.
func (in *Intent) Finished() bool {
	return len(in.Calls) == 0 && !slices.ContainsFunc(in.Disks, func(e Disk) bool { return e.Status != Closed })
}

// Name returns the name of the ConfigMap for a claim's intent.
func Name(claim types.UID) string { return namePrefix + string(claim) }

// ClaimUID returns the UID in the name of an intent's ConfigMap. It works even if the intent cannot be decoded.
func ClaimUID(stored *corev1.ConfigMap) types.UID {
	return types.UID(strings.TrimPrefix(stored.Name, namePrefix))
}

// Is reports whether a ConfigMap in Moorage's namespace holds an intent.
func Is(stored *corev1.ConfigMap) bool {
	return strings.HasPrefix(stored.Name, namePrefix) && stored.Labels[Label] != ""
}

// Encode returns the data for the ConfigMap.
func (in *Intent) Encode() map[string]string {
	data, err := json.Marshal(in)
	if err != nil {
		panic(err) // It holds only strings, numbers and times.
	}
	return map[string]string{Key: string(data)}
}

// ConfigMap returns a new ConfigMap that holds the intent.
func (in *Intent) ConfigMap(namespace string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: Name(in.Claim.UID), Labels: map[string]string{Label: "provision"},
		},
		Data: in.Encode(),
	}
}

// Decode returns a fresh copy of a stored intent.
func Decode(stored *corev1.ConfigMap) (*Intent, error) {
	in := &Intent{}
	if err := format.Decode("it", stored.Data[Key], in); err != nil {
		return nil, err
	}
	if stored.Name != Name(in.Claim.UID) || !strings.HasSuffix(in.Plan.Disk.Name, "-"+string(in.Claim.UID)) ||
		in.Plan.Volume.CSI == nil {
		return nil, fmt.Errorf("it does not describe the claim with UID %s", ClaimUID(stored))
	}
	return in, nil
}

var format = records.Format[Intent]{Version: Version, Upgrade: upgrade}

func upgrade(in *Intent) {
	if csi := in.Plan.Volume.CSI; csi != nil && in.Plan.OldAwaitInitialized {
		csi.VolumeAttributes = labels.Merge(csi.VolumeAttributes, labels.Set{volume.AttachWhenInitialized: "true"})
		in.Plan.OldAwaitInitialized = false
	}
}

// Replan replaces the plan. The new plan is tried immediately, unless its zone has failed before or the last failure
// was a spent token.
func (in *Intent) Replan(p Plan) {
	_, refused := in.Refused[p.Disk.Zone]
	if !refused && in.LastFailure != nil && in.LastFailure.Kind != cloud.TokenSpent {
		in.LastFailure = nil
	}
	if slices.ContainsFunc(in.Calls, func(c Call) bool { return c.Generation == in.Generation }) {
		in.Generation++ // The token may belong to the old parameters.
	}
	in.Plan = p
}

// RecordOwnDisk records a disk that one of the intent's calls created. Only the first such disk is wanted.
func (in *Intent) RecordOwnDisk(id cloud.DiskID, at time.Time) {
	switch known := in.FindDisk(id); {
	case known != nil && known.Adopted && !in.Delivered:
		known.At, known.Status = at, Wanted // The token proves that this disk, found by a search, is the intent's own.
	case known != nil:
		in.Generation++ // The token returns a disk that is already recorded, so a new token is needed.
	case in.Delivered || in.WantedDisk() != nil:
		in.Disks = append(in.Disks, Disk{ID: id, At: at, Status: Discarded})
	default:
		in.Disks, in.LastFailure = append(in.Disks, Disk{ID: id, At: at, Status: Wanted}), nil
	}
}
