package history

import (
	"errors"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
)

func TestTheRecordIsBoundedAndKeepsTheNewest(t *testing.T) {
	for name, message := range map[string]string{"by count": "", "by size": strings.Repeat("x", 5000)} {
		var entries []Entry
		for i := range MaxEntries + 10 {
			entries = append(entries, Entry{At: time.Unix(int64(i), 0).UTC(), Message: message})
		}
		text, err := Append("", entries)
		again, err2 := Append(text, entries[len(entries)-2:])
		kept, err3 := Decode(again)
		if err := errors.Join(err, err2, err3); err != nil || again != text || len(text) > maxBytes+1000 ||
			len(kept) > MaxEntries || !kept[len(kept)-1].At.Equal(entries[len(entries)-1].At) {
			t.Errorf("%s: %d entries in %d bytes, error %v", name, len(kept), len(text), err)
		}
	}
}

func TestVersion1IsStillRead(t *testing.T) {
	kept, err := Decode(`{"version":1,"entries":[{"at":"2026-01-01T12:00:00Z","kind":"delete-disk",` +
		`"controller":"deletion","step":"call delete vol-1",` +
		`"reason":"DeletingDisk","message":"m","unclear":true,"objects":["PersistentVolume pv"],"evidence":["e"]}]}`)
	want := Entry{
		time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), "delete-disk", "deletion", "", "call delete vol-1", "DeletingDisk",
		"m", true, []string{"PersistentVolume pv"}, []string{"e"},
	}
	if diff := gocmp.Diff([]Entry{want}, kept); err != nil || diff != "" {
		t.Errorf("error %v, and\n%s", err, diff)
	}
}

func TestAnotherFormatIsNotOverwritten(t *testing.T) {
	for text, want := range map[string]string{`{"version":2}`: "has format 2", `{`: "is damaged"} {
		if _, err := Append(text, []Entry{{}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
