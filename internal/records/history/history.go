// Package history is the stored form of the record of destructive steps, which outlasts events.
package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/internal/records"
)

// The history is stored in Moorage's namespace, under this key of this ConfigMap.
const (
	ConfigMapName = "moorage-history"
	Key           = "history.json"
)

const (
	version = 1
	// MaxEntries and maxBytes limit the size of the history. The oldest entries are dropped first.
	MaxEntries = 500
	maxBytes   = 512 << 10
)

// Entry is one step that cannot be undone.
type Entry struct {
	At time.Time `json:"at"`
	// Kind is the kind of step, such as delete-disk.
	Kind string `json:"kind"`
	// Controller is the leader's controller that took the step, or a command such as "moorage purge".
	Controller string `json:"controller"`
	// User is who ran the command, as the API server names them. It is "" for the leader's steps.
	User    string `json:"user,omitempty"`
	Step    string `json:"step"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Unclear is set for a step that got no answer, and may have taken effect.
	Unclear bool `json:"unclear,omitempty"`
	// Objects are the objects that the step affects, each as "Kind namespace/name".
	Objects []string `json:"objects"`
	// Evidence lists what was read live just before the step.
	Evidence []string `json:"evidence"`
}

type stored struct {
	Version int               `json:"version"`
	Entries []json.RawMessage `json:"entries"`
}

var format = records.Format[stored]{Version: version}

func decodeStored(text string) (stored, error) {
	if text == "" {
		return stored{Version: version}, nil
	}
	var s stored
	err := format.Decode("ConfigMap "+ConfigMapName, text, &s)
	return s, err
}

// Decode returns the entries, oldest first. Empty text has no entries.
func Decode(text string) ([]Entry, error) {
	s, err := decodeStored(text)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(s.Entries))
	for i, raw := range s.Entries {
		if err := json.Unmarshal(raw, &entries[i]); err != nil {
			return nil, fmt.Errorf("ConfigMap %s is damaged: %w", ConfigMapName, err)
		}
	}
	return entries, nil
}

// Redact returns the text without the names of users, for a bug report. It returns a damaged text unchanged.
func Redact(text string) string {
	entries, err := Decode(text)
	if err != nil || !slices.ContainsFunc(entries, func(e Entry) bool { return e.User != "" }) {
		return text
	}
	for i := range entries {
		entries[i].User = ""
	}
	redacted, _ := Append("", entries) // Plain data always marshals.
	return redacted
}

// Append adds the entries that the text does not have yet, so a write can be repeated after a lost reply.
func Append(text string, entries []Entry) (string, error) {
	s, err := decodeStored(text)
	if err != nil {
		return "", err
	}
	size, known := 0, map[string]bool{}
	for _, raw := range s.Entries {
		size, known[string(raw)] = size+len(raw), true
	}
	for _, entry := range entries {
		raw, err := json.Marshal(entry)
		if err != nil {
			return "", err
		}
		if !known[string(raw)] {
			size, s.Entries = size+len(raw), append(s.Entries, raw)
		}
	}
	for len(s.Entries) > MaxEntries || size > maxBytes {
		size, s.Entries = size-len(s.Entries[0]), s.Entries[1:]
	}
	encoded, err := json.Marshal(s)
	return string(encoded), err
}
