package output

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"unicode"

	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

type named struct {
	Name  string              `json:"name"`
	Tags  map[string][]string `json:"tags"`
	Plain string              `json:"plain"`
}

func (named) Text(terminal.Style) string { return "" }

func (n named) Objects() []diagnosis.Object {
	return []diagnosis.Object{{Kind: diagnosis.Claim, Name: n.Name}}
}

func TestNoFormatPrintsAControlCharacter(t *testing.T) {
	decoders := map[string]func([]byte, any) error{
		"json": json.Unmarshal, "yaml": func(text []byte, into any) error { return yaml.Unmarshal(text, into) },
	}
	for _, odd := range []string{
		"\u009b", "\u202e", "\x1b", "\x7f", "\x00", "\u0085", "\u00a0", "\u2028", "\u2029", "\ufeff", "\uffff", "\t", "\r",
		"\U000e0041", "\u202e\n\u009b", "\\\u202e", `\u202e`, "'\u202e\"", "\n\u2028 \n", "é😀",
	} {
		for _, name := range []string{odd, "a" + odd + "b", strings.Repeat("some words "+odd+" ", 9)} {
			answer := named{Name: name, Tags: map[string][]string{name: {name}}, Plain: "yes"}
			for _, typed := range []string{
				"json", "yaml", "name", "jsonpath={.name}", "jsonpath={.tags}", "go-template={{.name}} {{.tags}}",
			} {
				var out strings.Builder
				format := Format{allowsNames: true}
				if err := format.Set(typed); err != nil {
					t.Fatal(err)
				}
				err := format.Print(&out, answer)
				decode := decoders[typed]
				isRaw := func(r rune) bool { return !unicode.IsPrint(r) && (r != '\n' || decode == nil) }
				if err != nil || strings.ContainsFunc(strings.TrimSuffix(out.String(), "\n"), isRaw) {
					t.Errorf("-o %s of %q printed %q with the error %v", typed, name, out.String(), err)
				}
				if decode == nil {
					continue
				}
				var back named
				if err := decode([]byte(out.String()), &back); err != nil || back.Name != name || back.Plain != "yes" ||
					len(back.Tags[name]) != 1 || back.Tags[name][0] != name {
					t.Errorf("-o %s of %q reads back as %q with the error %v", typed, name, back, err)
				}
			}
		}
	}
}

func TestALogLineIsEscaped(t *testing.T) {
	var out strings.Builder
	slog.New(slog.NewJSONHandler(JSONWriter{&out}, nil)).Info("a\u009b\u202eb")
	if !strings.HasSuffix(out.String(), `"msg":"a\u009b\u202eb"}`+"\n") {
		t.Errorf("got %q", out.String())
	}
}
