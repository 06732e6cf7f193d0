package provision

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

// topology holds everything that affects the zone of a claim's disk.
type topology struct {
	// selected is the node that the scheduler chose, if any, and node is that Node unless it is gone.
	selected   string
	node       *corev1.Node
	nodeIsRead bool
	nodes      []*corev1.Node
	// pods are the unfinished pods that use the claim.
	pods []*corev1.Pod
	// disabled is true if the driver's node plugins publish no topology, so that any node can use any disk.
	disabled bool

	// ruledOut is true if the pods' other volumes cannot be used on the selected node. awaited names a sibling claim that
	// must get its disk first, because that disk's zone may differ from the node's.
	ruledOut bool
	awaited  string

	// The remaining fields are gathered only if Moorage chooses the zone.

	// plugins holds the driver's CSINode entry for each node on which its node plugin runs.
	plugins map[string]*storagev1.CSINodeDriver
	// peers are the other claims of the claim's pods, followed by the claims of the same StatefulSet replica.
	peers []peer
	// seed is the name that is hashed to pick a zone. It is the same for all claims of one pod.
	seed string
}

// peer is another claim whose disk should be in the same zone as this claim's disk.
type peer struct {
	// zones are the node zones that can use the peer's existing or planned disk. It is nil while any zone will do.
	zones []cloud.Zone
	// class is set while the peer's disk is not planned yet.
	class *storagev1.StorageClass
}

func (t topology) nodeRef() cache.Ref { return cache.Ref{Kind: cache.Node, Name: t.selected} }

// mayReschedule is false for the claim of a pod that already has its node, since no scheduler would choose again.
func (t topology) mayReschedule() bool {
	return t.selected != "" &&
		!slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == t.selected })
}

func gatherTopology(c *cache.Cluster, s snapshot, live cache.Live) topology {
	t := topology{nodes: c.Nodes.List(), disabled: s.traits.OwnZones && c.WithoutTopology(s.traits.Driver)}
	if s.claim == nil {
		return t
	}
	t.pods = slices.DeleteFunc(c.PodsNaming(s.key.Namespace, s.key.Name), volume.Finished)
	planning := s.needsDisk() && (s.intent == nil || s.intent.WantedDisk() == nil)
	t.selected = s.claim.Annotations[storagehelpers.AnnSelectedNode]
	if t.selected != "" {
		t.node, t.nodeIsRead = c.Nodes.Confirmed(live, "", t.selected)
		if planning && t.node != nil && volume.Delayed(s.class) {
			t.ruledOut, t.awaited = s.checkSiblings(c, t)
		}
		return t
	}
	if !planning {
		return t
	}

	t.plugins = map[string]*storagev1.CSINodeDriver{}
	for _, node := range t.nodes {
		t.plugins[node.Name] = volume.Registration(node, c.CSINodes.Get("", node.Name), s.traits.Driver)
	}
	names := []string{s.key.Name}
	for _, pod := range t.pods {
		names = append(names, volume.ClaimNames(pod)...)
	}
	t.seed = seedOf(names)
	names = append(names, replicaClaims(c, s.claim)...)
	seen := map[string]bool{s.key.Name: true}
	for _, name := range names {
		if claim := c.Claims.Get(s.key.Namespace, name); claim != nil && !seen[name] {
			seen[name] = true
			t.peers = append(t.peers, s.peerOf(c, claim))
		}
	}
	return t
}

// checkSiblings reports whether other volumes keep the claim's pods off the selected node, or which sibling claim must
// get its disk first. One pod that can run on the node is enough.
func (s snapshot) checkSiblings(c *cache.Cluster, t topology) (ruledOut bool, awaited string) {
	for _, pod := range t.pods {
		if placement.Prepare(c, pod, placement.Options{ZoneMap: s.ZoneMap}).ZonesExclude(t.node) {
			ruledOut = true
			continue
		}
		uses := c.Uses(pod)
		i := slices.IndexFunc(uses, func(use cache.Use) bool { return use.Volume == nil && s.hasOwnZone(c, use.Claim) })
		// A claim that is being cloned does not wait, because it must be provisioned before its clone.
		clonesThisClaim := func(other *corev1.PersistentVolumeClaim) bool { return volume.ClonedClaim(other) == s.key.Name }
		if i < 0 || slices.ContainsFunc(c.ClaimsWithSource(s.key.Namespace, s.key.Name), clonesThisClaim) {
			return false, ""
		}
		awaited = uses[i].ClaimName
	}
	ruledOut = ruledOut && awaited == ""
	if s.hasOwnZone(c, s.claim) {
		return ruledOut, ""
	}
	return ruledOut, awaited
}

// hasOwnZone reports whether a claim's new disk may be created outside the zone of its selected node.
func (set setup) hasOwnZone(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil {
		return false
	}
	sc := c.Classes.Get("", volume.ClassOf(claim))
	if sc == nil || volume.DriverOf(sc.Provisioner) != set.traits.Driver {
		return false
	}
	parsed, _ := set.Classes().Parse(sc)
	kind := sourceOf(claim).kind
	return kind == fromClaim || kind == fromSnapshot && set.traits.CopiesMayKeepZone || parsed.Availability != ""
}

func (set setup) peerOf(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) peer {
	names := []string{claim.Spec.VolumeName, set.Provision.VolumeName(claim.UID)}
	if original := c.Claims.Get(claim.Namespace, volume.ClonedClaim(claim)); original != nil {
		names = append(names, original.Spec.VolumeName)
	}
	for _, name := range names {
		if pv := c.Volumes.Get("", name); pv != nil {
			return peer{zones: set.ZoneMap.Zones(pv)}
		}
	}
	if stored := c.ConfigMaps.Get(set.Namespace, intent.Name(claim.UID)); stored != nil {
		in, _ := set.trustedIntent(stored)
		if in != nil && in.Plan.Disk.Zone != "" && (in.LastFailure == nil || in.LastFailure.Kind != cloud.ZoneUnavailable) {
			return peer{zones: set.ZoneMap.Reach(set.traits.Driver, in.Plan.Disk.Zone)}
		}
	}
	return peer{class: c.Classes.Get("", volume.ClassOf(claim))}
}

// seedOf picks the same name for every claim of a pod. It prefers a StatefulSet replica's own claim to a shared claim.
func seedOf(claims []string) string {
	numbered := slices.DeleteFunc(slices.Clone(claims), func(name string) bool {
		return !volume.ReplicaSuffix.MatchString(name)
	})
	if len(numbered) > 0 {
		return slices.Min(numbered)
	}
	return slices.Min(claims)
}

// looksLikeReplicas reports whether a StatefulSet may have created a claim. It labels each claim with its selector.
func looksLikeReplicas(claim *corev1.PersistentVolumeClaim) bool {
	return volume.ReplicaSuffix.MatchString(claim.Name) && len(claim.Labels) > 0
}

// replicaClaims finds the claims of a StatefulSet replica before its pod exists.
func replicaClaims(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) []string {
	if !looksLikeReplicas(claim) {
		return nil
	}
	suffix := volume.ReplicaSuffix.FindString(claim.Name)
	var names []string
	for _, other := range c.ClaimsIn(claim.Namespace) {
		if maps.Equal(other.Labels, claim.Labels) && volume.ReplicaSuffix.FindString(other.Name) == suffix {
			names = append(names, other.Name)
		}
	}
	return names
}
