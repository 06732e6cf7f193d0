package operation

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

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
	if allocated := claim.Status.AllocatedResources.Storage(); allocated.Cmp(size) > 0 {
		size = *allocated
	}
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
			used[quota] = usageOf(quota, p.cluster.ClaimsIn(claim.Namespace))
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

// usageOf adds up the claims that exist. The quota's own status lags behind a deletion.
func usageOf(quota *corev1.ResourceQuota, claims []*corev1.PersistentVolumeClaim) corev1.ResourceList {
	total := corev1.ResourceList{}
	for _, claim := range claims {
		for name, amount := range quotaUsage(quota, claim) {
			sum := total[name]
			sum.Add(amount)
			total[name] = sum
		}
	}
	return total
}
