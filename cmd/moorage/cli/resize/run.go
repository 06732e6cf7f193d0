package resize

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/rebind/operation"
)

// resizer carries out one request.
type resizer struct {
	request
	api  *cache.API
	gate engine.Gate
	// own is Moorage's namespace.
	own string
	out io.Writer

	// tasks are the claims that ask for the size. checked also has those that are left out.
	tasks   []*task
	checked map[types.UID]bool
	// manifests is the advice of all plans.
	manifests []string
	// lookUntil is the earliest time for the last list of a StatefulSet's claims.
	lookUntil time.Time
	// saidUnbound lists the new claims that were last reported as not bound.
	saidUnbound string
}

func (r *resizer) say(format string, args ...any) {
	fmt.Fprintln(r.out, terminal.PrintableLines(fmt.Sprintf(format, args...)))
}

func (r *resizer) run(ctx context.Context) error {
	r.checked = map[types.UID]bool{}
	s, p, err := r.checkRequest(ctx)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed", orInterrupted(ctx, err))
	}
	r.showPlan(s, p)
	r.manifests = p.manifests
	if r.dryRun {
		r.reportNewReplicas(ctx, s)
		r.showManifests()
		r.say("This was a dry run. Nothing was changed.")
		return nil
	}
	err = r.carryOut(ctx, s, p)
	r.showManifests() // After a failure too, because some requests may have been raised.
	if err != nil {
		return r.explainFailure(orInterrupted(ctx, err))
	}
	r.showOutcome()
	return nil
}

func orInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func (r *resizer) checkRequest(ctx context.Context) (scene, *plan, error) {
	if err := r.readNamespace(ctx); err != nil {
		return scene{}, nil, err
	}
	claims := r.claims
	if r.set != "" {
		set, err := r.readSet(ctx)
		if err == nil {
			r.template, err = chooseTemplate(set, r.template)
		}
		if err != nil {
			return scene{}, nil, err
		}
		claims = r.findReplicaClaims()
	}
	s, err := r.readScene(ctx, claims)
	if err != nil {
		return s, nil, err
	}
	p, err := r.checkScene(ctx, s)
	return s, p, err
}

// checkScene makes every check, and returns the refusals as one error.
func (r *resizer) checkScene(ctx context.Context, s scene) (*plan, error) {
	for _, c := range s.subjects {
		r.checked[c.claim.UID] = true
	}
	p := makePlan(r.request, s, time.Now())
	if len(p.refusals) == 0 {
		if err := r.checkAdmission(ctx, p); err != nil {
			return nil, err
		}
	}
	return p, operation.Summarize(p.refusals)
}

// admissionTakes is how long a claim may take from the webhook's read of its StatefulSet until it is stored.
const admissionTakes = 2 * time.Second

func (r *resizer) carryOut(ctx context.Context, s scene, p *plan) error {
	if s.set != nil {
		// The annotation comes first. A claim that is created from now on has the new size, and a later list finds any
		// claim that was created before.
		writeCtx, cancel := finishWrites(ctx)
		err := errors.Join(r.annotateSet(writeCtx), r.giveUpAnnotation(writeCtx))
		cancel()
		if err != nil {
			return fmt.Errorf("annotating StatefulSet %q: %w", r.set, err)
		}
		r.lookUntil = time.Now().Add(admissionTakes)
	}
	if err := r.raiseRequests(ctx, p); err != nil {
		return err
	}
	r.reportNewReplicas(ctx, s)
	if len(r.tasks) > 0 {
		r.say("Progress:")
	}
	return r.awaitGrowth(ctx)
}

func (r *resizer) raiseRequests(ctx context.Context, p *plan) error {
	for _, e := range p.entries {
		if err := r.raiseRequest(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (r *resizer) reportNewReplicas(ctx context.Context, s scene) {
	if s.set == nil {
		return
	}
	if text := r.describeNewReplicas(ctx, s.set); text != "" && ctx.Err() == nil {
		r.say("%s", terminal.Printable(text))
	}
}

func (r *resizer) showPlan(s scene, p *plan) {
	r.say("Plan:")
	for _, e := range p.entries {
		r.say("  %s", e.describe(r.size))
	}
	if s.set != nil {
		r.say("  StatefulSet %q gets the annotation %s: %s, for its new replicas. No pod restarts.",
			r.set, growth.AnnSize, p.sizes)
		if missing := s.countMissing(); missing > 0 {
			r.say("  There is no claim yet for %d of its replicas. The annotation applies to those claims too.", missing)
		}
	}
	r.showNotes(p)
}

func (r *resizer) showNotes(p *plan) {
	for _, note := range p.notes {
		r.say("Note: %s", note)
	}
}

func (r *resizer) showManifests() {
	if len(r.manifests) > 0 {
		r.say("Update your manifests:")
	}
	for _, advice := range r.manifests {
		r.say("  %s", advice)
	}
}

func (r *resizer) findTasks(o outcome) (claims []string) {
	for _, t := range r.tasks {
		if t.outcome == o {
			claims = append(claims, t.name)
		}
	}
	return claims
}

func (r *resizer) showOutcome() {
	size := growth.Quantity(r.size)
	if claims := r.findTasks(grown); len(claims) > 0 {
		r.say("Done. These claims have at least %s: %s.", size, terminal.AbbreviateList(claims))
	}
	if claims := r.findTasks(awaitsMount); len(claims) > 0 {
		r.say("The disks of these claims have %s, and each filesystem grows when a pod next mounts it: %s.",
			size, terminal.AbbreviateList(claims))
	}
	if claims := r.findTasks(unfinished); len(claims) > 0 {
		r.say("These claims ask for %s, and are still being resized: %s. To wait for them, run: %s",
			size, terminal.AbbreviateList(claims), r.command())
	}
	if len(r.tasks) == 0 {
		r.say("Done. No claim had to be resized.")
	}
}

func (r *resizer) explainFailure(err error) error {
	switch claims := r.findTasks(unfinished); {
	case len(claims) == 0 && len(r.findTasks(failed)) > 0:
		return err // The same command would fail again.
	case len(claims) > 0:
		err = fmt.Errorf("%w\nThis does not cancel the resize. Kubernetes goes on resizing these claims to %s: %s",
			err, growth.Quantity(r.size), terminal.AbbreviateList(claims))
	}
	return fmt.Errorf("%w\nTo carry on: %s", err, r.command())
}
