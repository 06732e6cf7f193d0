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

// topology is what bears on the zone of a claim's disk.
type topology struct {
	// selected is the node that the scheduler chose, if any, and node is that Node unless it is gone.
	selected   string
	node       *corev1.Node
	nodeIsRead bool
	nodes      []*corev1.Node
	// pods are the unfinished ones that name the claim.
	pods []*corev1.Pod
	// off says that the driver's node plugins publish no topology, so that any node reaches any disk.
	off bool

	// The pods' other volumes may rule the selected node out, or have yet to get a zone that will not follow the node.
	ruledOut bool
	awaited  string

	// The rest is gathered only where Moorage chooses the zone.

	// served has the driver's entry for each node on which its plugin runs.
	served map[string]*storagev1.CSINodeDriver
	// peers are the other claims of those pods, and then those of the same StatefulSet replica.
	peers []peer
	// seed is the name by which the claims of one pod are spread.
	seed string
}

// peer is a claim whose disk should share a zone with this one.
type peer struct {
	// zones are the node zones of its disk, made or planned. They are nil while any would do.
	zones []cloud.Zone
	// class is set while its disk is not planned.
	class *storagev1.StorageClass
}

func (t topology) nodeRef() cache.Ref { return cache.Ref{Kind: cache.Node, Name: t.selected} }

// mayReschedule is false for the claim of a pod that already has its node, since no scheduler would choose again.
func (t topology) mayReschedule() bool {
	return t.selected != "" &&
		!slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == t.selected })
}

func gatherTopology(c *cache.Cluster, s snapshot, live cache.Live) topology {
	t := topology{nodes: c.Nodes.List(), off: s.traits.OwnZones && c.WithoutTopology(s.traits.Driver)}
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

	t.served = map[string]*storagev1.CSINodeDriver{}
	for _, node := range t.nodes {
		t.served[node.Name] = volume.Registration(node, c.CSINodes.Get("", node.Name), s.traits.Driver)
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

// checkSiblings finds what keeps the claim's pods from the selected node. One pod that can run there is enough.
func (s snapshot) checkSiblings(c *cache.Cluster, t topology) (ruledOut bool, awaited string) {
	for _, pod := range t.pods {
		if placement.Prepare(c, pod, placement.Options{ZoneMap: s.ZoneMap}).ZonesExclude(t.node) {
			ruledOut = true
			continue
		}
		uses := c.Uses(pod)
		i := slices.IndexFunc(uses, func(use cache.Use) bool { return use.Volume == nil && s.hasOwnZone(c, use.Claim) })
		// A claim that is being cloned must come before its clone.
		if i < 0 || slices.ContainsFunc(c.ClaimsIn(s.key.Namespace),
			func(other *corev1.PersistentVolumeClaim) bool { return volume.ClonedClaim(other) == s.key.Name }) {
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

// hasOwnZone reports whether a claim's new disk may go to another zone than its selected node's.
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
		in, _ := set.trusted(stored)
		if in != nil && in.Plan.Disk.Zone != "" && (in.LastFailure == nil || in.LastFailure.Kind != cloud.ZoneUnavailable) {
			return peer{zones: set.ZoneMap.Reach(set.traits.Driver, in.Plan.Disk.Zone)}
		}
	}
	return peer{class: c.Classes.Get("", volume.ClassOf(claim))}
}

// seedOf picks the same name whichever of a pod's claims asks. A replica's own claim comes before a shared one.
func seedOf(claims []string) string {
	if numbered := slices.DeleteFunc(slices.Clone(claims),
		func(name string) bool { return !volume.ReplicaSuffix.MatchString(name) }); len(numbered) > 0 {
		return slices.Min(numbered)
	}
	return slices.Min(claims)
}

// replicaClaims finds a replica's claims before its pod exists. A StatefulSet labels each with its selector.
func replicaClaims(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) []string {
	suffix := volume.ReplicaSuffix.FindString(claim.Name)
	if suffix == "" || len(claim.Labels) == 0 {
		return nil
	}
	var names []string
	for _, other := range c.ClaimsIn(claim.Namespace) {
		if maps.Equal(other.Labels, claim.Labels) && volume.ReplicaSuffix.FindString(other.Name) == suffix {
			names = append(names, other.Name)
		}
	}
	return names
}
