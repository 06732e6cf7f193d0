package operation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/reconciler/rebind"
)

// checkAdmission sends each kind of write of an entry as a dry run, so that RBAC and admission refuse it now.
func (p *planner) checkAdmission(w *workload, e *entry) {
	c, r, to := p.API.Client, e.Record, e.Record.To.Claim.Key()
	try := func(what string, send func() error) {
		if p.err != nil {
			return
		}
		switch err := send(); {
		case err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
			isOverQuota(err) && (p.claim(to) != nil || e.Seen != nil):
			// The old claim still counts against the quota, even for a moment after it has gone. checkQuotas allows for that.
		case engine.IsRefusal(err):
			w.refuse("the API server would refuse to %s: %w", what, err)
		default:
			p.err = err
		}
	}
	create := func(obj cache.Object) {
		try("create "+cache.RefOf(obj).String(), func() error { return c.Create(p.ctx, obj, client.DryRunAll) })
	}

	recorded := e.Checked.DeepCopy()
	r.Write(recorded)
	recorded.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	try("change "+cache.RefOf(recorded).String(),
		func() error { return c.Patch(p.ctx, recorded, client.MergeFrom(e.Checked), client.DryRunAll) })
	if !e.gives() {
		return
	}
	leavers := p.leaversOf(e)
	for _, claim := range leavers {
		try("delete "+cache.RefOf(claim).String(),
			func() error { return c.Delete(p.ctx, claim.DeepCopy(), client.DryRunAll) })
	}
	switch {
	case p.in(to.Namespace).object == nil:
		create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: to.Namespace}})
	case p.createsClaim(e):
		create(rebind.FinalClaim(r.To, e.result))
	}
	if e.Seen != nil {
		return
	}
	if r.Converted != "" {
		create(e.result.DeepCopy())
		try("delete "+cache.RefOf(recorded).String(), func() error { return c.Delete(p.ctx, recorded, client.DryRunAll) })
	}
	if e.copies() {
		for _, obj := range rebind.TemporaryObjects(p.Own, r, e.Checked, p.cluster.Classes.Get("", r.Copy.Class)) {
			create(obj)
		}
	}
}

// createsClaim reports whether the claim To still has to be created.
func (p *planner) createsClaim(e *entry) bool {
	if !e.gives() || e.isErased() {
		return false
	}
	claim := p.claim(e.Record.To.Claim.Key())
	return claim == nil || slices.Contains(p.leaversOf(e), claim)
}
