package holding

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
)

// PeakClaimCount returns the largest number of claims that a namespace had at once, as its holding claims record it.
func PeakClaimCount(keeping []*corev1.PersistentVolumeClaim) (most int) {
	for _, claim := range keeping {
		peers, _ := strconv.Atoi(claim.Annotations[annPeers]) // Zero leaves the limit as it is.
		most = max(most, peers)
	}
	return most
}

// Surplus returns the holding claims of one namespace, as returned by ActiveClaims, that exceed the limit. A namespace
// may always keep as many claims as it had at one time, which its quota allowed. Deleting a whole namespace therefore
// loses nothing.
//
// The volumes that were in use for the shortest time are dropped first, and among equals the most recently deleted.
// Otherwise the empty claims that a GitOps tool creates after an accident would push out the claims with the data.
func Surplus(c *cache.Cluster, keeping []*corev1.PersistentVolumeClaim, limit int) []*corev1.PersistentVolumeClaim {
	ranked := slices.SortedStableFunc(slices.Values(keeping), func(a, b *corev1.PersistentVolumeClaim) int {
		return cmp.Or(cmp.Compare(timeInUse(c, a), timeInUse(c, b)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	return ranked[:max(len(ranked)-max(limit, PeakClaimCount(keeping)), 0)]
}

// timeInUse measures how long the PV was in use, and not the claim, because undelete and move give old data a new
// claim.
func timeInUse(c *cache.Cluster, holding *corev1.PersistentVolumeClaim) time.Duration {
	pv := c.Volumes.Get("", holding.Spec.VolumeName)
	if pv == nil {
		return 0
	}
	since := pv.CreationTimestamp
	// A static PV may have been Available for a long time, so count from when it became Bound. It stays Bound when it
	// passes to its holding claim.
	if bound := pv.Status.LastPhaseTransitionTime; bound != nil &&
		!metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) {
		since = *bound
	}
	return holding.CreationTimestamp.Sub(since.Time)
}
