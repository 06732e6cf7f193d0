package uninstall

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/records/published"
)

const (
	// probeKey is added to the settings ConfigMap of a Moorage that runs without a Lease. A running Moorage removes any
	// key that it did not write, which shows that it is running.
	probeKey = "uninstall-probe"
	// probeTimeout is how long a running Moorage is given to remove probeKey.
	probeTimeout = 5 * time.Second
)

// requireDown returns an error if Moorage is running, because Moorage would recreate what is removed, or may be in the
// middle of a step. Most of what the command removes is cluster-wide, so a Moorage in any namespace counts.
func (j *job) requireDown(ctx context.Context) error {
	running, err := j.findLeader(ctx)
	if err == nil && running == "" && !j.dryRun {
		running, err = j.findUnelected(ctx)
	}
	switch {
	case err != nil:
		return fmt.Errorf("cannot tell whether Moorage is still running: %w", err)
	case running != "" && !j.dryRun:
		return fmt.Errorf("%s. Stop Moorage first, with helm uninstall, or look with --dry-run. Nothing was changed", running)
	case running != "":
		j.list.Add("Moorage", checklist.Warning, "Stop it before you run this without --dry-run", "%s", running)
	case j.dryRun && !j.settings.LeaderElect:
		j.list.Add("Moorage", checklist.Warning, "Stop it before you run this without --dry-run",
			"it ran with --leader-elect=false, so a dry run cannot tell whether it is down")
	}
	return nil
}

// checkStillDown notices a Moorage that was started while the command waited for a scrub.
func (j *job) checkStillDown(ctx context.Context) {
	running, err := j.findLeader(ctx)
	switch {
	case err != nil:
		j.list.Add("Moorage", checklist.Failure, "Run this again", "cannot tell whether Moorage is still down: %v", err)
	case running != "" && !j.dryRun:
		j.list.Add("Moorage", checklist.Failure, "Stop it, and run this again", "%s", running)
	}
}

// findLeader describes a replica that holds Moorage's Lease in any namespace, or returns "".
func (j *job) findLeader(ctx context.Context) (string, error) {
	var leases coordinationv1.LeaseList
	if err := j.api.Client.List(ctx, &leases, client.MatchingFields{"metadata.name": config.LeaderLease}); err != nil {
		return "", err
	}
	running := ""
	for _, held := range leases.Items {
		switch holder := lease.Holder(&held, time.Now()); {
		case holder == "":
		case held.Namespace == j.settings.Namespace:
			return fmt.Sprintf("replica %.100q is still running", holder), nil
		default:
			running = fmt.Sprintf(
				"replica %.100q is still running in namespace %q (if that is no Moorage, run kubectl -n %[2]s delete lease %s)",
				holder, held.Namespace, held.Name)
		}
	}
	return running, nil
}

// findUnelected describes a Moorage that runs with --leader-elect=false in any namespace, or returns "".
func (j *job) findUnelected(ctx context.Context) (running string, err error) {
	var found corev1.ConfigMapList
	if err := j.api.Client.List(ctx, &found, client.MatchingFields{"metadata.name": published.ConfigMapName}); err != nil {
		return "", err
	}
	var probed []*corev1.ConfigMap
	defer func() {
		for _, stored := range probed {
			_ = j.patchProbe(ctx, stored, "null") // A leftover probeKey does no harm.
		}
	}()
	for _, stored := range found.Items {
		settings, unread := published.Settings(stored.Namespace, &stored)
		if unread != nil || settings.LeaderElect {
			continue
		}
		err := j.patchProbe(ctx, &stored, `"is Moorage running?"`)
		switch {
		case err == nil:
			probed = append(probed, &stored)
		case stored.Namespace == j.settings.Namespace: // In other namespaces, a tenant could make the write fail.
			return "", err
		}
	}
	if len(probed) == 0 {
		return "", nil
	}
	deadline := time.Now().Add(probeTimeout)
	err = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		for _, stored := range probed {
			current := &corev1.ConfigMap{}
			err := j.api.Client.Get(ctx, client.ObjectKeyFromObject(stored), current)
			if client.IgnoreNotFound(err) != nil {
				return false, err
			}
			if err == nil && current.Data[probeKey] == "" {
				running = fmt.Sprintf("a replica with --leader-elect=false is still running in namespace %q", stored.Namespace)
			}
		}
		return running != "" || time.Now().After(deadline), nil
	})
	return running, err
}

// patchProbe sets the probe's key to a JSON value.
func (j *job) patchProbe(ctx context.Context, stored *corev1.ConfigMap, value string) error {
	return j.api.Client.Patch(ctx, stored,
		client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%s}}`, probeKey, value)))
}
