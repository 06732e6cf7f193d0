// Package pause is the stored form of a pause, which holds every destructive step.
package pause

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/history"
)

// A pause is this ConfigMap in Moorage's namespace. It needs no keys.
const (
	ConfigMapName = "moorage-pause"
	// ForKey has how long the pause lasts, from the ConfigMap's creation.
	ForKey = "for"
	// HeldKey has the leader's list of the steps that wait.
	HeldKey = "held.json"
)

// MaxListed bounds that list.
const MaxListed = 200

// Pause is zero where there is none. The JSON names are permanent.
type Pause struct {
	Since time.Time `json:"since"`
	// Until is zero for a pause with no end.
	Until time.Time `json:"until,omitzero"`
}

// Of reads the ConfigMap, which may be nil. An end that cannot be read is no end.
func Of(stored *corev1.ConfigMap) (p Pause) {
	if stored == nil {
		return p
	}
	p.Since = stored.CreationTimestamp.Time
	if lasts, err := config.ParseDuration(stored.Data[ForKey]); err == nil && lasts > 0 {
		p.Until = p.Since.Add(lasts)
	}
	return p
}

// Holds reports whether the pause is in effect.
func (p Pause) Holds(now time.Time) bool {
	return !p.Since.IsZero() && (p.Until.IsZero() || now.Before(p.Until))
}

// Outlasts reports whether the pause goes on after a time. The zero time is no end, which no pause outlasts.
func (p Pause) Outlasts(until time.Time) bool {
	return !p.Since.IsZero() && !until.IsZero() && (p.Until.IsZero() || p.Until.After(until))
}

// End completes "paused ...".
func (p Pause) End() string {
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

// SetEnd changes the end of a stored pause. The zero time is no end.
func SetEnd(stored *corev1.ConfigMap, until time.Time) {
	delete(stored.Data, ForKey)
	if !until.IsZero() {
		stored.Data = labels.Merge(stored.Data, labels.Set{ForKey: until.Sub(stored.CreationTimestamp.Time).String()})
	}
}

// Held is the steps that wait.
type Held struct {
	Version int `json:"version"`
	Total   int `json:"total"`
	// Steps has the first MaxListed. Each is dated by when it was first held.
	Steps []history.Entry `json:"steps"`
}

// HeldIn returns the list, and whether a leader has written one.
func HeldIn(stored *corev1.ConfigMap) (held Held, listed bool) {
	err := json.Unmarshal([]byte(stored.Data[HeldKey]), &held)
	return held, err == nil
}
