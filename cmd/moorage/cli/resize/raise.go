package resize

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

// raiseSnapshot has a claim as it is now, and the UID that the checks saw.
type raiseSnapshot struct {
	subject
	name    string
	checked types.UID
	size    int64
}

// decideRaise returns the next step. A wait is a refusal.
func decideRaise(s raiseSnapshot, _ time.Time) engine.Step {
	if s.claim == nil || s.claim.UID != s.checked {
		return engine.Wait(reason.GrowthBlocked.Withf("claim %q has been deleted since it was checked", s.name))
	}
	switch action, err := s.chooseAction(s.size); {
	case err != nil:
		return engine.Wait(reason.GrowthBlocked.Withf("%v", err))
	case action == setRequest:
		why := reason.Growing.Withf("resizing claim %q from %s to %s",
			s.name, growth.Quantity(s.capacity()), growth.Quantity(s.size))
		return engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) { growth.Raise(claim, s.size) }).
			Destructive(duty.GrowsDisk, cache.RefOf(s.claim), cache.RefOf(s.pv))
	case growth.HoldsRequest(s.claim):
		why := reason.Settled.Withf("leaving the request of claim %q to its manifest again", s.name)
		return engine.Patch(s.claim, why, growth.GiveUpRequest)
	default:
		return engine.Done(reason.Settled.Withf("claim %q needs no further write", s.name))
	}
}

// raiseRequest makes the writes that a claim still needs, and follows the claim from its first write on.
func (r *resizer) raiseRequest(ctx context.Context, e entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := finishWrites(ctx)
	defer cancel()
	name := e.claim.Name
	r.api.Put(e.claim) // The checks have read a later version than the list.
	last, err := engine.NewCommand(r.api, r.gate, engine.Spec[string, raiseSnapshot]{
		Name: "resize", Decide: decideRaise,
		Gather: func(string, engine.Pass) raiseSnapshot {
			return raiseSnapshot{subjectOf(r.api.Cluster, r.api.Claims.Get(r.namespace, name)), name, e.claim.UID, r.size}
		},
	}).Pass(ctx, name)
	switch last.Verb {
	case engine.VerbDone: // Even after an error: a write lost its reply, and was read back.
		r.tasks = append(r.tasks, &task{name: name, uid: e.claim.UID})
		return nil
	case engine.VerbWait:
		return errors.New(last.Why.Message)
	default:
		return err
	}
}

// finishWrites returns a context that an interruption does not end. A field that Moorage has set, and has not yet given
// up, would make the next server-side apply fail.
func finishWrites(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

// checkAdmission sends the plan's writes as dry runs, so that RBAC and admission refuse them now.
func (r *resizer) checkAdmission(ctx context.Context, p *plan) error {
	record := func(what string, err error) error {
		if !engine.IsRefusal(err) {
			return err
		}
		p.refuse("the API server would refuse to %s: %w", what, err)
		return nil
	}
	for _, e := range p.entries {
		if e.action != setRequest {
			continue
		}
		raised := e.claim.DeepCopy()
		growth.Raise(raised, r.size)
		err := r.api.Client.Patch(ctx, raised, client.MergeFrom(e.claim), client.DryRunAll)
		if err := record(fmt.Sprintf("resize claim %q", e.claim.Name), err); err != nil {
			return err
		}
	}
	if p.sizes == nil {
		return nil
	}
	return record(fmt.Sprintf("annotate StatefulSet %q", r.set), r.annotateSet(ctx, client.DryRunAll))
}
