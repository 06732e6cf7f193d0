// Package pausing begins and ends a pause.
package pausing

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/cli/locate"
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

// remove deletes exactly the version that was read, so that it cannot undo what another command has just stored.
func remove(ctx context.Context, c client.Client, stored *corev1.ConfigMap) error {
	return client.IgnoreNotFound(c.Delete(ctx, stored, client.Preconditions{UID: &stored.UID, ResourceVersion: &stored.ResourceVersion}))
}

// retryRaces repeats a read and its write while other writers get between the two.
func retryRaces(readAndWrite func() error) error {
	return retry.OnError(wait.Backoff{Steps: 20, Duration: 20 * time.Millisecond, Jitter: 2}, func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	}, readAndWrite)
}

// Request is what moorage pause is asked for.
type Request struct {
	// Lasts is counted from now. With 0, the pause lasts until Resume.
	Lasts time.Duration
	// Shorten allows an existing pause to end sooner than it would have.
	Shorten bool
	DryRun  bool
}

// Pause holds every destructive step. It returns what to tell the user, also beside an error.
func Pause(ctx context.Context, c client.Client, found locate.Result, request Request) (string, error) {
	own := found.Namespace
	published, err := get(ctx, c, own, config.PublishedName)
	if err != nil {
		return "", err
	}
	// Nothing may keep a pause from beginning, so settings that cannot be read only cost the list of what goes on.
	settings, unread := config.Stored(own, published)
	if unread != nil {
		settings = config.Defaults(own)
	}
	var result outcome
	err = retryRaces(func() (err error) {
		result, err = store(ctx, c, own, request)
		return err
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot store the pause: %w", err)
	case request.DryRun:
		return fmt.Sprintf("Without --dry-run, Moorage would hold every destructive step %s.\n%s%s",
			result.pause.Requested().End(), result.describeKept(), limits(settings)), nil
	}
	confirmed := awaitLeader(ctx, c, own)
	if !confirmed && len(found.Rivals) > 0 {
		return "", fmt.Errorf("the pause is stored in namespace %q, but no leader has confirmed it, and Moorage may be running in: %s. "+
			"If it is, run this again with --moorage-namespace", own, diagnosis.Some(found.Rivals))
	}
	said := fmt.Sprintf("Moorage is paused %s. It deletes no disk, starts no scrub, forces no detach, deletes no pod and stops no machine.\n",
		result.pause.Requested().End()) + result.describeKept()
	if result.pause.AfterRestore() {
		said += "etcd was restored from a backup, so Moorage erases nothing until moorage resume in any case.\n"
	}
	if !confirmed {
		said += fmt.Sprintf("Warning: no leader has confirmed this. If Moorage is down, it finds the pause in namespace %q when it starts.\n", own)
	}
	return said + limits(settings), nil
}

func awaitLeader(ctx context.Context, c client.Client, own string) (confirmed bool) {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, confirmedWithin, true, func(ctx context.Context) (bool, error) {
		stored, err := get(ctx, c, own, pause.ConfigMapName)
		return stored != nil && stored.Data[pause.HeldKey] != "", err
	}) == nil
}

// outcome is the pause that is now in effect.
type outcome struct {
	pause pause.Pause
	// keptLonger says that an existing pause outlasts the one that was asked for, and was left as it is.
	keptLonger bool
}

func (o outcome) describeKept() string {
	if !o.keptLonger {
		return ""
	}
	return fmt.Sprintf("--for was not applied, because it would shorten the pause that began at %s. To shorten that pause, add --shorten.\n",
		o.pause.Since.UTC().Format(time.RFC3339))
}

// store changes the end of a pause that holds, so that there is no moment without it.
func store(ctx context.Context, c client.Client, own string, request Request) (outcome, error) {
	now, err := readServerTime(ctx, c, own)
	if err != nil {
		return outcome{}, err
	}
	stored, err := get(ctx, c, own, pause.ConfigMapName)
	if err != nil {
		return outcome{}, err
	}
	var until time.Time
	if request.Lasts > 0 {
		until = now.Add(request.Lasts)
	}
	existing := pause.Of(stored)
	switch {
	case existing.Requested().Outlasts(until) && !request.Shorten:
		return outcome{pause: existing, keptLonger: true}, nil
	case request.DryRun:
		return outcome{pause: pause.Pause{Since: now, Until: until}}, nil
	case existing.Holds(now):
		pause.SetEnd(stored, until)
		err = c.Update(ctx, stored)
		return outcome{pause: pause.Of(stored)}, err
	case stored != nil:
		if err := remove(ctx, c, stored); err != nil {
			return outcome{}, err
		}
	}
	stored = pause.New(own, request.Lasts)
	err = c.Create(ctx, stored)
	return outcome{pause: pause.Of(stored)}, err
}

// readServerTime returns the API server's time. By a laptop's clock, a pause that still holds could seem to have ended.
func readServerTime(ctx context.Context, c client.Client, own string) (time.Time, error) {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: own, GenerateName: pause.ConfigMapName + "-"}}
	err := c.Create(ctx, probe, client.DryRunAll)
	if apierrors.IsForbidden(err) {
		return time.Now(), nil // A full quota must not keep a pause from being extended.
	}
	return probe.CreationTimestamp.Time, err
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
	return r, retryRaces(func() error { return removeUnlessChanged(ctx, c, own, stored) })
}

// removeUnlessChanged ends only the pause that the user is told about. The leader's list in it may have changed.
func removeUnlessChanged(ctx context.Context, c client.Client, own string, seen *corev1.ConfigMap) error {
	stored, err := get(ctx, c, own, pause.ConfigMapName)
	switch {
	case stored == nil:
		return err
	case stored.UID != seen.UID || pause.Of(stored) != pause.Of(seen):
		return errors.New("the pause was changed while this command ran, so it was not ended. Check it with moorage resume --dry-run")
	default:
		return remove(ctx, c, stored)
	}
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
	if r.Pause.AfterRestore() {
		fmt.Fprintf(&out, "Moorage noticed a restore of etcd at %s. The cluster may list volumes as deleted that are in use again.\n"+
			"Run moorage undelete -A, and undelete each claim that was undeleted after the backup. Otherwise its disk is erased.\n",
			r.Pause.Restored.UTC().Format(time.RFC3339))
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
