package placement

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

const (
	unlimited = 1 << 20
	// failingNamespaces is the number of namespaces whose attaches must fail before the node is blamed instead of the
	// disks.
	failingNamespaces = 2
	// avoidFailingNodeFor is how long such a node is avoided. Only a new attach can show that the node has recovered.
	avoidFailingNodeFor = 30 * time.Minute
)

// NodeInfo is what placement needs to know about a node. It is immutable, so it can be cached until one of the objects
// that it was built from changes.
type NodeInfo struct {
	name  string
	node  *corev1.Node
	zones []cloud.Zone
	slots []driverSlots
	// down is set for a node that is out of service or unreachable. A pod that tolerates those taints would otherwise take
	// its disk to a dead machine.
	down bool
}

// driverSlots is a node's slots for one of its registered drivers.
type driverSlots struct {
	driver cloud.Driver
	free   int
	taken  map[Key]struct{}
	// failures counts the namespaces whose attaches have failed since the last successful attach. lastTried is when the
	// latest failed attach started.
	failures  int
	lastTried time.Time
}

// slot is the attachment slot that one volume takes on a node.
type slot struct {
	driver cloud.Driver
	key    Key
}

// NewNodeInfo describes a node as it would be without the leaving pods and the disks that only they use. It returns nil
// for a nil node.
func NewNodeInfo(c *cache.Cluster, node *corev1.Node, leaving ...types.UID) *NodeInfo {
	if node == nil {
		return nil
	}
	info := &NodeInfo{
		name: node.Name, node: node, zones: zonesOfNode(node), down: outOfService(node) || unreachable(node),
	}
	csiNode := c.CSINodes.Get("", node.Name)
	if csiNode == nil {
		return info
	}
	attachments := c.AttachmentsOn(node.Name)
	taken := takenSlots(c, node.Name, attachments, leaving)
	for _, listed := range csiNode.Spec.Drivers {
		r := driverSlots{driver: intern(cloud.Driver(listed.Name)), taken: map[Key]struct{}{}}
		entry := volume.Registration(node, csiNode, r.driver)
		if entry == nil {
			continue
		}
		for _, t := range taken {
			if t.driver == r.driver {
				r.taken[t.key] = struct{}{}
			}
		}
		r.free = slotLimit(node, entry) - len(r.taken)
		r.countFailures(c, attachments)
		info.slots = append(info.slots, r)
	}
	return info
}

func outOfService(node *corev1.Node) bool {
	return volume.OutOfService(node) || volume.FailingOver(node)
}

func unreachable(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

// slotLimit returns the lower of two limits: the one that the CSI node plugin estimated at startup, and the one that
// the cloud reports now.
func slotLimit(node *corev1.Node, entry *storagev1.CSINodeDriver) int {
	most := unlimited
	if entry.Allocatable != nil && entry.Allocatable.Count != nil {
		most = int(*entry.Allocatable.Count)
	}
	if slots, known := volume.Slots(node, cloud.Driver(entry.Name)); known {
		most = min(most, slots)
	}
	return most
}

// takenSlots lists the slots of the disks that are attached to a node, about to be attached, or not yet detached. The
// list may have duplicates.
func takenSlots(c *cache.Cluster, node string, attachments []*storagev1.VolumeAttachment, leaving []types.UID) []slot {
	var taken, freed []slot
	for _, pod := range c.PodsOn(node) {
		switch {
		case slices.Contains(leaving, pod.UID):
			freed = append(freed, slotsOf(c, pod)...)
		case !volume.Finished(pod):
			taken = append(taken, slotsOf(c, pod)...)
		}
	}
	for _, claim := range c.ClaimsSelecting(node) {
		waiting := func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" && !volume.Finished(pod) }
		if slices.ContainsFunc(c.PodsNaming(claim.Namespace, claim.Name), waiting) {
			taken = append(taken, slot{claimAttacher(c, claim), Key{proxy: cache.RefOf(claim)}})
		}
	}
	for _, va := range attachments {
		s := slot{cloud.Driver(va.Spec.Attacher), Key{disk: c.DiskOf(va).Canonical()}}
		if s.key.disk.IsZero() {
			s.key.proxy = cache.RefOf(va)
		}
		if !slices.Contains(freed, s) {
			taken = append(taken, s)
		}
	}
	return taken
}

func slotsOf(c *cache.Cluster, pod *corev1.Pod) []slot {
	var slots []slot
	for _, use := range c.Uses(pod) {
		driver := attacher(c, use.Disk.Driver)
		if use.Volume == nil && use.Claim != nil {
			driver = claimAttacher(c, use.Claim)
		}
		if driver != "" {
			slots = append(slots, slot{driver, keyOf(use)})
		}
	}
	return slots
}

func claimAttacher(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) cloud.Driver {
	return classAttacher(c, c.Classes.Get("", volume.ClassOf(claim)))
}

func (r *driverSlots) countFailures(c *cache.Cluster, attachments []*storagev1.VolumeAttachment) {
	var lastWorked time.Time
	tenants := map[string]bool{}
	for _, va := range attachments {
		if va.Spec.Attacher == string(r.driver) && va.Status.Attached && va.CreationTimestamp.After(lastWorked) {
			lastWorked = va.CreationTimestamp.Time
		}
	}
	for _, va := range attachments {
		began := va.CreationTimestamp.Time
		if va.Spec.Attacher == string(r.driver) && failedForNode(va) && began.After(lastWorked) {
			tenants[tenantOf(c, va)] = true
			if began.After(r.lastTried) {
				r.lastTried = began
			}
		}
	}
	r.failures = len(tenants)
}

// tenantOf returns the namespace of a VolumeAttachment's claim. Failures are counted by namespace, because all disks of
// one tenant may fail for a cause that is unrelated to the node.
func tenantOf(c *cache.Cluster, va *storagev1.VolumeAttachment) string {
	if pv := c.Volumes.Get("", *va.Spec.Source.PersistentVolumeName); pv != nil && pv.Spec.ClaimRef != nil {
		return pv.Spec.ClaimRef.Namespace
	}
	return va.Name
}

// failedForNode reports whether an attach failed for a cause that may be the node's. It ignores faults of the disk, and
// inline disks: anybody can name any disk inline, and must not be able to block a node that way.
func failedForNode(va *storagev1.VolumeAttachment) bool {
	return va.Status.AttachError != nil && !va.Status.Attached && va.DeletionTimestamp == nil &&
		va.Spec.Source.PersistentVolumeName != nil && !volume.BlamesDisk(va.Status.AttachError)
}

func (r *driverSlots) failing(now time.Time) bool {
	return r.failures >= failingNamespaces && now.Sub(r.lastTried) < avoidFailingNodeFor
}

func (info *NodeInfo) driverSlots(driver cloud.Driver) *driverSlots {
	for i := range info.slots {
		if info.slots[i].driver == driver {
			return &info.slots[i]
		}
	}
	return nil
}
