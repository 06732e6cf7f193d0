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
	matcher *matcher
}

// New returns a binder over a cluster.
func New(cluster *cache.Cluster, mode config.Mode, zones volume.ZoneMap) *Binder {
	return &Binder{cluster: cluster, mode: mode, matcher: newMatcher(cluster, zones, mode)}
}

// Snapshot is all that one key is decided on.
type Snapshot struct {
	Mode config.Mode
	Key  cache.Ref
	// Volumes are those whose claimRef has the key's name, or the key's own free volume.
	Volumes []*corev1.PersistentVolume

	Claim *corev1.PersistentVolumeClaim
	// ClaimConfirmed and NamedConfirmed say that a live read agrees, on an absence too. That of the claim began after
	// all of Volumes had their claimRefs.
	ClaimConfirmed, NamedConfirmed bool
	// Named is the volume in the claim's volumeName, and NamedFor the claim with the first right to it while it is free.
	Named    *corev1.PersistentVolume
	NamedFor *corev1.PersistentVolumeClaim

	Match Match
	// MissingConfirmed says that a live read found none of Match.Missing.
	MissingConfirmed bool

	Class, DefaultClass *storagev1.StorageClass
	Pods                []*corev1.Pod
	// PodWithNode is the pod that was given a node without the scheduler, if that node exists.
	PodWithNode *corev1.Pod
}

// claimants are the UIDs in the volumes' claimRefs.
func (s Snapshot) claimants() (uids []types.UID) {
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
		// The offer comes before the volumes: one that has left the pool for this claim is then among them.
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
	// P2: a claim that was made during the read is not in the answer, and its volume may reach the cache first.
	s.ClaimConfirmed = s.ClaimConfirmed &&
		!slices.ContainsFunc(s.claimants(), func(uid types.UID) bool { return !slices.Contains(pass.ReadUIDs, uid) })
	if s.Claim == nil {
		return s
	}
	s.Pods = c.PodsNaming(key.Namespace, key.Name)
	if name := s.Claim.Spec.VolumeName; name != "" {
		s.Named, s.NamedConfirmed = c.Volumes.Confirmed(pass.Live, "", name)
		s.Named = bindable(s.Named)
		if s.Named != nil && s.Named.Spec.ClaimRef == nil {
			s.NamedFor = firstToName(c, s.Named)
		}
	}
	return s
}

// bindable hides the probe for stock's binder, which proves nothing once Moorage has touched it.
func bindable(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if pv == nil || pv.Name == volume.ProbeName {
		return nil
	}
	return pv
}

// firstToName returns the claim with the first right to a free volume by its volumeName: one that had it before, else
// the oldest that it fits.
func firstToName(c *cache.Cluster, pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claims := oldestFirst(c.ClaimsNaming(pv.Name))
	if i := slices.IndexFunc(claims, completed); i >= 0 {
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

// podWithNode returns an unfinished pod that uses a claim and has a node. While the claim is unbound, the scheduler
// cannot have put it there.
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
	// mostSiblings bounds the work for one claim. No machine attaches as many disks.
	mostSiblings = 128
	// mostPlannedSiblings is up to how many a claim's zone is chosen so that they too find volumes. With more, it is only
	// kept to the zone of one that has its volume.
	mostPlannedSiblings = 16
)

// siblings returns the names of the other claims of the unfinished pods that name a claim, or the first of them.
func siblings(c *cache.Cluster, namespace, claim string) []string {
	var names []string
	room := 2 * mostSiblings
	for _, pod := range c.PodsNaming(namespace, claim) {
		if volume.Finished(pod) {
			continue
		}
		for i := range min(len(pod.Spec.Volumes), room) {
			if name := volume.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" && name != claim {
				names = append(names, name)
			}
		}
		room -= len(pod.Spec.Volumes)
		if room <= 0 {
			break
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), mostSiblings)]
}
