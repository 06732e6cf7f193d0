// Package records has the decoder for everything that Moorage stores as JSON. Each package below it defines one format.
//
// A record that one release has stored must be readable by every later release. So a JSON name never changes, and a
// Format converts older forms as it reads them. The code that uses a record sees only the current form.
package records

import (
	"encoding/json"
	"fmt"
)

// Format describes one kind of record.
type Format[T any] struct {
	// Version is the value that the field "version" must have. It is 0 for a format that has no such field.
	Version int
	// Upgrade, if set, converts the older forms of this version to the current form.
	Upgrade func(*T)
}

// Decode reads JSON into a record. A field that the JSON lacks keeps its value. Source says where the record is stored,
// as in "ConfigMap moorage-history", and begins each error.
func (f Format[T]) Decode(source, text string, record *T) error {
	return f.DecodeBytes(source, []byte(text), record)
}

// DecodeBytes is Decode for a text that is too large to copy.
func (f Format[T]) DecodeBytes(source string, data []byte, record *T) error {
	// Check the version first. A later format may not decode at all, and must not be reported as damaged.
	var header struct{ Version int }
	if err := json.Unmarshal(data, &header); err != nil {
		return fmt.Errorf("%s is damaged: %w", source, err)
	}
	if header.Version != f.Version {
		return fmt.Errorf("%s has format %d, and this moorage reads format %d", source, header.Version, f.Version)
	}
	if err := json.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%s is damaged: %w", source, err)
	}
	if f.Upgrade != nil {
		f.Upgrade(record)
	}
	return nil
}
