package growth

import (
	"context"
	"fmt"
	"math"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
)

// Ceiling is the largest request that a claim can have.
type Ceiling struct {
	Bytes int64
	// SetBy names the object, as in `ResourceQuota "team"`.
	SetBy string
}

// NoCeiling is above every request.
var NoCeiling = Ceiling{Bytes: math.MaxInt64}

// Lower returns the lower of two ceilings.
func (c Ceiling) Lower(other Ceiling) Ceiling {
	if other.Bytes < c.Bytes {
		return other
	}
	return c
}

// Allowance has what limits the requests of a namespace's claims.
type Allowance struct {
	Quotas []corev1.ResourceQuota
	Ranges []corev1.LimitRange
}

// ReadAllowance lists a namespace's ResourceQuotas and LimitRanges.
func ReadAllowance(ctx context.Context, c client.Reader, namespace string) (Allowance, error) {
	var (
		quotas corev1.ResourceQuotaList
		ranges corev1.LimitRangeList
	)
	for _, list := range []client.ObjectList{&quotas, &ranges} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return Allowance{}, err
		}
	}
	return Allowance{quotas.Items, ranges.Items}, nil
}

// CeilingFor returns the largest request that the API server would admit for a claim that exists.
func (a Allowance) CeilingFor(claim *corev1.PersistentVolumeClaim) Ceiling {
	lowest, request := NoCeiling, claim.Spec.Resources.Requests.Storage().Value()
	for i := range a.Quotas {
		quota := &a.Quotas[i]
		for _, name := range quotaResources(quota, claim) {
			hard, used := quota.Spec.Hard[name], quota.Status.Used[name]
			room := min(max(hard.Value()-used.Value(), 0), largestSize)
			lowest = lowest.Lower(Ceiling{request + room, fmt.Sprintf("ResourceQuota %q", quota.Name)})
		}
	}
	for _, limits := range a.Ranges {
		for _, limit := range limits.Spec.Limits {
			if most, has := limit.Max[corev1.ResourceStorage]; has && limit.Type == corev1.LimitTypePersistentVolumeClaim {
				lowest = lowest.Lower(Ceiling{most.Value(), fmt.Sprintf("LimitRange %q", limits.Name)})
			}
		}
	}
	return lowest
}

// Spend counts a claim's growth to a size against the quotas, for a caller that grows several claims.
func (a Allowance) Spend(claim *corev1.PersistentVolumeClaim, size int64) {
	for i := range a.Quotas {
		quota := &a.Quotas[i]
		for _, name := range quotaResources(quota, claim) {
			used := quota.Status.Used[name]
			used.Add(*Quantity(size - claim.Spec.Resources.Requests.Storage().Value()))
			if quota.Status.Used == nil {
				quota.Status.Used = corev1.ResourceList{}
			}
			quota.Status.Used[name] = used
		}
	}
}

// quotaResources returns the entries of a quota that count a claim's size. A quota with scopes may not count the claim,
// so it is left to the API server.
func quotaResources(quota *corev1.ResourceQuota, claim *corev1.PersistentVolumeClaim) (names []corev1.ResourceName) {
	ofClass := corev1.ResourceName(volume.ClassOf(claim) + ".storageclass.storage.k8s.io/requests.storage")
	for _, name := range []corev1.ResourceName{corev1.ResourceRequestsStorage, ofClass} {
		if _, limits := quota.Spec.Hard[name]; limits && len(quota.Spec.Scopes) == 0 && quota.Spec.ScopeSelector == nil {
			names = append(names, name)
		}
	}
	return names
}
