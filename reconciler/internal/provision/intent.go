package provision

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

const (
	// IntentLabel is on every ConfigMap that holds an intent.
	IntentLabel = volume.Prefix + "intent"

	// intentFinalizer is on an intent for as long as that may be the only record of a disk.
	intentFinalizer = volume.Prefix + "unsettled-disk"

	intentPrefix  = "provision-"
	intentKey     = "intent.json"
	intentVersion = 1
)

// claimKey is one claim, and no successor of its name.
type claimKey struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

func (k claimKey) String() string { return k.Namespace + "/" + k.Name }

func keyOf(claim *corev1.PersistentVolumeClaim) claimKey {
	return claimKey{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

// intent is all that must survive a crash while a claim is provisioned. Its JSON form is permanent: docs/concepts/provisioning.md.
type intent struct {
	Version int `json:"version"`
	// Cluster is kube-system's UID and Self the ConfigMap's own, by which a restored copy is known.
	Cluster types.UID    `json:"cluster"`
	Self    types.UID    `json:"self,omitempty"`
	Driver  cloud.Driver `json:"driver"`
	Claim   claimKey     `json:"claim"`
	Plan    plan         `json:"plan"`
	// Generation numbers the token, from 1.
	Generation int `json:"generation"`
	// Asked is when the intent was made or last asked for a disk, and Term is the term of leadership that did.
	Asked time.Time `json:"asked"`
	Term  string    `json:"term"`

	// Calls are the requests that may each have made a disk whose ID is not known.
	Calls []call `json:"calls,omitempty"`
	// Disks are those whose ID is known.
	Disks []diskEntry `json:"disks,omitempty"`
	// Delivered is set once the claim's PV has been seen. No further disk is then wanted.
	Delivered bool `json:"delivered,omitempty"`

	LastFailure *failedAttempt `json:"setback,omitempty"`
	Failures    int            `json:"setbacks,omitempty"`
	// Refused has when each zone last failed to supply the disk.
	Refused map[cloud.Zone]time.Time `json:"refused,omitempty"`
}

// plan is the disk and the PV to make.
type plan struct {
	// Disk has no token.
	Disk cloud.DiskSpec `json:"disk"`
	// Volume lacks what only the finished disk tells: handle, capacity and node affinity.
	Volume corev1.PersistentVolumeSpec `json:"volume"`
	// FollowsNode is set where the zone is that of the claim's selected node.
	FollowsNode bool `json:"followsNode,omitempty"`
	// AwayFromSource is set for a copy that goes to its source's zone if the cloud refuses this one.
	AwayFromSource bool `json:"awayFromSource,omitempty"`
	// AwaitInitialized is what release 3ed667b stored in place of the volume's attribute.
	AwaitInitialized bool `json:"awaitInitialized,omitempty"`
}

func (p plan) source() string { return string(p.Disk.Snapshot) + string(p.Disk.CloneOf) }

type call struct {
	At         time.Time `json:"at"`
	Generation int       `json:"generation"`
	// Term is set until the term that stored the call has recorded its answer. No other term sends it.
	Term string `json:"term,omitempty"`
}

type diskStatus string

const (
	wanted    diskStatus = "wanted"
	discarded diskStatus = "discarded"
	// closed is deleted, named by a PV, or somebody else's. The entry keeps a stale read from offering the disk again.
	closed diskStatus = "closed"
)

type diskEntry struct {
	ID     cloud.DiskID `json:"id"`
	At     time.Time    `json:"at"`
	Status diskStatus   `json:"fate"`
	// Adopted marks a disk that none of the intent's calls explains. The intent never deletes it (P7).
	Adopted bool `json:"adopted,omitempty"`
}

// failedAttempt is why the last try gave no disk.
type failedAttempt struct {
	Kind    cloud.Kind `json:"kind"`
	Message string     `json:"message"`
	Retry   time.Time  `json:"retry"`
	// RescheduleAt is the resourceVersion at which the claim is to lose its selected node, so that this happens once.
	RescheduleAt string `json:"handBack,omitempty"`
}

// token is the stock driver's, so that either can repeat the other's request without making a second disk (P10).
func (in *intent) token() string {
	name := in.Plan.Disk.Name
	if in.Generation > 1 {
		name = fmt.Sprintf("%s-%d", name, in.Generation)
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
}

// wanted returns the disk that is to get the PV, or nil.
func (in *intent) wanted() *diskEntry {
	if i := slices.IndexFunc(in.Disks, func(e diskEntry) bool { return e.Status == wanted }); i >= 0 {
		return &in.Disks[i]
	}
	return nil
}

func (in *intent) diskEntry(id cloud.DiskID) *diskEntry {
	if i := slices.IndexFunc(in.Disks, func(e diskEntry) bool { return e.ID == id }); i >= 0 {
		return &in.Disks[i]
	}
	return nil
}

// giveUp stops wanting a disk. Its token is spent with it.
func (in *intent) giveUp(id cloud.DiskID) {
	e := in.diskEntry(id)
	if e.Status = discarded; e.Adopted {
		e.Status = closed
	}
	in.Generation++
}

// finished reports whether the intent answers for no disk any more, known or not.
func (in *intent) finished() bool {
	return len(in.Calls) == 0 && !slices.ContainsFunc(in.Disks, func(e diskEntry) bool { return e.Status != closed })
}

func intentName(claim types.UID) string { return intentPrefix + string(claim) }

func isIntent(stored *corev1.ConfigMap) bool {
	return strings.HasPrefix(stored.Name, intentPrefix) && stored.Labels[IntentLabel] != ""
}

func (in *intent) encode() map[string]string {
	data, err := json.Marshal(in)
	if err != nil {
		panic(err) // It holds only strings, numbers and times.
	}
	return map[string]string{intentKey: string(data)}
}

func (in *intent) configMap(namespace string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: intentName(in.Claim.UID), Labels: map[string]string{IntentLabel: "provision"}},
		Data:       in.encode(),
	}
}

// decode returns a fresh copy of a stored intent. Its error completes "the intent ...".
func decode(stored *corev1.ConfigMap) (*intent, error) {
	in, data := &intent{}, []byte(stored.Data[intentKey])
	if err := json.Unmarshal(data, in); err != nil || in.Version != intentVersion {
		var header struct{ Version int }
		if json.Unmarshal(data, &header) == nil && header.Version != intentVersion {
			return nil, fmt.Errorf("has format version %d, and this release of Moorage reads %d", header.Version, intentVersion)
		}
		return nil, fmt.Errorf("cannot be read (%w)", err)
	}
	if stored.Name != intentName(in.Claim.UID) || !strings.HasSuffix(in.Plan.Disk.Name, "-"+string(in.Claim.UID)) || in.Plan.Volume.CSI == nil {
		return nil, fmt.Errorf("does not describe the claim with UID %s", strings.TrimPrefix(stored.Name, intentPrefix))
	}
	return in, nil
}
