package explain

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/pause"
	"moorage.dev/moorage/internal/reason"
)

// forgottenAfter is in units of the patience: an hour by default.
const forgottenAfter = 30

func (w *Explainer) paused() (pause.Pause, bool) {
	found := pause.Of(w.ConfigMaps.Get(w.Own, pause.ConfigMapName))
	return found, found.Holds(w.Now)
}

// forgottenPause has a finding for a pause with no end that has lasted.
func (w *Explainer) forgottenPause() []diagnosis.Finding {
	found, holds := w.paused()
	if !holds || !found.Until.IsZero() {
		return nil
	}
	about := diagnosis.Object{Kind: diagnosis.ConfigMap, Namespace: w.Own, Name: pause.ConfigMapName}
	f := w.after(forgottenAfter*w.Patience, about, reason.PauseForgotten.Withf("Moorage is paused with no end, so no disk is deleted and no machine is failed over"), found.Since)
	return []diagnosis.Finding{toDo(f, admin+"looks at moorage resume --dry-run, and then runs moorage resume, or moorage pause --for with an end")}
}

func (w *Explainer) pauseNote() []string {
	if found, holds := w.paused(); holds {
		return []string{fmt.Sprintf("Moorage has been paused for %s, %s. To see what it holds: moorage resume --dry-run", diagnosis.Age(found.Since, w.Now), found.End())}
	}
	return nil
}

// heldByPause is for an object whose own step waits. That is what was asked for, so it is never stuck.
func (w *Explainer) heldByPause(about diagnosis.Object, obj metav1.Object) (diagnosis.Finding, bool) {
	if found, holds := w.paused(); holds {
		if why, said := w.reported(obj, found.Since, reason.Paused.Name); said {
			return waiting(about, why, found.Since), true
		}
	}
	return diagnosis.Finding{}, false
}
