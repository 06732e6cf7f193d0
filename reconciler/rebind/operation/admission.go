package operation

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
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
			isOverQuota(err) && p.claim(to) != nil:
			// The old claim still counts against the quota. checkQuotas allows for that.
		case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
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

// isOverQuota recognizes the refusal of the ResourceQuota admission plugin, which has no reason of its own.
func isOverQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// quotaUsage returns what a claim counts for in a quota.
func quotaUsage(quota *corev1.ResourceQuota, claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	if claim == nil || !isInScope(quota, claim) {
		return nil
	}
	one, size := resource.MustParse("1"), *claim.Spec.Resources.Requests.Storage()
	ofClass := corev1.ResourceName(volume.ClassOf(claim) + ".storageclass.storage.k8s.io/")
	usage := corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims: one, "count/persistentvolumeclaims": one,
		corev1.ResourceRequestsStorage:                  size,
		ofClass + corev1.ResourcePersistentVolumeClaims: one, ofClass + corev1.ResourceRequestsStorage: size,
	}
	maps.DeleteFunc(usage, func(name corev1.ResourceName, _ resource.Quantity) bool {
		_, limited := quota.Status.Hard[name]
		return !limited
	})
	return usage
}

// isInScope applies a quota's scopes. The only scope that matches claims is their VolumeAttributesClass.
func isInScope(quota *corev1.ResourceQuota, claim *corev1.PersistentVolumeClaim) bool {
	rules := slices.Clone(ptr.Deref(quota.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions)
	for _, scope := range quota.Spec.Scopes {
		rules = append(rules, corev1.ScopedResourceSelectorRequirement{
			ScopeName: scope, Operator: corev1.ScopeSelectorOpExists,
		})
	}
	name := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	return !slices.ContainsFunc(rules, func(rule corev1.ScopedResourceSelectorRequirement) bool {
		matches := map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpExists: name != "", corev1.ScopeSelectorOpDoesNotExist: name == "",
			corev1.ScopeSelectorOpIn:    slices.Contains(rule.Values, name),
			corev1.ScopeSelectorOpNotIn: !slices.Contains(rule.Values, name),
		}
		return rule.ScopeName != corev1.ResourceQuotaScopeVolumeAttributesClass || !matches[rule.Operator]
	})
}

// checkQuotas adds up the claims of all workloads, in the order in which they are created and deleted. A dry run cannot
// do that: it counts one claim at a time, on top of the claim that is to be replaced.
func (p *planner) checkQuotas() {
	used := map[*corev1.ResourceQuota]corev1.ResourceList{}
	for _, w := range p.workloads {
		if len(w.refusals) > 0 {
			continue
		}
		// A claim whose name is free is created before any other is deleted.
		entries := slices.DeleteFunc(w.entries(), func(e *entry) bool { return !p.createsClaim(e) })
		replaced := func(e *entry) *corev1.PersistentVolumeClaim { return p.claim(e.Record.To.Claim.Key()) }
		for _, nameIsFree := range []bool{true, false} {
			for _, e := range entries {
				if (replaced(e) == nil) == nameIsFree {
					p.chargeQuotas(w, used, replaced(e), rebind.FinalClaim(e.Record.To, e.result))
				}
			}
		}
	}
}

func (p *planner) chargeQuotas(
	w *workload, used map[*corev1.ResourceQuota]corev1.ResourceList, old, claim *corev1.PersistentVolumeClaim,
) {
	n := p.in(claim.Namespace)
	for i := range n.quotas {
		quota := &n.quotas[i]
		if used[quota] == nil {
			used[quota] = corev1.ResourceList{}
			maps.Copy(used[quota], quota.Status.Used.DeepCopy())
		}
		for name, amount := range quotaUsage(quota, old) {
			left := used[quota][name]
			left.Sub(amount)
			used[quota][name] = left
		}
		adds := quotaUsage(quota, claim)
		for _, name := range slices.Sorted(maps.Keys(adds)) {
			needed, limit := used[quota][name], quota.Status.Hard[name]
			needed.Add(adds[name])
			used[quota][name] = needed
			if needed.Cmp(limit) > 0 {
				w.refuse("claim %q would bring %s to %s, and ResourceQuota %q allows %s. Raise that quota first",
					keyOf(claim), name, &needed, quota.Name, &limit)
			}
		}
	}
}
