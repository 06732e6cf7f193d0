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
func PeakClaimCount(c *cache.Cluster, own, namespace string) (most int) {
	for _, claim := range c.ClaimsDeletedFrom(namespace) {
		if peers := peersOf(claim); peers > most && isActive(c, own, claim) {
			most = peers
		}
	}
	return most
}

func peersOf(holding *corev1.PersistentVolumeClaim) int {
	peers, _ := strconv.Atoi(holding.Annotations[annPeers]) // Zero leaves the limit as it is.
	return peers
}

// Surplus returns the holding claims of one namespace that exceed the limit. A namespace may always keep as many
// claims as it had at one time, which its quota allowed. Deleting a whole namespace therefore loses nothing.
//
// The volumes that were in use for the shortest time are dropped first, and among equals the most recently deleted.
// Otherwise the empty claims that a GitOps tool creates after an accident would push out the claims with the data.
func Surplus(c *cache.Cluster, own, namespace string, limit int) []*corev1.PersistentVolumeClaim {
	// When a large namespace is deleted, the first holding claim usually shows that all may stay, and none is ranked.
	all := c.ClaimsDeletedFrom(namespace)
	allowsAll := func(claim *corev1.PersistentVolumeClaim) bool {
		return peersOf(claim) >= len(all) && isActive(c, own, claim)
	}
	if len(all) <= limit || slices.ContainsFunc(all, allowsAll) {
		return nil
	}
	keeping := ActiveClaims(c, own, namespace)
	ranked := slices.SortedStableFunc(slices.Values(keeping), func(a, b *corev1.PersistentVolumeClaim) int {
		return cmp.Or(cmp.Compare(timeInUse(c, a), timeInUse(c, b)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	return ranked[:max(len(ranked)-max(limit, PeakClaimCount(c, own, namespace)), 0)]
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
