package explain

import "moorage.dev/moorage/internal/cli/diagnosis"

// Programs that read the JSON rely on a command in next, for all that waits or is stuck. Where none mends, these give one
// that shows more.

// CompleteReport fills in a report's missing commands.
func CompleteReport(r *diagnosis.Report) {
	complete(&r.Verdict)
	completeChain(&r.Chain)
}

// CompleteStatus fills in a status's missing commands.
func CompleteStatus(s *diagnosis.Status) {
	for _, problems := range [][]diagnosis.Problem{s.Stuck, s.Causes} {
		for i := range problems {
			complete(&problems[i].Finding)
		}
	}
}

func completeChain(link *diagnosis.Link) {
	complete(&link.Finding)
	for i := range link.Links {
		completeChain(&link.Links[i])
	}
}

func complete(f *diagnosis.Finding) {
	if f.Next != "" || !f.State.Worse(diagnosis.Idle) {
		return
	}
	f.Next, f.NextOnlyReads = command("kubectl describe", f.Object), true
	if f.Object.Kind == diagnosis.Disk {
		f.Next = command("moorage history", f.Object)
	}
}
