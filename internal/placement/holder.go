package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Hold says that another live pod is using one of this pod's single-node disks.
type Hold struct {
	// Node is the only node on which the disk can be used while that pod lives.
	Node string
	// Why names the claim, the pod and its node.
	Why reason.Reason
}

// Holds returns this pod's single-node disks that other pods hold, whichever node this pod is meant to run on.
func (p *Plan) Holds() []Hold {
	var holds []Hold
	for _, n := range p.needs {
		if n.holder != nil {
			holds = append(holds, Hold{Node: n.holder.Spec.NodeName, Why: n.heldReason})
		}
	}
	return holds
}

// Unheld returns the keys of the pod's single-node disks that no other pod holds. Those disks will go to this pod's
// node. The result also has the key of each disk's claim, which was the only key while the claim was unbound.
func (p *Plan) Unheld() []Key {
	var keys []Key
	for _, n := range p.needs {
		if !n.exclusive || n.holder != nil {
			continue
		}
		keys = append(keys, n.key)
		if n.use.ClaimName != "" && n.key != claimKey(n.use) {
			keys = append(keys, claimKey(n.use))
		}
	}
	return keys
}

// SharedClaim returns a single-node claim of the pod that no pod holds and that another unscheduled pod also names. If
// there are several, it returns the first by name. If there is none, it returns "".
func (p *Plan) SharedClaim() (first string) {
	other := func(pod *corev1.Pod) bool { return !samePod(pod, p.pod) && pod.Spec.NodeName == "" }
	for _, n := range p.needs {
		name := n.use.ClaimName
		if n.exclusive && n.holder == nil && name != "" && (first == "" || name < first) &&
			slices.ContainsFunc(p.cluster.PodsNaming(p.pod.Namespace, name), other) {
			first = name
		}
	}
	return first
}

// Behind makes Check refuse every node, because another pod that uses one of the Unheld disks is about to be bound to a
// node.
func (p *Plan) Behind(other *corev1.Pod) {
	p.refuseAll = new(reason.SharerFirst.Withf(
		"node(s) cannot be chosen until %s, which shares a single-node disk, has its node", p.describePod(other)))
}

func (p *Plan) findHolder(n *need) {
	var sharers []*corev1.Pod
	if n.key.disk.IsZero() {
		sharers = p.cluster.PodsNaming(p.pod.Namespace, n.use.ClaimName)
	} else {
		for _, use := range p.cluster.UsesOf(n.key.disk) {
			sharers = append(sharers, use.Pod)
		}
	}
	for _, other := range p.options.Reserved {
		if p.usesVolume(n, other) {
			sharers = append(sharers, other)
		}
	}
	sharers = slices.DeleteFunc(sharers, func(other *corev1.Pod) bool { return samePod(other, p.pod) || !p.isLive(other) })
	if len(sharers) == 0 {
		return
	}
	// If the pods that share the disk are already on different nodes, only those on the node with the disk can run.
	hasDisk := func(other *corev1.Pod) bool { return slices.Contains(n.attachedTo, other.Spec.NodeName) }
	n.holder = sharers[max(0, slices.IndexFunc(sharers, hasDisk))]
	n.heldReason = reason.HeldElsewhere.Withf("the disk of %s attaches to one node at a time, and %s holds it on node %q",
		describeVolume(n.use), p.describePod(n.holder), n.holder.Spec.NodeName)
}

func (p *Plan) usesVolume(n *need, other *corev1.Pod) bool {
	return slices.ContainsFunc(p.cluster.Uses(other), func(use cache.Use) bool { return keyOf(use) == n.key })
}

// isLive reports whether a pod is on a node and is going to stay there. A pod that is leaving does not block other pods
// for long, and tying its replacement to the same node would stall a drain or a failover.
func (p *Plan) isLive(pod *corev1.Pod) bool {
	node := p.cluster.Nodes.Get("", pod.Spec.NodeName)
	return node != nil && !outOfService(node) && pod.DeletionTimestamp == nil && !volume.Ended(pod)
}

// describePod names another pod for a message, without revealing one tenant's pod names to another tenant.
func (p *Plan) describePod(other *corev1.Pod) string {
	if other.Namespace != p.pod.Namespace {
		return "a pod of another namespace"
	}
	if p.pod.Name == "" && p.pod.GenerateName == "" {
		return "another pod" // The request is not for a real pod, so its namespace cannot be trusted.
	}
	return fmt.Sprintf("pod %q", other.Name)
}
