package diagnose

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// forgottenAfter is in units of the patience: an hour by default.
const forgottenAfter = 30

func (w *Explainer) paused() (pause.Pause, bool) {
	found := pause.Of(w.ConfigMaps.Get(w.Own, pause.ConfigMapName))
	return found, found.Holds(w.Now)
}

// checkAfterRestore is what an operator must do before erasing goes on.
const checkAfterRestore = "Run moorage undelete -A, and undelete each claim that was undeleted after the backup. " +
	"Check the steps that moorage resume --dry-run lists. Then run moorage resume"

// forgottenPause has a finding for a pause that waits for an operator: one after a restore, or one with no end that has
// lasted.
func (w *Explainer) forgottenPause() []diagnosis.Finding {
	found, holds := w.paused()
	if !holds || !found.Until.IsZero() {
		return nil
	}
	about := diagnosis.Object{Kind: diagnosis.ConfigMap, Namespace: w.Own, Name: pause.ConfigMapName}
	if found.AfterRestore() {
		why := reason.EtcdRestored.Withf(
			"etcd was restored from a backup, so the cluster may list volumes as deleted that are in use again. " +
				"Moorage erases nothing until an operator resumes it. " +
				"A stock provisioner still can, so set the volumes that you need to Retain now")
		return []diagnosis.Finding{toDo(stuckNow(about, why, found.Restored), checkAfterRestore)}
	}
	f := w.after(forgottenAfter*w.Patience, about,
		reason.PauseForgotten.Withf("Moorage is paused with no end, so no disk is deleted and no machine is failed over"),
		found.Since)
	return []diagnosis.Finding{
		toDo(f, "Check the held steps with moorage resume --dry-run. To have them carried out now, run moorage resume. "+
			"To have them carried out in an hour, run moorage pause --for 1h --shorten"),
	}
}

func (w *Explainer) pauseNote() []string {
	var notes []string
	found, _ := w.paused()
	if requested := found.Requested(); requested.Holds(w.Now) {
		notes = append(notes,
			fmt.Sprintf("Moorage has been paused for %s, %s. To see what it holds: moorage resume --dry-run",
				terminal.Age(requested.Since, w.Now), requested.End()))
	}
	if found.AfterRestore() {
		notes = append(notes,
			fmt.Sprintf("Moorage noticed a restore of etcd %s ago, and erases nothing until moorage resume. "+
				"A stock provisioner can still delete a Released volume. To see what Moorage holds: moorage resume --dry-run",
				terminal.Age(found.Restored, w.Now)))
	}
	return notes
}

// heldByPause is for an object whose own step waits. That is what was asked for, so it is never stuck.
func (w *Explainer) heldByPause(about diagnosis.Object, obj metav1.Object) (diagnosis.Finding, bool) {
	found, _ := w.paused()
	if about.Kind == diagnosis.Node { // Failover goes on after a restore.
		found = found.Requested()
	}
	if found.Holds(w.Now) {
		if why, said := w.reported(obj, found.Since, reason.Paused.Name); said {
			return waiting(about, why, found.Since), true
		}
	}
	return diagnosis.Finding{}, false
}
