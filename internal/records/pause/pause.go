// Package pause is the stored form of a pause, which holds every destructive step.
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

// A pause is this ConfigMap in Moorage's namespace. It needs no keys.
const (
	ConfigMapName = "moorage-pause"
	// ForKey has how long the pause lasts, from the ConfigMap's creation.
	ForKey = "for"
	// HeldKey has the leader's list of the steps that wait.
	HeldKey = "held.json"
	// RestoredKey has the time at which Moorage noticed a restore of etcd. From then on, ForKey ends only the hold on
	// failover, and nothing is erased until the ConfigMap is deleted.
	RestoredKey = "restored"
)

// thenNoErasing follows the duration after a restore. An earlier release cannot read such an end, and so stays paused.
const thenNoErasing = ", and no erasing until moorage resume"

// maxListed bounds the list under HeldKey.
const maxListed = 200

// Pause is zero where there is none. The JSON names are permanent.
type Pause struct {
	Since time.Time `json:"since"`
	// Until is zero for a pause with no end.
	Until time.Time `json:"until,omitzero"`
	// Restored is when Moorage noticed a restore of etcd, or zero. Such a pause has no end.
	Restored time.Time `json:"restored,omitzero"`
	// FailoverFrom is when such a pause lets failover go on, or zero if an operator holds that too, with no end.
	FailoverFrom time.Time `json:"failoverFrom,omitzero"`
}

// Of reads the ConfigMap, which may be nil. An end that cannot be read is no end.
func Of(stored *corev1.ConfigMap) (p Pause) {
	if stored == nil {
		return p
	}
	p.Since = stored.CreationTimestamp.Time
	lasts, unread := config.ParseDuration(strings.TrimSuffix(stored.Data[ForKey], thenNoErasing))
	noticed, restored := stored.Data[RestoredKey]
	if !restored {
		if unread == nil && lasts > 0 {
			p.Until = p.Since.Add(lasts)
		}
		return p
	}
	p.Restored, _ = time.Parse(time.RFC3339, noticed)
	if p.Restored.IsZero() {
		p.Restored = p.Since
	}
	if unread == nil {
		p.FailoverFrom = p.Since.Add(lasts)
	}
	return p
}

// AfterRestore reports whether a restore of etcd keeps the pause from ending by itself.
func (p Pause) AfterRestore() bool { return !p.Restored.IsZero() }

// Requested returns the part that an operator asked for, which also holds failover.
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

// Outlasts reports whether the pause goes on after a time. The zero time is no end, which no pause outlasts.
func (p Pause) Outlasts(until time.Time) bool {
	return !p.Since.IsZero() && !until.IsZero() && (p.Until.IsZero() || p.Until.After(until))
}

// End completes "paused ...".
func (p Pause) End() string {
	if p.AfterRestore() {
		return "until moorage resume, because etcd was restored from a backup"
	}
	if p.Until.IsZero() {
		return "until moorage resume"
	}
	return "until " + p.Until.UTC().Format(time.RFC3339)
}

// New returns the ConfigMap of a pause that lasts that long, or with 0 has no end.
func New(namespace string, lasts time.Duration) *corev1.ConfigMap {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: ConfigMapName}}
	if lasts > 0 {
		stored.Data = map[string]string{ForKey: lasts.String()}
	}
	return stored
}

// SetEnd changes the end of the requested part of a stored pause. The zero time is no end.
func SetEnd(stored *corev1.ConfigMap, until time.Time) {
	delete(stored.Data, ForKey)
	if until.IsZero() {
		return
	}
	lasts := until.Sub(stored.CreationTimestamp.Time).String()
	if Of(stored).AfterRestore() {
		lasts += thenNoErasing
	}
	stored.Data = labels.Merge(stored.Data, labels.Set{ForKey: lasts})
}

// NewAfterRestore returns the ConfigMap of a pause that holds only the steps that erase data.
func NewAfterRestore(namespace string, noticed time.Time) *corev1.ConfigMap {
	stored := New(namespace, 0)
	stored.Data = map[string]string{RestoredKey: noticed.UTC().Format(time.RFC3339), ForKey: "0s" + thenNoErasing}
	return stored
}

// MarkRestored has a stored pause hold the steps that erase data with no end. It holds failover for as long as before.
func MarkRestored(stored *corev1.ConfigMap, noticed time.Time) {
	until := Of(stored).Requested().Until
	stored.Data = labels.Merge(stored.Data, labels.Set{RestoredKey: noticed.UTC().Format(time.RFC3339)})
	delete(stored.Data, HeldKey) // It is from before the backup.
	SetEnd(stored, until)
}

// Held is the steps that wait.
type Held struct {
	Version int `json:"version"`
	Total   int `json:"total"`
	// Steps has the first maxListed. Each is dated by when it was first held.
	Steps []history.Entry `json:"steps"`
}

var heldFormat = records.Format[Held]{Version: 1}

// EncodeHeld returns the text for HeldKey.
func EncodeHeld(steps []history.Entry) string {
	held := Held{Version: heldFormat.Version, Total: len(steps), Steps: steps[:min(len(steps), maxListed)]}
	text, _ := json.Marshal(held) // Plain data.
	return string(text)
}

// HeldIn returns the list, and whether a leader has written one.
func HeldIn(stored *corev1.ConfigMap) (held Held, listed bool) {
	err := heldFormat.Decode("ConfigMap "+ConfigMapName, stored.Data[HeldKey], &held)
	return held, err == nil
}
