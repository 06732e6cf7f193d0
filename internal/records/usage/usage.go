// Package usage is the stored form of how full a volume is, and of the recent changes to its disk. The duty grow keeps
// that record on the PV, where no tenant can write.
package usage

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/volume"
)

// AnnUsage is on a PV. The duty grow writes how full the volume is, and when its disk was last changed.
const AnnUsage = volume.Prefix + "usage"

// Day is the span in which a cloud counts the changes to a disk.
const Day = 24 * time.Hour

var format = records.Format[Record]{Version: 1}

// Record is rewritten only when the figures have changed notably. So unless it is Stale, it still holds, whatever its
// age.
type Record struct {
	Version int `json:"version"`
	// Claim is the claim that the Figures were measured for.
	Claim types.UID `json:"claim"`
	Figures
	Level Level `json:"level,omitempty"`
	// Stale says that no kubelet reports on the volume any more.
	Stale bool `json:"stale,omitempty"`
	Disk  Disk `json:"disk"`
}

// Disk has what is needed to notice a change of the disk, whoever asked for that change.
type Disk struct {
	Size            int64  `json:"size"`
	AttributesClass string `json:"attributesClass,omitempty"`
	// Changes has the times of the last day's changes, the oldest first.
	Changes []time.Time `json:"changes,omitempty"`
	// CapacityBefore is the size of the filesystem before the disk last grew.
	CapacityBefore int64 `json:"capacityBefore,omitempty"`
}

// ChangesInDay returns the changes that still count toward a daily limit.
func (d Disk) ChangesInDay(now time.Time) []time.Time {
	return slices.DeleteFunc(slices.Clone(d.Changes), func(at time.Time) bool { return now.Sub(at) >= Day })
}

// Of returns a PV's record. It is zero if the PV has none that can be read, and then the duty writes a new one. The
// figures of an earlier claim are left out, because the volume may have been emptied since.
func Of(pv *corev1.PersistentVolume) (r Record) {
	if pv == nil || pv.Annotations[AnnUsage] == "" || format.Decode(AnnUsage, pv.Annotations[AnnUsage], &r) != nil {
		return Record{}
	}
	if ref := pv.Spec.ClaimRef; ref == nil || ref.UID != r.Claim {
		return Record{Disk: r.Disk}
	}
	return r
}

// Write stores the record on a PV.
func (r Record) Write(pv *corev1.PersistentVolume) {
	r.Version = format.Version
	text, _ := json.Marshal(r) // Plain data always marshals.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, AnnUsage, string(text))
}

// LevelOf returns the present level of a PV, which may be nil. It is quick for a volume that has room.
func LevelOf(pv *corev1.PersistentVolume) Level {
	if pv == nil || !strings.Contains(pv.Annotations[AnnUsage], `"level"`) {
		return Roomy
	}
	if r := Of(pv); !r.Stale {
		return r.Level
	}
	return Roomy
}
