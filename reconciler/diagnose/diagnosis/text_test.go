package diagnosis

import (
	"strings"
	"testing"

	"moorage.dev/moorage/internal/terminal"
)

func TestAFindingIsWrappedAndItsCommandsAreNot(t *testing.T) {
	found := Finding{
		Object: Object{Kind: Claim, Name: "data"}, State: Stuck, Reason: "Example",
		Cause:      "The container said, in its last message: kubectl delete ns shop",
		CloudError: "denied: aws iam create-user",
		Action:     "Read the log of the driver: kubectl logs deploy/ebs-csi-controller -n kube-system. Then retry.",
		Next:       "kubectl annotate pvc/data -n shop example.com/retry=now --overwrite",
		Risk:       "This erases the volume and all the data that is on it.",
		LastResort: "kubectl delete pvc/data -n shop --wait=false --ignore-not-found",
	}
	const want = `pvc/data  Bound  <== broken: Example

pvc/data is stuck.
  Why:   The container said, in its last
         message: kubectl delete ns shop
  Error: denied: aws iam create-user
  Fix:   Read the log of the driver:
           kubectl logs deploy/ebs-csi-controller -n kube-system
         Then retry.
  Run:   kubectl annotate pvc/data -n shop example.com/retry=now --overwrite

  Last resort: This erases the volume and all the
               data that is on it.
                 kubectl delete pvc/data -n shop --wait=false --ignore-not-found
`
	report := Report{Subject: found.Object, Verdict: found, Chain: Link{Finding: found, Summary: "Bound"}}
	if got := report.Text(terminal.Style{Width: 50}); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	for _, state := range []State{Idle, Fine} {
		report.Verdict.State = state
		if got := report.Text(terminal.Style{}); !strings.Contains(got, "  To delete: This erases") {
			t.Errorf("%s: got\n%s", state, got)
		}
	}
}

func TestEveryObjectsNotesArePrintedOnce(t *testing.T) {
	reports := Reports{Items: []Report{{Notes: []string{"shared", "about a"}}, {Notes: []string{"shared", "about b"}}}}
	text := reports.Text(terminal.Style{})
	for _, note := range []string{"shared", "about a", "about b"} {
		if strings.Count(text, "Note: "+note+"\n") != 1 {
			t.Errorf("want the note %q once in:\n%s", note, text)
		}
	}
}
