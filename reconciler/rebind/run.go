package rebind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

const (
	lookEvery = 250 * time.Millisecond
	// checkWithin bounds the reads that follow a failure, which are made after Ctrl-C too.
	checkWithin = 5 * time.Second
)

func (m *mover) run() error { return runAll(m.ctx, m.Options, []*mover{m}) }

// runAll carries out moves that have been recorded. They take turns, so that one which waits does not hold up the
// others.
func runAll(ctx context.Context, o Options, movers []*mover) error {
	if o.DryRun {
		_, err := fmt.Fprintln(o.Out, "This was a dry run. Nothing was changed.")
		return err
	}
	var failures []error
	for len(movers) > 0 {
		var waiting []*mover
		var reading time.Duration
		for _, m := range movers {
			switch took, waits, err := m.advance(); {
			case err != nil:
				failures = append(failures, m.explainFailure(err))
			case waits:
				waiting, reading = append(waiting, m), reading+took
			}
		}
		if movers = waiting; len(movers) > 0 {
			select {
			case <-time.After(max(lookEvery, 4*reading)):
			case <-ctx.Done():
			}
		}
	}
	return errors.Join(failures...)
}

// advance takes steps until the move ends or has to wait. For a wait, it returns how long the reads behind that took.
func (m *mover) advance() (took time.Duration, waits bool, err error) {
	for {
		began, s := time.Now(), m.next()
		switch err := cmp.Or(m.err, s.refusal); {
		case m.ctx.Err() != nil:
			return 0, false, errors.New("interrupted")
		case err != nil:
			return 0, false, err
		case !s.due():
			return 0, false, m.confirmOutcome()
		case s.say != m.said:
			m.said = s.say
			m.say("  %s", s.say)
		}
		if s.do == nil {
			return time.Since(began), true, nil
		}
		if err := s.do(); outdated(err) {
			return time.Since(began), true, nil
		} else if err != nil {
			return 0, false, err
		}
	}
}

// outdated reports whether a write failed because things have changed, or are about to: it is then decided again.
func outdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
		apierrors.IsTooManyRequests(err)
}

// confirmOutcome reads the claim back. The record is also gone when somebody has given the move up.
func (m *mover) confirmOutcome() error {
	to := m.record.To.Claim.Key()
	claim, pv := m.claim(to), m.target()
	switch {
	case m.err != nil:
		return m.err
	case volume.Paired(claim, pv) && claim.DeletionTimestamp == nil:
		RaiseEvent(m.ctx, m.client, claim, reason.Moved.Withf("%s", m.outcome()))
		m.showOutcome()
		return nil
	case m.delivered != "":
		return deletedAgain(to)
	default:
		return fmt.Errorf("somebody removed the record of this %s from volume %q before claim %q had its data",
			m.record.Kind, m.pv.Name, to)
	}
}

// explainFailure adds what has become of the data, as it is read now, and how to go on.
func (m *mover) explainFailure(failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(m.ctx), checkWithin)
	defer cancel()
	c, name := &cluster{ctx: ctx, client: m.client}, m.pv.Name
	goOn := fmt.Sprintf("To carry on: %s%s", m.record.Command(), m.orUndo())
	pv, owner := c.volumeAndOwner(name)
	if pv != nil && pv.Annotations[moving.AnnMove] == "" {
		goOn = "To see what is left to do, run: moorage explain pv/" + name
	}
	switch {
	case c.err != nil:
		return fmt.Errorf("%w\nThe state of the data is not known, because volume %q could not be read. %s",
			failure, name, goOn)
	case pv != nil && retained(pv) && pv.DeletionTimestamp == nil, isProtected(owner):
		return fmt.Errorf("%w\nNo data is lost: volume %q is kept. %s", failure, name, goOn)
	case owner != nil:
		return fmt.Errorf("%w\nVolume %q has the data, and is erased if its claim %q is deleted. %s",
			failure, name, keyOf(owner), goOn)
	default:
		return fmt.Errorf("%w\nThe data may be lost: volume %q is gone, or is due to be erased. To see its state, run: "+
			"moorage explain pv/%[2]s", failure, name)
	}
}

// isProtected reports whether a claim has a finalizer of Moorage's that keeps its volume if the claim is deleted.
func isProtected(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.ContainsFunc(claim.Finalizers, func(finalizer string) bool {
		return finalizer == holding.Finalizer || finalizer == holding.KeptFinalizer || finalizer == moving.Finalizer
	})
}
