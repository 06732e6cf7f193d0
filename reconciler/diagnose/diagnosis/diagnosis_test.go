package diagnosis

import (
	"strings"
	"testing"

	"moorage.dev/moorage/internal/terminal"
)

func TestOnlyTheStyleSteersTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\nb"
	found := Finding{
		Object: Object{Kind: Claim, Name: hostile}, State: Stuck, Reason: hostile, Cause: hostile, CloudError: hostile,
		Next: hostile,
	}
	report := Report{
		Subject: found.Object, Verdict: found, Chain: Link{Finding: found, Summary: hostile}, Notes: []string{hostile},
	}
	status := Status{
		Mode: hostile, Leader: hostile, Namespace: hostile,
		Stuck: []Problem{{Finding: found, Affects: []Object{found.Object}}},
	}
	if text := report.Text(terminal.Style{}) +
		status.Text(terminal.Style{}); strings.ContainsAny(text, "\x1b\u009b\u202e") || strings.Contains(text, "\nb") {
		t.Errorf("got %q", text)
	}
	if text := report.Text(terminal.Style{Colour: true}); !strings.Contains(text, "\x1b[1;31m") {
		t.Errorf("no colour in %q", text)
	}
}
