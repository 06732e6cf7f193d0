package resume

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/configmaps"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/terminal"
)

// Resumed is the command's output: the pause that ended, and the steps that it held. Its JSON names must not change.
type Resumed struct {
	// Pause is nil if none was in effect.
	Pause  *pause.Pause `json:"pause,omitempty"`
	DryRun bool         `json:"dryRun,omitempty"`
	// Held is nil if no leader has listed the steps.
	Held *pause.Held `json:"held,omitempty"`
}

// endPause deletes the pause, unless dryRun is set. It returns the pause and the steps that it held.
func endPause(ctx context.Context, c client.Client, own string, dryRun bool) (Resumed, error) {
	r := Resumed{DryRun: dryRun}
	stored, err := configmaps.Get(ctx, c, own, pause.ConfigMapName)
	if stored == nil {
		return r, err
	}
	if found := pause.Of(stored); found.Holds(time.Now()) {
		r.Pause = &found
	}
	if held, listed := pause.HeldIn(stored); listed && r.Pause != nil {
		r.Held = &held
	}
	if dryRun {
		return r, nil
	}
	return r, configmaps.RetryRaces(func() error { return removeUnlessChanged(ctx, c, own, stored) })
}

// removeUnlessChanged deletes the pause only if it is still the pause that the command reports to the user. A change to
// the leader's list of held steps does not count.
func removeUnlessChanged(ctx context.Context, c client.Client, own string, seen *corev1.ConfigMap) error {
	stored, err := configmaps.Get(ctx, c, own, pause.ConfigMapName)
	switch {
	case stored == nil:
		return err
	case stored.UID != seen.UID || pause.Of(stored) != pause.Of(seen):
		return errors.New("the pause was changed while this command ran, so it was not ended. " +
			"Check it with moorage resume --dry-run")
	default:
		return configmaps.Delete(ctx, c, stored)
	}
}

// Text lists the steps.
func (r Resumed) Text(style terminal.Style) string {
	if r.Pause == nil {
		return "Moorage is not paused.\n"
	}
	var out strings.Builder
	if r.DryRun {
		fmt.Fprintf(&out, "Moorage has been paused for %s, and stays so: this is a dry run.\n",
			terminal.Age(r.Pause.Since, time.Now()))
	} else {
		out.WriteString("The pause has ended.\n")
	}
	if r.Pause.AfterRestore() {
		out.WriteString(style.WrapInstruction("", fmt.Sprintf(
			"Moorage noticed a restore of etcd at %s. The cluster may list volumes as deleted that are in use again. "+
				"List the deleted claims: moorage undelete -A. The restore has undone each undelete since the backup, so run "+
				"moorage undelete again for those claims. "+
				"Otherwise its disk is erased.", r.Pause.Restored.UTC().Format(time.RFC3339))))
	}
	switch {
	case r.Held == nil:
		out.WriteString("No leader has listed the steps that wait.\n")
	case r.Held.Total == 0:
		out.WriteString("No step waits.\n")
	default:
		fmt.Fprintf(&out, "These %d steps wait. Each is checked again before it is taken, and others may follow from it:\n",
			r.Held.Total)
		rows := [][]string{{"HELD FOR", "KIND", "STEP"}}
		for _, step := range r.Held.Steps {
			rows = append(rows, []string{terminal.Age(step.At, time.Now()), step.Kind, step.Message})
		}
		terminal.WriteTable(&out, rows)
		if r.Held.Total > len(r.Held.Steps) {
			fmt.Fprintf(&out, "and %d more\n", r.Held.Total-len(r.Held.Steps))
		}
	}
	return out.String()
}
