// Package rebind gives a volume, or a copy of it, to another claim: for moorage move, its undoing, and moorage
// undelete.
//
// All checks come first. The move is then recorded on a PV, and each further write follows from that record and from
// what the cluster shows. So the command can be killed at any point, and run again.
package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/terminal"
)

// mostReplaced bounds the claims that one run displaces unplanned, as their maker could go on making more.
const mostReplaced = 3

// Options are those of every command here.
type Options struct {
	// API must hold the ConfigMaps of Own, which is Moorage's namespace. It is read afresh.
	API *cache.API
	Own string
	// Out gets the plan, and then the progress.
	Out                    io.Writer
	Evict, Replace, DryRun bool
}

// mover is one run of a command.
type mover struct {
	*cluster
	Options
	settings *config.Run
	// pv is the PV with the record, as last read.
	pv       *corev1.PersistentVolume
	record   moving.Record
	replaced int
	warnings []string
	// delivered is the claim that this run has created for the volume, or has seen Bound to it.
	delivered types.UID
	// said is the last line of progress.
	said string
}

func newMover(ctx context.Context, o Options) (*mover, error) {
	m := &mover{cluster: &cluster{ctx: ctx, client: o.API.Client}, Options: o}
	err := o.API.Read(ctx, cache.Live{}, cache.Ref{Kind: cache.Volume}, cache.Ref{Kind: cache.ConfigMap, Namespace: o.Own})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf(
			"%w\nThis needs the rights of the ClusterRole moorage-operate, which the chart's value operators gives", err)
	}
	if err != nil {
		return nil, err
	}
	m.settings, err = published.Settings(o.Own, o.API.ConfigMaps.Get(o.Own, published.ConfigMapName))
	return m, err
}

func (m *mover) say(format string, args ...any) {
	fmt.Fprintln(m.Out, terminal.Printable(fmt.Sprintf(format, args...)))
}

func (m *mover) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(m.warnings, warning) {
		m.warnings = append(m.warnings, warning)
	}
}

// underWay looks for an unfinished move of a claim, and makes it this mover's.
func (m *mover) underWay(claim types.NamespacedName) (bool, error) {
	for _, pv := range m.API.Volumes.List() {
		record, err := moving.Of(pv)
		if err != nil && names(pv, claim) {
			return false, err
		}
		if record != nil && record.Concerns(claim) {
			m.pv, m.record = m.volume(pv.Name), *record
			return m.pv != nil, m.err
		}
	}
	return false, nil
}

// begin shows the plan of a new move, or of an undoing, and carries it out. Refusal is what its checks have found.
func (m *mover) begin(refusal error) error {
	if err := m.start(refusal); err != nil {
		return err
	}
	return m.run()
}

// start is begin up to the first write, which records the move and sets the PV to Retain. From then on no window ends.
func (m *mover) start(refusal error) error {
	if refusal != nil || m.err != nil {
		return fmt.Errorf("%w. Nothing was changed", cmp.Or(m.err, refusal))
	}
	m.record.ID, m.record.Began = cmp.Or(m.record.ID, rand.String(8)), metav1.Now()
	m.showPlan()
	if m.DryRun {
		return nil
	}
	checked := m.pv
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		// Controllers write to a PV all the time, and the checks rest only on its spec and its record. One that has become
		// Released may already be losing its disk.
		pv := m.volume(checked.Name)
		if pv == nil || !equality.Semantic.DeepEqual(pv.Spec, checked.Spec) ||
			pv.Annotations[moving.AnnMove] != checked.Annotations[moving.AnnMove] ||
			beingErased(pv) {
			return cmp.Or(m.err, errors.New("it has changed since the checks"))
		}
		return patch(m.cluster, pv, "recording the move", func(pv *corev1.PersistentVolume) {
			m.record.Write(pv)
			retainUnlessDeleted(pv)
		}).do()
	})
	if err != nil {
		return fmt.Errorf("could not record the move on volume %q, so run this again: %w", checked.Name, err)
	}
	return nil
}

// resume carries on with the move that underWay has found.
func (m *mover) resume() error {
	m.showResumedPlan()
	return m.run()
}

func (m *mover) showResumedPlan() {
	m.say("This was begun earlier, and is carried on.")
	m.showPlan()
}

func (m *mover) orUndo() string {
	if from := m.record.From.Claim; m.record.Kind == moving.Move {
		return fmt.Sprintf("\nTo go back: moorage move pvc/%s -n %s --undo --evict", from.Name, from.Namespace)
	}
	return ""
}

// next returns the first step that is still to do. The pods stop before the last snapshot, or the copy would lack their
// writes.
func (m *mover) next() step {
	pv := m.volume(m.pv.Name)
	if pv == nil {
		return refuse("volume %q has been deleted", m.pv.Name)
	}
	record, err := moving.Of(pv)
	if m.pv = pv; record == nil {
		return step{refusal: err}
	}
	if record.ID != m.record.ID || record.Kind != m.record.Kind {
		return refuse("another run of moorage has changed the move of volume %q", pv.Name)
	}
	m.record = *record
	return first(m.ensureNamespaces, m.takeBack, m.firstSnapshot, m.vacate, m.copy, m.deliver, m.finish)
}

// amend changes the record.
func (m *mover) amend(say string, change func(*moving.Record)) step {
	return patch(m.cluster, m.pv, say, func(pv *corev1.PersistentVolume) {
		record, _ := moving.Of(pv) // A copy of its own. next has read it once.
		change(record)
		record.Write(pv)
	})
}

func (m *mover) copies() bool { return m.record.Kind == moving.Move && m.record.Copy != nil }

func (m *mover) ensureNamespaces() step {
	needed := []string{m.record.To.Claim.Namespace}
	if m.copies() {
		needed = append(needed, m.Own)
	}
	for _, name := range needed {
		switch namespace := m.namespace(name); {
		case namespace == nil:
			return m.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
				fmt.Sprintf("creating namespace %q", name))
		case namespace.DeletionTimestamp != nil:
			return refuse("namespace %q is being deleted. Wait until it is gone", name)
		}
	}
	return step{}
}
