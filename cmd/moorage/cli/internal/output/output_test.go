package output

import (
	"fmt"
	"strings"
	"testing"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

type sizes struct {
	Bytes int64 `json:"bytes"`
}

func (sizes) Text(style terminal.Style) string { return fmt.Sprintln("wide:", style.Wide) }

func (sizes) Objects() []diagnosis.Object {
	return []diagnosis.Object{
		{Kind: diagnosis.Claim, Namespace: "shop", Name: "da\x1bta"},
		{Kind: diagnosis.StatefulSet, Name: "db"},
		{Kind: diagnosis.Disk, Name: "vol-1"},
	}
}

func TestFormats(t *testing.T) {
	for typed, want := range map[string]string{
		"text":                        "wide: false\n",
		" Wide\r":                     "wide: true\n",
		"JSON":                        "{\n    \"bytes\": 10737418240\n}\n",
		"yaml":                        "bytes: 10737418240\n",
		"name":                        "persistentvolumeclaim/da\\x1bta\nstatefulset.apps/db\ndisk/vol-1\n",
		"jsonpath=Size={.bytes}":      "Size=10737418240",
		"go-template=Size={{.bytes}}": "Size=10737418240",
	} {
		var out strings.Builder
		format := Format{allowsNames: true}
		if err := format.Set(typed); err != nil {
			t.Fatalf("-o %q: %v", typed, err)
		}
		if err := format.Print(&out, sizes{10 << 30}); err != nil || out.String() != want {
			t.Errorf("-o %q printed %q with the error %v, want %q", typed, out.String(), err, want)
		}
	}
}

func TestABadFormatIsRefusedAtOnce(t *testing.T) {
	for typed, want := range map[string]string{
		"": "use one of", "xml": "use one of", "name": "use one of", "text=1": "use one of",
		"jsonpath": "use one of", "jsonpath={.a": "unclosed", "go-template={{": "unclosed",
	} {
		if err := new(Format).Set(typed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("-o %q: got %v, want %q", typed, err, want)
		}
	}
}
