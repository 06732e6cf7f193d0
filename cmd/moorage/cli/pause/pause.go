// Package pause implements "moorage pause", which holds back every destructive step.
package pause

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/configmaps"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/terminal"
)

// confirmTimeout is how long a leader is given to show that it has seen a pause.
const confirmTimeout = 5 * time.Second

// Request has the command's flags.
type Request struct {
	// Lasts is the length of the pause, counted from now. If it is 0, the pause lasts until moorage resume.
	Lasts time.Duration
	// Shorten allows an existing pause to end sooner than it would have.
	Shorten bool
	DryRun  bool
}

// beginPause stores the pause and waits for the leader to confirm it. It returns the message for the user.
func beginPause(ctx context.Context, c client.Client, found locate.Result, request Request) (string, error) {
	own := found.Namespace
	storedSettings, err := configmaps.Get(ctx, c, own, published.ConfigMapName)
	if err != nil {
		return "", err
	}
	// Unreadable settings must not prevent a pause. They are only used to describe what the pause cannot stop.
	settings, unread := published.Settings(own, storedSettings)
	if unread != nil {
		settings = config.Defaults(own)
	}
	var result outcome
	err = configmaps.RetryRaces(func() (err error) {
		result, err = storePause(ctx, c, own, request)
		return err
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot store the pause: %w", err)
	case request.DryRun:
		return fmt.Sprintf("Without --dry-run, Moorage would hold every destructive step %s.\n%s%s",
			result.pause.Requested().End(), result.describeLongerPause(), describeLimits(settings)), nil
	}
	confirmed := awaitLeader(ctx, c, own)
	if !confirmed && len(found.Rivals) > 0 {
		return "", fmt.Errorf(
			"the pause is stored in namespace %q, but no leader has confirmed it, and Moorage may be running in: %s. "+
				"If it is, run this again with --moorage-namespace", own, terminal.AbbreviateList(found.Rivals))
	}
	message := fmt.Sprintf("Moorage is paused %s. "+
		"It deletes no disk, starts no scrub, forces no detach, deletes no pod and stops no machine.\n",
		result.pause.Requested().End()) + result.describeLongerPause()
	if result.pause.AfterRestore() {
		message += "etcd was restored from a backup, so Moorage erases nothing until moorage resume in any case.\n"
	}
	if !confirmed {
		message += fmt.Sprintf("Warning: no leader has confirmed this. "+
			"If Moorage is down, it finds the pause in namespace %q when it starts.\n", own)
	}
	return message + describeLimits(settings), nil
}

func awaitLeader(ctx context.Context, c client.Client, own string) (confirmed bool) {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, confirmTimeout, true,
		func(ctx context.Context) (bool, error) {
			stored, err := configmaps.Get(ctx, c, own, pause.ConfigMapName)
			return stored != nil && stored.Data[pause.HeldKey] != "", err
		}) == nil
}

// outcome is the pause that is now in effect.
type outcome struct {
	pause pause.Pause
	// keptLonger means that an existing pause ends later than the requested pause, and was left unchanged.
	keptLonger bool
}

func (o outcome) describeLongerPause() string {
	if !o.keptLonger {
		return ""
	}
	return fmt.Sprintf("--for was not applied, because it would shorten the pause that began at %s. "+
		"To shorten that pause, add --shorten.\n",
		o.pause.Since.UTC().Format(time.RFC3339))
}

// storePause creates the pause, or changes the end of an active pause. It updates an active pause in place, so that
// there is no moment without a pause.
func storePause(ctx context.Context, c client.Client, own string, request Request) (outcome, error) {
	now, err := readServerTime(ctx, c, own)
	if err != nil {
		return outcome{}, err
	}
	stored, err := configmaps.Get(ctx, c, own, pause.ConfigMapName)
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
		if err := configmaps.Delete(ctx, c, stored); err != nil {
			return outcome{}, err
		}
	}
	stored = pause.New(own, request.Lasts)
	err = c.Create(ctx, stored)
	return outcome{pause: pause.Of(stored)}, err
}

// readServerTime returns the API server's time. By the user's clock, an active pause could seem to have ended.
func readServerTime(ctx context.Context, c client.Client, own string) (time.Time, error) {
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: own, GenerateName: pause.ConfigMapName + "-"}}
	err := c.Create(ctx, probe, client.DryRunAll)
	if apierrors.IsForbidden(err) {
		return time.Now(), nil // A full quota must not keep a pause from being extended.
	}
	return probe.CreationTimestamp.Time, err
}

// describeLimits says what the stock controllers continue to do during a pause.
func describeLimits(settings *config.Run) string {
	message := "It cannot stop a stock provisioner from deleting the disk of a Released volume."
	if settings.Does(config.Provision) {
		message = fmt.Sprintf("It cannot stop another driver's provisioner from deleting a Released volume. "+
			"Those of %s are held.", settings.Cloud.Driver())
	}
	if settings.Mode == config.Beside {
		message += " kube-controller-manager's own recycling and forced detaches go on too."
	}
	return message + "\n"
}
