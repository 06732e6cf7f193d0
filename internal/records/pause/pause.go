// Package pause is the stored form of a pause, which blocks every destructive step.
package pause

import (
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/records/history"
)

// Moorage is paused by this ConfigMap in its namespace. All keys are optional.
const (
	ConfigMapName = "moorage-pause"
	// ForKey holds the duration of the pause, counted from the ConfigMap's creation.
	ForKey = "for"
	// HeldKey holds the leader's list of the steps that the pause blocks.
	HeldKey = "held.json"
	// RestoredKey holds the time at which Moorage noticed a restore of etcd. If it is set, ForKey only says when failover
	// resumes, and nothing is erased until the ConfigMap is deleted.
	RestoredKey = "restored"
)

// noErasingSuffix is appended to the duration under ForKey after a restore of etcd. An earlier release cannot parse the
// result, and therefore stays paused.
const noErasingSuffix = ", and no erasing until moorage resume"

// maxListed bounds the list under HeldKey.
const maxListed = 200

// Pause describes a pause. The zero value means that Moorage is not paused. The JSON names must never change.
type Pause struct {
	Since time.Time `json:"since"`
	// Until is zero for a pause with no end.
	Until time.Time `json:"until,omitzero"`
	// Restored is when Moorage noticed a restore of etcd, or zero. Such a pause has no end.
	Restored time.Time `json:"restored,omitzero"`
	// FailoverFrom is when failover resumes during a pause after a restore. It is zero if an operator has also paused
	// failover indefinitely.
	FailoverFrom time.Time `json:"failoverFrom,omitzero"`
}

// Of reads the ConfigMap, which may be nil. If the duration cannot be parsed, the pause has no end.
func Of(stored *corev1.ConfigMap) (p Pause) {
	if stored == nil {
		return p
	}
	p.Since = stored.CreationTimestamp.Time
	lasts, parseErr := config.ParseDuration(strings.TrimSuffix(stored.Data[ForKey], noErasingSuffix))
	noticed, restored := stored.Data[RestoredKey]
	if !restored {
		if parseErr == nil && lasts > 0 {
			p.Until = p.Since.Add(lasts)
		}
		return p
	}
	p.Restored, _ = time.Parse(time.RFC3339, noticed)
	if p.Restored.IsZero() {
		p.Restored = p.Since
	}
	if parseErr == nil {
		p.FailoverFrom = p.Since.Add(lasts)
	}
	return p
}

// AfterRestore reports whether a restore of etcd keeps the pause from ending by itself.
func (p Pause) AfterRestore() bool { return !p.Restored.IsZero() }

// Requested returns the part of the pause that an operator asked for. That part also blocks failover.
func (p Pause) Requested() Pause {
	if p.AfterRestore() {
		return Pause{Since: p.Since, Until: p.FailoverFrom}
	}
	return p
}

// Holds reports whether the pause is in effect, at least for the steps that erase data.
func (p Pause) Holds(now time.Time) bool {
	return !p.Since.IsZero() && (p.Until.IsZero() || now.Before(p.Until))
}

// Outlasts reports whether the pause continues after a time. The zero time means "forever", which no pause outlasts.
func (p Pause) Outlasts(until time.Time) bool {
	return !p.Since.IsZero() && !until.IsZero() && (p.Until.IsZero() || p.Until.After(until))
}

// End says when the pause ends, as text that follows the word "paused".
func (p Pause) End() string {
	if p.AfterRestore() {
		return "until moorage resume, because etcd was restored from a backup"
	}
	if p.Until.IsZero() {
		return "until moorage resume"
	}
	return "until " + p.Until.UTC().Format(time.RFC3339)
}

// New returns the ConfigMap for a pause of the given duration. With a duration of 0, the pause has no end.
func New(namespace string, lasts time.Duration) *corev1.ConfigMap {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: ConfigMapName}}
	if lasts > 0 {
		stored.Data = map[string]string{ForKey: lasts.String()}
	}
	return stored
}

// SetEnd changes when the part of a stored pause that an operator asked for ends. The zero time means no end.
func SetEnd(stored *corev1.ConfigMap, until time.Time) {
	delete(stored.Data, ForKey)
	if until.IsZero() {
		return
	}
	lasts := until.Sub(stored.CreationTimestamp.Time).String()
	if Of(stored).AfterRestore() {
		lasts += noErasingSuffix
	}
	stored.Data = labels.Merge(stored.Data, labels.Set{ForKey: lasts})
}

// NewAfterRestore returns the ConfigMap for a pause that blocks only the steps that erase data.
func NewAfterRestore(namespace string, noticed time.Time) *corev1.ConfigMap {
	stored := New(namespace, 0)
	stored.Data = map[string]string{RestoredKey: noticed.UTC().Format(time.RFC3339), ForKey: "0s" + noErasingSuffix}
	return stored
}

// MarkRestored makes a stored pause block the steps that erase data indefinitely. Failover stays blocked for as long as
// before.
func MarkRestored(stored *corev1.ConfigMap, noticed time.Time) {
	until := Of(stored).Requested().Until
	stored.Data = labels.Merge(stored.Data, labels.Set{RestoredKey: noticed.UTC().Format(time.RFC3339)})
	delete(stored.Data, HeldKey) // The list is stale, because it came from the backup.
	SetEnd(stored, until)
}

// Held lists the steps that the pause blocks.
type Held struct {
	Version int `json:"version"`
	Total   int `json:"total"`
	// Steps has the first maxListed steps. The time of each entry is when the step was first blocked.
	Steps []history.Entry `json:"steps"`
}

var heldFormat = records.Format[Held]{Version: 1}

// EncodeHeld returns the text for HeldKey.
func EncodeHeld(steps []history.Entry) string {
	held := Held{Version: heldFormat.Version, Total: len(steps), Steps: steps[:min(len(steps), maxListed)]}
	text, _ := json.Marshal(held) // Plain data always marshals.
	return string(text)
}

// HeldIn returns the list of blocked steps, and whether a leader has written such a list.
func HeldIn(stored *corev1.ConfigMap) (held Held, listed bool) {
	err := heldFormat.Decode("ConfigMap "+ConfigMapName, stored.Data[HeldKey], &held)
	return held, err == nil
}
