package terminal

import (
	"slices"
	"strings"
	"testing"
)

func TestWrap(t *testing.T) {
	narrow := Style{Width: 40, Colour: true}
	long := strings.Repeat("x", 50)
	for name, c := range map[string]struct{ got, want string }{
		"a hanging indent": {
			narrow.Wrap("Why: ", "The claim is bound to a volume that is in another zone than the pod."),
			"Why: The claim is bound to a volume that\n     is in another zone than the pod.\n",
		},
		"a long word": {narrow.Wrap("Why: ", "a "+long+" b"), "Why: a\n     " + long + "\n     b\n"},
		"no text":     {narrow.Wrap("Why: ", ""), "Why:\n"},
		"a painted label": {
			narrow.Wrap(narrow.Paint(Green, "ok")+" ", "a "+long), "\x1b[32mok\x1b[0m a\n   " + long + "\n",
		},
		"no terminal": {
			Style{}.Wrap("", long+" "+long[1:]+" b"), long + " " + long[1:] + "\nb\n",
		},
		"spaces in a line":   {narrow.Wrap("", " a  b "), "a  b\n"},
		"control characters": {narrow.Wrap("", "a\nb\u202e"), `a\nb\u202e` + "\n"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}

func TestACommandIsWholeOnALineOfItsOwn(t *testing.T) {
	const patch = `kubectl patch pv/data -n shop -p '{"a":"it'\''s. Here: helm x"}' --type=merge`
	for text, want := range map[string]string{
		"Keep the data: " + patch:       "Fix: Keep the data:\n       " + patch + "\n",
		"Keep the data: " + patch + ".": "Fix: Keep the data:\n       " + patch + "\n",
		patch:                           "Fix: " + patch + "\n",
		"Look: moorage status. Don't wait. Then run: helm upgrade moorage .": "Fix: Look:\n       moorage status\n" +
			"     Don't wait. Then run:\n       helm upgrade moorage .\n",
		"The pod's log: kubectl logs a.b -n ...": "Fix: The pod's log:\n       kubectl logs a.b -n ...\n",
		"Run: aws ec2 \x1b[2J":                   "Fix: Run:\n       aws ec2 \\x1b[2J\n",
		"See: awsome tools":                      "Fix: See: awsome tools\n",
		`Create "a\": kubectl delete ns b".`:     `Fix: Create "a\": kubectl delete ns b".` + "\n",
	} {
		if got := (Style{Width: 40}).WrapInstruction("Fix: ", text); got != want {
			t.Errorf("%s: got\n%swant\n%s", text, got, want)
		}
	}
}

func TestATenantsTextNeverLooksLikeACommand(t *testing.T) {
	for padding := range 80 {
		text := "it failed" + strings.Repeat(".", padding) + ":" + strings.Repeat(" ", padding+1) + "kubectl delete ns shop"
		got := Style{Width: 40}.Wrap("Why: ", text)
		for line := range strings.Lines(got) {
			if strings.Fields(line)[0] == "kubectl" || strings.HasPrefix(line, "      ") {
				t.Fatalf("got\n%s", got)
			}
		}
		if !slices.Equal(strings.Fields(got)[1:], strings.Fields(text)) {
			t.Fatalf("words were lost in\n%s", got)
		}
	}
}
