// Package pausing begins and ends a pause.
package pausing

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/pause"
)

// confirmedWithin is how long a leader is given to show that it has seen a pause.
const confirmedWithin = 5 * time.Second

// get returns nil for a ConfigMap that does not exist.
func get(ctx context.Context, c client.Client, own, name string) (*corev1.ConfigMap, error) {
	stored := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: own, Name: name}, stored); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return stored, nil
}

func remove(ctx context.Context, c client.Client, stored *corev1.ConfigMap) error {
	return client.IgnoreNotFound(c.Delete(ctx, stored, client.Preconditions{UID: &stored.UID}))
}

// Pause holds every destructive step for that long from now, or with 0 until Resume. It returns what to tell the user.
func Pause(ctx context.Context, c client.Client, own string, lasts time.Duration, dryRun bool) (string, error) {
	published, err := get(ctx, c, own, config.PublishedName)
	if err != nil {
		return "", err
	}
	// Nothing may keep a pause from beginning, so settings that cannot be read only cost the list of what goes on.
	settings, unread := config.Stored(own, published)
	if unread != nil {
		settings = config.Defaults(own)
	}
	if dryRun {
		return "Without --dry-run, Moorage would hold every destructive step.\n" + limits(settings), nil
	}
	var stored *corev1.ConfigMap
	err = retry.OnError(retry.DefaultRetry, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }, func() (err error) {
		stored, err = store(ctx, c, own, lasts)
		return err
	})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("%w. Name Moorage's namespace with --moorage-namespace", err)
	}
	if err != nil {
		return "", err
	}
	said := fmt.Sprintf("Moorage is paused %s. It deletes no disk, starts no scrub, forces no detach, deletes no pod and stops no machine.\n", pause.Of(stored).End())
	if wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, confirmedWithin, true, func(ctx context.Context) (bool, error) {
		stored, err := get(ctx, c, own, pause.ConfigMapName)
		return stored != nil && stored.Data[pause.HeldKey] != "", err
	}) != nil {
		said += fmt.Sprintf("Warning: no leader has confirmed this. Moorage is down, is not in namespace %q, or is a release that has no pause.\n", own)
	}
	return said + limits(settings), nil
}

// store changes the end of a pause that holds, so that there is no moment without it.
func store(ctx context.Context, c client.Client, own string, lasts time.Duration) (*corev1.ConfigMap, error) {
	stored, err := get(ctx, c, own, pause.ConfigMapName)
	switch {
	case err != nil:
		return nil, err
	case pause.Of(stored).Holds(time.Now()):
		if delete(stored.Data, pause.ForKey); lasts > 0 {
			stored.Data = labels.Merge(stored.Data, labels.Set{pause.ForKey: (time.Since(stored.CreationTimestamp.Time) + lasts).Round(time.Second).String()})
		}
		return stored, c.Update(ctx, stored)
	case stored != nil:
		if err := remove(ctx, c, stored); err != nil {
			return nil, err
		}
	}
	stored = pause.New(own, lasts)
	return stored, c.Create(ctx, stored)
}

// limits says what stock goes on doing.
func limits(settings *config.Run) string {
	said := "It cannot stop a stock provisioner from deleting the disk of a Released volume."
	if settings.Does(config.Provision) {
		said = fmt.Sprintf("It cannot stop another driver's provisioner from deleting a Released volume. Those of %s are held.", settings.Cloud.Driver())
	}
	if settings.Mode == config.Beside {
		said += " kube-controller-manager's own recycling and forced detaches go on too."
	}
	return said + "\n"
}

// Resumed is the end of a pause, and what follows from it. The JSON names are permanent.
type Resumed struct {
	// Pause is nil if none was in effect.
	Pause  *pause.Pause `json:"pause,omitempty"`
	DryRun bool         `json:"dryRun,omitempty"`
	// Held is nil if no leader has listed the steps.
	Held *pause.Held `json:"held,omitempty"`
}

// Resume ends the pause.
func Resume(ctx context.Context, c client.Client, own string, dryRun bool) (Resumed, error) {
	r := Resumed{DryRun: dryRun}
	stored, err := get(ctx, c, own, pause.ConfigMapName)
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
	return r, remove(ctx, c, stored)
}

// Text lists the steps.
func (r Resumed) Text(diagnosis.Style) string {
	if r.Pause == nil {
		return "Moorage is not paused.\n"
	}
	var out strings.Builder
	if r.DryRun {
		fmt.Fprintf(&out, "Moorage has been paused for %s, and stays so: this is a dry run.\n", diagnosis.Age(r.Pause.Since, time.Now()))
	} else {
		out.WriteString("The pause has ended.\n")
	}
	switch {
	case r.Held == nil:
		out.WriteString("No leader has listed the steps that wait.\n")
	case r.Held.Total == 0:
		out.WriteString("No step waits.\n")
	default:
		fmt.Fprintf(&out, "These %d steps wait. Each is checked again before it is taken, and others may follow from it:\n", r.Held.Total)
		rows := [][]string{{"HELD FOR", "KIND", "STEP"}}
		for _, step := range r.Held.Steps {
			rows = append(rows, []string{diagnosis.Age(step.At, time.Now()), step.Kind, step.Message})
		}
		if diagnosis.WriteTable(&out, rows); r.Held.Total > len(r.Held.Steps) {
			fmt.Fprintf(&out, "and %d more\n", r.Held.Total-len(r.Held.Steps))
		}
	}
	return out.String()
}
