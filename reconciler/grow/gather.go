package grow

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

type snapshot struct {
	// claim and pv are nil unless they are bound to each other. class is nil if it does not exist.
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	class *storagev1.StorageClass
	// isLive says that the claim has just been read or written.
	isLive bool

	reading
	stored usage.Record
	// hasListened says that this leader has had the time to hear from every kubelet.
	hasListened bool

	rules     cloud.ResizeRules
	readTerms readTerms
	terms     engine.Result[terms]
}

func gather(
	c *cache.Cluster, r *readings, began time.Time, key types.NamespacedName, pass engine.Pass, now time.Time,
) snapshot {
	claim, isLive := c.Claims.Confirmed(pass.Live, key.Namespace, key.Name)
	if claim == nil || claim.Status.Phase != corev1.ClaimBound {
		return snapshot{}
	}
	pv := c.Volumes.Get("", claim.Spec.VolumeName)
	if !volume.Paired(claim, pv) {
		return snapshot{}
	}
	request := readTerms{key, growth.IsOfReplica(claim, c.PodsNaming(key.Namespace, key.Name))}
	return snapshot{
		claim: claim, pv: pv, class: c.Classes.Get("", volume.ClassOf(claim)), isLive: isLive,
		reading: r.get(key, claim.UID, now), stored: usage.Of(pv), hasListened: now.Sub(began) >= staleAfter,
		rules: providers.ResizeRulesOf(volume.DiskOf(pv).Driver), readTerms: request,
		terms: engine.Last(pass.Record, request),
	}
}

// size takes the claim's word too, because the cache may show a finished resize on the claim before the PV.
func (s snapshot) size() int64 {
	return max(s.pv.Spec.Capacity.Storage().Value(), s.claim.Status.Capacity.Storage().Value())
}

// terms are the facts for a raise that the cache does not hold.
type terms struct {
	// version is the claim's resourceVersion. The raise is guarded by the same version.
	version string
	owner   growth.Owner
	ceiling growth.Ceiling
}

type readTerms struct {
	claim     types.NamespacedName
	ofReplica bool
}

func (r readTerms) String() string {
	return "read the field managers and the quota of claim " + r.claim.String()
}

func (r readTerms) Send(ctx context.Context, c engine.Clients) (terms, error) {
	allowance, err := growth.ReadAllowance(ctx, c.API, r.claim.Namespace)
	if err != nil {
		return terms{}, err
	}
	claim := &corev1.PersistentVolumeClaim{}
	if err := c.API.Get(ctx, r.claim, claim); err != nil {
		return terms{}, err
	}
	return terms{claim.ResourceVersion, growth.OwnerOf(claim, r.ofReplica), allowance.CeilingFor(claim)}, nil
}
