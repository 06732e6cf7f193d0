package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
)

// Deleted names a deleted claim.
type Deleted struct {
	Claim types.NamespacedName
	// Volume picks one of several that had the name.
	Volume string
}

// newUndeleter also reads the holding claims.
func newUndeleter(ctx context.Context, o Options) (*mover, error) {
	m, err := newMover(ctx, o)
	if err != nil {
		return nil, err
	}
	return m, o.API.Read(ctx, cache.Live{}, cache.Ref{Kind: cache.Claim, Namespace: o.Own})
}

func (m *mover) find(wanted Deleted) (holding.Deleted, error) {
	all := slices.DeleteFunc(holding.List(m.API.Cluster, m.Own, wanted.Claim.Namespace, wanted.Claim.Name),
		func(d holding.Deleted) bool {
			return wanted.Volume != "" && d.Holding.Spec.VolumeName != wanted.Volume
		})
	var choices []string
	for _, d := range all {
		choices = append(choices,
			fmt.Sprintf("%s (deleted at %s)", d.Holding.Spec.VolumeName, d.Holding.CreationTimestamp.UTC().Format(time.RFC3339)))
	}
	switch claim := m.claim(wanted.Claim); {
	case len(all) == 1:
		return all[0], nil
	case len(all) > 1:
		return holding.Deleted{}, fmt.Errorf("%d deleted claims had the name %q. Choose one with --volume: %s",
			len(all), wanted.Claim, strings.Join(choices, ", "))
	case claim != nil && claim.DeletionTimestamp != nil && slices.Contains(claim.Finalizers, holding.Finalizer):
		return holding.Deleted{}, stillBeingDeleted(claim)
	case !m.settings.Does(config.Undelete):
		return holding.Deleted{}, fmt.Errorf("no deleted claim %q is kept: no Moorage in namespace %q has the duty undelete",
			wanted.Claim, m.Own)
	default:
		return holding.Deleted{}, fmt.Errorf("no deleted claim %q is kept. moorage undelete -A lists those that are",
			wanted.Claim)
	}
}

// stillBeingDeleted does not advise waiting for the pods, since a StatefulSet would start the next one on an empty
// disk.
func stillBeingDeleted(claim *corev1.PersistentVolumeClaim) error {
	if !slices.Contains(claim.Finalizers, volume.ClaimProtection) {
		return fmt.Errorf("claim %q is still being deleted. Run this again once it is gone", keyOf(claim))
	}
	return fmt.Errorf("claim %q is still being deleted, because a pod uses it. %s",
		keyOf(claim), volume.HowToReserve(claim.Spec.VolumeName))
}

// Undelete brings a deleted claim back on its own volume, as the claim to if that is set.
func Undelete(ctx context.Context, o Options, wanted Deleted, to types.NamespacedName) error {
	m, err := newUndeleter(ctx, o)
	if err != nil {
		return err
	}
	if err := m.startUndelete(wanted, to); err != nil {
		return err
	}
	return m.run()
}

// startUndelete makes the checks and records the undelete, unless an earlier run has.
func (m *mover) startUndelete(wanted Deleted, to types.NamespacedName) error {
	switch begun, err := m.underWay(wanted.Claim); {
	case err != nil:
		return err
	case begun && (m.record.Kind != moving.Undelete || !(Request{To: to}).agrees(m.record) ||
		wanted.Volume != "" && wanted.Volume != m.pv.Name):
		return fmt.Errorf("another %s of claim %q is under way. To finish it: %s",
			m.record.Kind, wanted.Claim, m.record.Command())
	case begun:
		m.showResumedPlan()
		return nil
	}
	deleted, err := m.find(wanted)
	if err != nil {
		return err
	}
	if m.pv = m.volume(deleted.Holding.Spec.VolumeName); !volume.Paired(deleted.Holding, m.pv) {
		return cmp.Or(m.err, fmt.Errorf("deleted claim %q is no longer kept", wanted.Claim))
	}
	from := moving.OwnerOf(deleted.Claim, deleted.UID, m.pv)
	m.record = moving.Record{Kind: moving.Undelete, From: from, To: from, Holding: new(moving.IDOf(deleted.Holding))}
	if to.Name != "" {
		m.record.To.Claim.Namespace, m.record.To.Claim.Name = to.Namespace, to.Name
	}
	switch namespace := m.record.To.Claim.Namespace; {
	case m.namespace(namespace) != nil:
	case namespace != wanted.Claim.Namespace:
		return cmp.Or(m.err, fmt.Errorf("there is no namespace %q: create it first", namespace))
	default:
		m.warn("namespace %q is created anew, with none of its labels, quotas or roles", namespace)
	}
	return m.start(m.checkDestination(m.pv))
}

// UndeleteAll brings back every deleted claim of a namespace. One that cannot be does not stop the others.
// All are recorded before the first is carried out, so that no window ends while the command works on another claim.
func UndeleteAll(ctx context.Context, o Options, namespace string) error {
	shared, err := newUndeleter(ctx, o)
	if err != nil {
		return err
	}
	// The windows that end first are stopped first.
	kept := holding.List(o.API.Cluster, o.Own, namespace, "")
	slices.SortStableFunc(kept, func(a, b holding.Deleted) int { return a.Until().Compare(b.Until()) })
	var wanted []string
	for _, d := range kept {
		wanted = append(wanted, d.Claim.Name)
	}
	for _, pv := range o.API.Volumes.List() {
		if r, _ := moving.Of(pv); r != nil && r.Kind == moving.Undelete && r.From.Claim.Namespace == namespace {
			wanted = append(wanted, r.From.Claim.Name)
		}
	}
	if len(wanted) == 0 {
		return fmt.Errorf("no deleted claim of namespace %q is kept", namespace)
	}
	var (
		failures []error
		started  []*mover
		seen     = map[string]bool{}
	)
	for _, name := range wanted {
		if seen[name] {
			continue
		}
		seen[name] = true
		m := &mover{cluster: &cluster{ctx: ctx, client: shared.client}, Options: o, settings: shared.settings}
		err := m.startUndelete(Deleted{Claim: types.NamespacedName{Namespace: namespace, Name: name}}, types.NamespacedName{})
		if err == nil {
			started = append(started, m)
			continue
		}
		// The others may take long, and this claim's window is still running.
		m.say("Claim %q is not restored, and its data is erased when its window ends (see moorage undelete -A): %v",
			name, err)
		failures = append(failures, fmt.Errorf("pvc/%s: %w", name, err))
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(append(failures, runAll(ctx, o, started))...)
}

// Purge ends a deleted claim's window now.
func Purge(ctx context.Context, o Options, wanted Deleted) error {
	m, err := newUndeleter(ctx, o)
	if err != nil {
		return err
	}
	deleted, err := m.find(wanted)
	if err != nil {
		return err
	}
	pv := m.API.Volumes.Get("", deleted.Holding.Spec.VolumeName)
	paused := pause.Of(m.API.ConfigMaps.Get(m.Own, pause.ConfigMapName))
	fate := fmt.Sprintf("volume %q of deleted claim %q goes as its policy, %s, says",
		pv.Name, wanted.Claim, pv.Spec.PersistentVolumeReclaimPolicy)
	switch {
	case pv.Annotations[moving.AnnMove] != "":
		return fmt.Errorf("claim %q is being brought back. "+
			"To erase its data, finish that with moorage undelete, delete the claim, and run moorage purge again. "+
			"Nothing was changed", wanted.Claim)
	case paused.Holds(time.Now()):
		return fmt.Errorf("destructive steps are paused %s. Nothing was changed", paused.End())
	case o.DryRun:
		m.say("Without --dry-run, %s.", fate)
		return nil
	}
	if err := m.endWindow(deleted); err != nil {
		return err
	}
	m.say("The window has ended: %s.", fate)
	return nil
}

// endWindow decides each write again after a conflict: a binder may still be writing the holding claim's status.
func (m *mover) endWindow(deleted holding.Deleted) error {
	for {
		s := m.deleteHoldingClaim(moving.IDOf(deleted.Holding))
		if m.err != nil || !s.due() {
			return m.err
		}
		if err := s.do(); err != nil && !apierrors.IsConflict(err) {
			return client.IgnoreNotFound(err)
		}
	}
}
