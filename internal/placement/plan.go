// Package placement answers one question for the extender, the webhook and moorage explain: can this pod's volumes be
// used on this node, and if not, why? Prepare reads what depends on the pod, Survey what depends on the node, and
// Plan.Check compares the two. Nothing here writes, waits or reads a clock.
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
	// Now is for Check, which forgets old failures.
	Now time.Time
	// Reserved are pods with spec.nodeName set whose binding the cluster may not show yet.
	Reserved []*corev1.Pod
}

// Plan is what a pod's volumes ask of a node.
type Plan struct {
	cluster *cache.Cluster
	pod     *corev1.Pod
	options Options
	uses    []cache.Use
	needs   []need
	// hopeless is why no node at all will do, or nil.
	hopeless *reason.Reason
	// reserved has, by node, the slots of the reserved pods.
	reserved map[string][]slot
}

// Prepare follows a pod's volumes. The pod need not be in the cluster, nor have a name yet. A claim that is missing, or
// that nothing could satisfy, restricts no node: the scheduler's own plugins and the binder speak of those.
func Prepare(c *cache.Cluster, pod *corev1.Pod, options Options) *Plan {
	p := &Plan{cluster: c, pod: pod, options: options, uses: c.Uses(pod)}
	seen := map[Key]bool{}
	for _, use := range p.uses {
		if use.Malformed != nil {
			p.hopeless = new(reason.UnreadableID.Withf("the volume ID of %s cannot be read: %v", subject(use), use.Malformed))
			continue
		}
		if n := p.needOf(use); len(n.options) > 0 && !seen[n.key] {
			seen[n.key] = true
			p.needs = append(p.needs, n)
		}
	}
	if conflict, found := p.Conflict(); found {
		p.hopeless = &conflict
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
	return p.hopeless != nil || slices.ContainsFunc(p.needs, func(n need) bool { return n.restricts() })
}

// Attaches reports whether the pod has, or may get, a disk that must be attached.
func (p *Plan) Attaches() bool {
	return slices.ContainsFunc(p.needs, func(n need) bool {
		return slices.ContainsFunc(n.options, func(w option) bool { return w.driver != "" })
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

// Reads returns the claims, volumes and node that the plan rests on. A caller that must be sure reads them live and
// prepares again. A claim that turns out to be bound then adds its volume.
func (p *Plan) Reads() []cache.Ref {
	var refs []cache.Ref
	for _, use := range p.uses {
		if use.ClaimName != "" {
			refs = append(refs, cache.Ref{Kind: cache.Claim, Namespace: p.pod.Namespace, Name: use.ClaimName})
		}
		if use.Claim != nil && use.Claim.Spec.VolumeName != "" {
			refs = append(refs, cache.Ref{Kind: cache.Volume, Name: use.Claim.Spec.VolumeName})
		}
		// A disk whose own volume names no zone is placed by these.
		for _, twin := range p.cluster.VolumesOf(use.Disk) {
			if twin != use.Volume {
				refs = append(refs, cache.RefOf(twin))
			}
		}
	}
	if p.pod.Spec.NodeName != "" {
		refs = append(refs, cache.Ref{Kind: cache.Node, Name: p.pod.Spec.NodeName})
	}
	return refs
}

// samePod goes by name: a pod that is being admitted has no UID, and an earlier pod of the same name is gone.
func samePod(a, b *corev1.Pod) bool { return a.Namespace == b.Namespace && a.Name == b.Name }
