package diagnosis

import (
	"strings"
	"testing"
)

func TestParseObject(t *testing.T) {
	for text, want := range map[string]string{
		"pod/a": "pod/a", "PO/A": "pod/a", " pvc / a\r": "pvc/a", "persistentvolumes|a": "pv/a", "no/ip-10-0-0-1.ec2.internal": "node/ip-10-0-0-1.ec2.internal",
		"": "write pod/NAME", "a": "write pod/NAME", "pod": "not the name of a pod", "pod/ns/a": "with -n", "pod|a|b": "not the name", "pv/\x1b": `"\x1b"`,
	} {
		object, err := ParseObject(strings.Split(text, "|")...)
		if err == nil && object.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %s, %v", text, object, err)
		}
	}
}

func TestOnlyTheStyleSteersTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\nb"
	found := Finding{Object: Object{Kind: Claim, Name: hostile}, State: Stuck, Reason: hostile, Cause: hostile, CloudError: hostile, Next: hostile}
	report := Report{Subject: found.Object, Verdict: found, Chain: Link{Finding: found, Summary: hostile}, Notes: []string{hostile}}
	status := Status{Mode: hostile, Leader: hostile, Namespace: hostile, Stuck: []Problem{{Finding: found, Affects: []Object{found.Object}}}}
	if text := report.Text(Style{}) + status.Text(Style{}); strings.ContainsAny(text, "\x1b\u009b\u202e") || strings.Contains(text, "\nb") {
		t.Errorf("got %q", text)
	}
	if text := report.Text(Style{Colour: true}); !strings.Contains(text, "\x1b[1;31m") {
		t.Errorf("no colour in %q", text)
	}
}
