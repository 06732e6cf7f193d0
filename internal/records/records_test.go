package records_test

import (
	"fmt"
	"strings"
	"testing"

	"moorage.dev/moorage/internal/records"
)

func TestDecode(t *testing.T) {
	type record struct{ Size, OldSize, Limit int }
	format := records.Format[record]{Version: 1, Upgrade: func(r *record) { r.Size, r.OldSize = r.Size+r.OldSize, 0 }}
	for text, want := range map[string]string{
		`{"version": 1, "size": 2}`:      "{2 0 7}",
		`{"version": 1, "oldSize": 3}`:   "{3 0 7}",
		`{"version": 2, "size": "many"}`: "the source has format 2, and this moorage reads format 1",
		`{"size": 2}`:                    "the source has format 0",
		`{"version": 1, "size": "many"}`: "the source is damaged",
		`{"version": 1`:                  "the source is damaged",
	} {
		decoded := record{Limit: 7}
		err := format.Decode("the source", text, &decoded)
		got := fmt.Sprint(decoded)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
