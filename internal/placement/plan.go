// Package placement answers one question for the extender, the webhook and moorage explain: can this pod's volumes be
// used on this node, and if not, why? Prepare reads what depends on the pod, NewNodeInfo reads what depends on the
// node, and Plan.Check compares the two. Nothing here writes, waits or reads a clock.
package placement

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// Options are what a plan depends on beyond the cluster.
type Options struct {
	ZoneMap volume.ZoneMap
	// Now is the current time. Check uses it to ignore old attach failures.
	Now time.Time
	// Reserved are pods with spec.nodeName set whose binding the cluster may not show yet.
	Reserved []*corev1.Pod
}

// Plan is what a pod's volumes require of a node.
type Plan struct {
	cluster *cache.Cluster
	pod     *corev1.Pod
	options Options
	uses    []cache.Use
	needs   []need
	// refuseAll is the reason why every node is refused, or nil.
	refuseAll *reason.Reason
	// reserved maps each node's name to the slots that the pods in Options.Reserved will take there.
	reserved map[string][]slot
}

// Prepare builds the plan for a pod's volumes. The pod does not have to exist in the cluster or have a name yet. A
// claim that is missing, or that no volume could satisfy, restricts no node: the scheduler's own plugins and the binder
// report those problems.
func Prepare(c *cache.Cluster, pod *corev1.Pod, options Options) *Plan {
	p := &Plan{cluster: c, pod: pod, options: options, uses: c.Uses(pod)}
	seen := map[Key]bool{}
	for _, use := range p.uses {
		if use.Malformed != nil {
			why := reason.UnreadableID.Withf("the volume ID of %s cannot be read: %v", describeVolume(use), use.Malformed)
			p.refuseAll = &why
			continue
		}
		if n := p.needOf(use); len(n.options) > 0 && !seen[n.key] {
			seen[n.key] = true
			p.needs = append(p.needs, n)
		}
	}
	if conflict, found := p.Conflict(); found {
		p.refuseAll = &conflict
	}
	if p.Attaches() && len(options.Reserved) > 0 {
		p.reserved = map[string][]slot{}
		for _, other := range options.Reserved {
			if node := other.Spec.NodeName; !samePod(other, pod) {
				p.reserved[node] = append(p.reserved[node], slotsOf(c, other)...)
			}
		}
	}
	return p
}

// Restricts reports whether Check could refuse any node.
func (p *Plan) Restricts() bool {
	return p.refuseAll != nil || slices.ContainsFunc(p.needs, func(n need) bool { return n.restricts() })
}

// Attaches reports whether the pod has, or may get, a disk that must be attached.
func (p *Plan) Attaches() bool {
	return slices.ContainsFunc(p.needs, func(n need) bool {
		return slices.ContainsFunc(n.options, func(opt option) bool { return opt.driver != "" })
	})
}

// Disks returns the pod's disks that exist and must be attached, in canonical spelling.
func (p *Plan) Disks() []volume.Disk {
	var disks []volume.Disk
	for _, n := range p.needs {
		if !n.key.disk.IsZero() && n.options[0].driver != "" {
			disks = append(disks, n.key.disk)
		}
	}
	return disks
}

// Reads returns the claims, PVs and Node that the plan depends on. A caller that must be sure reads them live and calls
// Prepare again. If a claim turns out to be bound, the new plan also lists its PV.
func (p *Plan) Reads() []cache.Ref {
	var refs []cache.Ref
	for _, use := range p.uses {
		if use.ClaimName != "" {
			refs = append(refs, cache.Ref{Kind: cache.Claim, Namespace: p.pod.Namespace, Name: use.ClaimName})
		}
		if use.Claim != nil && use.Claim.Spec.VolumeName != "" {
			refs = append(refs, cache.Ref{Kind: cache.Volume, Name: use.Claim.Spec.VolumeName})
		}
		// If a disk's own PV names no zone, the zone is inferred from the other PVs of that disk.
		for _, otherPV := range p.cluster.VolumesOf(use.Disk) {
			if otherPV != use.Volume {
				refs = append(refs, cache.RefOf(otherPV))
			}
		}
	}
	if p.pod.Spec.NodeName != "" {
		refs = append(refs, cache.Ref{Kind: cache.Node, Name: p.pod.Spec.NodeName})
	}
	return refs
}

// samePod compares names and not UIDs: a pod that is being admitted has no UID, and an earlier pod of the same name is
// gone.
func samePod(a, b *corev1.Pod) bool { return a.Namespace == b.Namespace && a.Name == b.Name }
