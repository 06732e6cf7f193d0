package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// The extender runs after the scheduler's own volume filters, so Plan.Check leaves much to them. This file adds what
// those filters check.

// podVolumes is what a pod's volumes require, whichever node it is asked about.
type podVolumes struct {
	plan *Plan
	// anywhere is the finding that holds on every node.
	anywhere finding
	// existing has the uses whose volume exists. waiting has the claims that bind once the pod has a node.
	existing []cache.Use
	waiting  []waitingClaim
	// rivals are the other pods that use one of the pod's ReadWriteOncePod claims.
	rivals []rival
}

type rival struct {
	other *resident
	claim string
}

func (q *question) readVolumes() podVolumes {
	v := podVolumes{plan: Prepare(q.scene.storage, q.pod, q.scene.options)}
	for _, use := range v.plan.uses {
		f := q.checkClaim(use)
		v.anywhere = worst(v.anywhere, f)
		isSame := func(w waitingClaim) bool { return w.claim == use.Claim }
		if use.Volume != nil {
			v.existing = append(v.existing, use)
		} else if f == met && use.Claim != nil && !slices.ContainsFunc(v.waiting, isSame) {
			v.waiting = append(v.waiting, q.readWaitingClaim(use.Claim))
		}
		if use.Claim == nil || !slices.Contains(use.Claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			continue
		}
		for _, pod := range q.scene.storage.PodsNaming(q.pod.Namespace, use.ClaimName) {
			if !samePod(pod, q.pod) && pod.Spec.NodeName != "" && !volume.Ended(pod) {
				v.rivals = append(v.rivals, rival{q.scene.pods[nameOf(pod)], use.ClaimName})
			}
		}
	}
	slices.SortStableFunc(v.waiting, smallestFirst)
	if v.plan.refuseAll != nil {
		v.anywhere = worst(v.anywhere, refusef("%s", v.plan.refuseAll.Message))
	}
	return v
}

// checkClaim checks that a claim is bound, or waits for its pod's node.
func (q *question) checkClaim(use cache.Use) finding {
	switch claim := use.Claim; {
	case use.ClaimName == "":
		return met
	case claim == nil && use.Source.Ephemeral != nil:
		return doubtf("the claim of ephemeral volume %q has not been created for this pod yet", use.Source.Name)
	case claim == nil:
		return refusef("claim %q does not exist", use.ClaimName)
	case claim.DeletionTimestamp != nil:
		return refusef("claim %q is being deleted", claim.Name)
	case use.Mountable():
		return met
	case claim.Status.Phase == corev1.ClaimLost || claim.Status.Phase == corev1.ClaimBound:
		return refusef("claim %q has lost its volume %q", claim.Name, claim.Spec.VolumeName)
	case claim.Spec.VolumeName != "" || !volume.Delayed(q.scene.storage.Classes.Get("", volume.ClassOf(claim))):
		return doubtf("claim %q is not bound yet", claim.Name)
	default:
		return met
	}
}

func (q *question) checkVolumes(node *corev1.Node) finding {
	v := &q.volumes
	if v.anywhere.answer == No {
		return v.anywhere
	}
	result := v.anywhere
	switch why := q.checkPlan(node, nil); {
	case why == nil || why.Code == reason.NoFreeSlot: // That is the next rule's.
	case why.Code == reason.AttachesFailing:
		result = worst(result, doubtf("%s", aboutNode(why, node)))
	default:
		return refusef("%s", aboutNode(why, node))
	}
	for _, r := range v.rivals {
		result = worst(result, q.blockedBy(r.other, node, "claim %q is ReadWriteOncePod, and pod %q uses it",
			r.claim, nameOf(r.other)))
	}
	return worst(result, q.checkTopology(node), q.checkWaitingClaims(node), q.checkInlineDisks(node))
}

// checkPlan runs the extender's rules on a node, without the pod itself and without the given pods.
func (q *question) checkPlan(node *corev1.Node, leaving []types.UID) *reason.Reason {
	if !q.volumes.plan.Restricts() {
		return nil
	}
	if q.self != nil {
		leaving = append(leaving, uidOrName(q.self))
	}
	return q.volumes.plan.Check(NewNodeInfo(q.scene.storage, node, leaving...))
}

// aboutNode rewords a refusal of the extender, which is about many nodes, for one node.
func aboutNode(why *reason.Reason, node *corev1.Node) string {
	for plural, singular := range map[string]string{"are": "is", "have": "has", "keep": "keeps"} {
		if rest, found := strings.CutPrefix(why.Message, "node(s) "+plural+" "); found {
			return fmt.Sprintf("node %q %s %s", node.Name, singular, rest)
		}
	}
	return why.Message
}

// checkTopology compares a node with each PV's node affinity and labels, key by key. Plan.Check treats all zone labels
// as equal, and the scheduler does not.
func (q *question) checkTopology(node *corev1.Node) finding {
	for _, use := range q.volumes.existing {
		zone, zones := q.scene.diskZones[use.Disk.Canonical()], zonesOfNode(node)
		if zone != "" && len(zones) > 0 && !slices.Contains(zones, zone) {
			return refusef("node %q is not in %s, where %s can be used", node.Name, zone, describeVolume(use))
		}
	}
	return q.checkDeclaredTopology(node)
}

// checkDeclaredTopology is the part of checkTopology that the scheduler checks too.
func (q *question) checkDeclaredTopology(node *corev1.Node) finding {
	for _, use := range q.volumes.existing {
		if use.ClaimName == "" {
			continue
		}
		if storagehelpers.CheckNodeAffinity(q.asSeenFrom(node, use.Volume), node.Labels) != nil {
			return refusef("node %q does not match the node affinity of volume %q, which claim %q is bound to",
				node.Name, use.Volume.Name, use.ClaimName)
		}
		if key := unmatchedLabel(use.Volume, node); key != "" {
			return refusef("node %q does not match the label %s=%s of volume %q, which claim %q is bound to",
				node.Name, key, use.Volume.Labels[key], use.Volume.Name, use.ClaimName)
		}
	}
	return met
}

// asSeenFrom translates an in-tree PV to CSI if the node's kubelet says that it does so too.
func (q *question) asSeenFrom(node *corev1.Node, pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	csiNode := q.scene.storage.CSINodes.Get("", node.Name)
	if csiNode == nil || pv.Spec.CSI != nil {
		return pv
	}
	translated, err := volume.AsCSI(pv)
	if err != nil || translated.Spec.CSI == nil {
		return pv
	}
	for plugin := range strings.SplitSeq(csiNode.Annotations[corev1.MigratedPluginsAnnotationKey], ",") {
		if string(volume.MigratedTo(plugin)) == translated.Spec.CSI.Driver {
			return translated
		}
	}
	return pv
}

// topologyLabels are the labels that the scheduler compares between a PV and a node. If a node lacks the key, the
// fallback is compared.
var topologyLabels = []struct{ key, fallback string }{
	{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone},
	{corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyRegion},
	{corev1.LabelTopologyZone, corev1.LabelTopologyZone},
	{corev1.LabelTopologyRegion, corev1.LabelTopologyRegion},
}

// unmatchedLabel returns a zone or region label of a PV that excludes a node, or "". A node that has none of those
// labels is never excluded.
func unmatchedLabel(pv *corev1.PersistentVolume, node *corev1.Node) string {
	unmatched, nodeHasTopology := "", false
	for _, label := range topologyLabels {
		value, found := node.Labels[label.key]
		nodeHasTopology = nodeHasTopology || found
		if !found {
			value = node.Labels[label.fallback]
		}
		// The scheduler ignores a label that is absent or has an empty entry.
		if allowed := strings.Split(pv.Labels[label.key], "__"); !slices.Contains(allowed, "") &&
			!slices.Contains(allowed, value) {
			unmatched = label.key
		}
	}
	if !nodeHasTopology {
		return ""
	}
	return unmatched
}

// checkInlineDisks refuses a node on which another pod names one of the pod's inline disks.
func (q *question) checkInlineDisks(node *corev1.Node) finding {
	result := met
	for _, mine := range q.pod.Spec.Volumes {
		if mine.AWSElasticBlockStore == nil && mine.GCEPersistentDisk == nil && mine.ISCSI == nil && mine.RBD == nil {
			continue
		}
		conflicts := func(theirs corev1.Volume) bool { return inlineConflict(&mine, &theirs) }
		for other := range q.podsOn(node) {
			if slices.ContainsFunc(other.Spec.Volumes, conflicts) {
				result = worst(result, q.blockedBy(other, node, "node %q has pod %q, which uses the disk of volume %q",
					node.Name, nameOf(other), mine.Name))
			}
		}
	}
	return result
}

const defaultRBDPool = "rbd"

func inlineConflict(a, b *corev1.Volume) bool {
	if x, y := a.AWSElasticBlockStore, b.AWSElasticBlockStore; x != nil && y != nil {
		return x.VolumeID == y.VolumeID
	}
	if x, y := a.GCEPersistentDisk, b.GCEPersistentDisk; x != nil && y != nil {
		return x.PDName == y.PDName && (!x.ReadOnly || !y.ReadOnly)
	}
	if x, y := a.ISCSI, b.ISCSI; x != nil && y != nil {
		return x.IQN == y.IQN && (!x.ReadOnly || !y.ReadOnly)
	}
	x, y := a.RBD, b.RBD
	return x != nil && y != nil && cmp.Or(x.RBDPool, defaultRBDPool) == cmp.Or(y.RBDPool, defaultRBDPool) &&
		x.RBDImage == y.RBDImage && (!x.ReadOnly || !y.ReadOnly) &&
		slices.ContainsFunc(x.CephMonitors, func(monitor string) bool { return slices.Contains(y.CephMonitors, monitor) })
}

// isOutOfReach reports whether a refused node is outside the topology of the pod's existing volumes.
func (q *question) isOutOfReach(refusal Verdict) bool {
	node := q.scene.storage.Nodes.Get("", refusal.Node)
	return q.volumes.plan.ZonesExclude(node) || q.checkTopology(node) != met
}

func (q *question) describeNoNodeInReach() string {
	plan := q.volumes.plan
	i := slices.IndexFunc(q.scene.nodes, func(node *corev1.Node) bool { return !plan.ZonesExclude(node) })
	if i < 0 {
		return fmt.Sprintf("no node is in %s, where the pod's volumes can be used", formatZones(plan.Zones()))
	}
	return "no node can use the pod's volumes. For example, " + q.checkTopology(q.scene.nodes[i]).why
}
