package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Hold is a live pod's grip on one of this pod's single-node disks.
type Hold struct {
	// Node is the only node on which the disk can be used while that pod lives.
	Node string
	// Why names the claim, the pod and its node.
	Why reason.Reason
}

// Holds returns the single-node disks of this pod that other pods hold, wherever this one is meant to run.
func (p *Plan) Holds() []Hold {
	var holds []Hold
	for _, n := range p.needs {
		if n.holder != nil {
			holds = append(holds, Hold{Node: n.holder.Spec.NodeName, Why: n.held})
		}
	}
	return holds
}

// Unheld returns the pod's single-node disks that nobody holds, so that the pod's node will become theirs. Each comes
// under its claim's key too, which is all that it had while the claim was unbound.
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

// SharedClaim returns the first of the pod's single-node claims that nobody holds and another pod names too, or "".
func (p *Plan) SharedClaim() (first string) {
	other := func(pod *corev1.Pod) bool { return !samePod(pod, p.pod) && pod.Spec.NodeName == "" }
	for _, n := range p.needs {
		if name := n.use.ClaimName; n.exclusive && n.holder == nil && name != "" && (first == "" || name < first) &&
			slices.ContainsFunc(p.cluster.PodsNaming(p.pod.Namespace, name), other) {
			first = name
		}
	}
	return first
}

// Behind makes Check refuse every node, because another pod on one of the Unheld disks is about to get its node.
func (p *Plan) Behind(other *corev1.Pod) {
	p.hopeless = new(reason.SharerFirst.Withf(
		"node(s) cannot be chosen until %s, which shares a single-node disk, has its node", p.title(other)))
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
		if p.shares(n, other) {
			sharers = append(sharers, other)
		}
	}
	sharers = slices.DeleteFunc(sharers, func(other *corev1.Pod) bool { return samePod(other, p.pod) || !p.live(other) })
	if len(sharers) == 0 {
		return
	}
	// Where the sharers are split already, those on the node that has the disk are the ones that run.
	n.holder = sharers[max(0, slices.IndexFunc(sharers,
		func(other *corev1.Pod) bool { return slices.Contains(n.attachedTo, other.Spec.NodeName) }))]
	n.held = reason.HeldElsewhere.Withf("the disk of %s attaches to one node at a time, and %s holds it on node %q",
		subject(n.use), p.title(n.holder), n.holder.Spec.NodeName)
}

func (p *Plan) shares(n *need, other *corev1.Pod) bool {
	return slices.ContainsFunc(p.cluster.Uses(other), func(use cache.Use) bool { return keyOf(use) == n.key })
}

// live reports whether a pod is on a node to stay. One that is on its way out strands nobody, and holding its
// replacement to that node would stall a drain or a failover.
func (p *Plan) live(pod *corev1.Pod) bool {
	node := p.cluster.Nodes.Get("", pod.Spec.NodeName)
	return node != nil && !outOfService(node) && pod.DeletionTimestamp == nil && !volume.Ended(pod)
}

// title keeps one tenant's names from another.
func (p *Plan) title(other *corev1.Pod) string {
	if other.Namespace != p.pod.Namespace {
		return "a pod of another namespace"
	}
	if p.pod.Name == "" && p.pod.GenerateName == "" {
		return "another pod" // No real pod asks, so the namespace is only the caller's word.
	}
	return fmt.Sprintf("pod %q", other.Name)
}
