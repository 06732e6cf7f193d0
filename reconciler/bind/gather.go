package bind

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

// Binder gathers snapshots. Its only memory is which free volume each waiting claim should get.
type Binder struct {
	cluster *cache.Cluster
	mode    config.Mode
	own     string
	matcher *matcher
}

// New returns a binder over a cluster. own is Moorage's namespace.
func New(cluster *cache.Cluster, own string, mode config.Mode, zones volume.ZoneMap) *Binder {
	return &Binder{cluster: cluster, mode: mode, own: own, matcher: newMatcher(cluster, zones, mode)}
}

// Snapshot holds everything that the decision for one key depends on.
type Snapshot struct {
	Mode config.Mode
	Key  cache.Ref
	// Volumes are the PVs whose claimRef has the key's name. For a PV's key, Volumes holds only that free PV.
	Volumes []*corev1.PersistentVolume

	Claim *corev1.PersistentVolumeClaim
	// ClaimConfirmed and NamedConfirmed are true if a live read agrees with Claim and Named, even when they are nil. The
	// read of the claim counts only if it began after all of Volumes had their claimRefs.
	ClaimConfirmed, NamedConfirmed bool
	// Named is the PV in the claim's volumeName. While that PV is free, NamedFor is the claim that has priority for it.
	Named    *corev1.PersistentVolume
	NamedFor *corev1.PersistentVolumeClaim
	// InMove says that a move or an undelete is replacing the claim, or has created it for the time being.
	InMove bool

	Match Match
	// MissingConfirmed says that a live read found none of Match.Missing.
	MissingConfirmed bool

	Class, DefaultClass *storagev1.StorageClass
	Pods                []*corev1.Pod
	// PodWithNode is the pod that was given a node without the scheduler, if that node exists.
	PodWithNode *corev1.Pod
}

// claimRefUIDs returns the UIDs in the claimRefs of s.Volumes.
func (s Snapshot) claimRefUIDs() (uids []types.UID) {
	for _, pv := range s.Volumes {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" {
			uids = append(uids, ref.UID)
		}
	}
	return uids
}

// Gather reads a key's snapshot.
func (b *Binder) Gather(key cache.Ref, pass engine.Pass) Snapshot {
	c, s := b.cluster, Snapshot{Mode: b.mode, Key: key}
	if key.Kind == cache.Volume {
		if pv := bindable(c.Volumes.Get("", key.Name)); pv != nil && pv.Spec.ClaimRef == nil {
			s.Volumes = append(s.Volumes, pv)
		}
		return s
	}

	s.Claim, s.ClaimConfirmed = c.Claims.Confirmed(pass.Live, key.Namespace, key.Name)
	if s.Claim != nil && s.Claim.Spec.VolumeName == "" {
		// Ask the matcher before listing the PVs. A PV that has just left the pool for this claim is then in the list.
		s.Match = b.matcher.matchFor(s.Claim)
		s.MissingConfirmed = !slices.ContainsFunc(s.Match.Missing, func(ref cache.Ref) bool {
			other, confirmed := c.Claims.Confirmed(pass.Live, ref.Namespace, ref.Name)
			return other != nil || !confirmed
		})
		s.Class, s.DefaultClass = c.Classes.Get("", volume.ClassOf(s.Claim)), c.DefaultClass()
		s.PodWithNode, _ = podWithNode(c, s.Claim)
	}
	s.Volumes = slices.DeleteFunc(c.VolumesNaming(key.Namespace, key.Name),
		func(pv *corev1.PersistentVolume) bool { return bindable(pv) == nil })
	// P2: a live read can miss a claim that was created during the read, and the claim's PV may reach the cache first. So
	// the read counts only for the UIDs that were known when it began.
	s.ClaimConfirmed = s.ClaimConfirmed &&
		!slices.ContainsFunc(s.claimRefUIDs(), func(uid types.UID) bool { return !slices.Contains(pass.ReadUIDs, uid) })
	if s.Claim == nil {
		return s
	}
	s.Pods = c.PodsNaming(key.Namespace, key.Name)
	if name := s.Claim.Spec.VolumeName; name != "" {
		s.Named, s.NamedConfirmed = c.Volumes.Confirmed(pass.Live, "", name)
		s.Named = bindable(s.Named)
		if s.Named != nil && s.Named.Spec.ClaimRef == nil {
			s.NamedFor = firstClaimNaming(c, s.Named)
		}
		s.InMove = b.isInMove(s.Claim, s.Named)
	}
	return s
}

// bindable returns nil for the probe PV that detects the stock binder. The probe proves nothing if Moorage writes to
// it.
func bindable(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if pv == nil || pv.Name == volume.ProbeName {
		return nil
	}
	return pv
}

// firstClaimNaming returns the claim that has priority among those whose volumeName is this free PV. That is a claim
// that was bound to the PV before, or else the oldest claim that the PV fits.
func firstClaimNaming(c *cache.Cluster, pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claims := oldestFirst(c.ClaimsNaming(pv.Name))
	if i := slices.IndexFunc(claims, bindCompleted); i >= 0 {
		return claims[i]
	}
	for _, claim := range claims {
		if claim.DeletionTimestamp == nil && volume.NamedMismatch(claim, pv) == "" {
			return claim
		}
	}
	return nil
}

func oldestFirst(claims []*corev1.PersistentVolumeClaim) []*corev1.PersistentVolumeClaim {
	slices.SortStableFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return claims
}

// podWithNode returns an unfinished pod that uses the claim and has a node. If the claim is unbound, the pod must have
// bypassed the scheduler.
func podWithNode(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) (*corev1.Pod, *corev1.Node) {
	for _, pod := range c.PodsNaming(claim.Namespace, claim.Name) {
		if pod.Spec.NodeName == "" || volume.Finished(pod) {
			continue
		}
		if node := c.Nodes.Get("", pod.Spec.NodeName); node != nil &&
			slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return volume.UsesClaim(pod, &v, claim) }) {
			return pod, node
		}
	}
	return nil, nil
}

const (
	// maxSiblings limits the work for one claim. No machine can attach this many disks.
	maxSiblings = 128
	// maxPlannedSiblings is the most siblings for which the matcher chooses a zone where they all find a PV. With more
	// siblings, a claim is only restricted to the zone of a sibling that already has a PV.
	maxPlannedSiblings = 16
)

// siblings returns the names of the other claims of the unfinished pods that use a claim, at most maxSiblings of them.
func siblings(c *cache.Cluster, namespace, claim string) []string {
	var names []string
	budget := 2 * maxSiblings
	for _, pod := range c.PodsNaming(namespace, claim) {
		if volume.Finished(pod) {
			continue
		}
		for i := range min(len(pod.Spec.Volumes), budget) {
			if name := volume.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" && name != claim {
				names = append(names, name)
			}
		}
		budget -= len(pod.Spec.Volumes)
		if budget <= 0 {
			break
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxSiblings)]
}
