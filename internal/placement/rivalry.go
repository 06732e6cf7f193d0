package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// This file applies pod affinity, anti-affinity and topology spread in a Contest.

// topology has the nodes for each value of a topology key.
type topology struct {
	domains map[string][]int
	// wide is set if some domain has several nodes.
	wide bool
}

func (c *Contest) topologyOf(key string) topology {
	t, known := c.topologies[key]
	if known {
		return t
	}
	t.domains = map[string][]int{}
	for i, node := range c.scene.nodes {
		if value, found := node.Labels[key]; found {
			t.domains[value] = append(t.domains[value], i)
			t.wide = t.wide || len(t.domains[value]) > 1
		}
	}
	c.topologies[key] = t
	return t
}

// meetNeighbours completes an entrant's question, from a view of the scene that has only the pods that may matter.
func (c *Contest) meetNeighbours(e *entrant) {
	view, asked := *c.scene, *e.question
	view.nodes, view.residents, asked.scene, e.related = nil, map[string][]*resident{}, &view, nil
	for _, r := range c.neighbours.around(e.pod) {
		switch other, node := c.entrants[nameOf(r)], r.Spec.NodeName; {
		case other == e:
		case other != nil:
			e.related = append(e.related, other)
		default:
			if view.residents[node] == nil {
				view.nodes = append(view.nodes, c.scene.nodes[c.positions[node]])
			}
			view.residents[node] = append(view.residents[node], r)
		}
	}
	e.neighbours, e.lasting = asked.findNeighbours(), nil
	for _, node := range view.nodes {
		if slices.ContainsFunc(view.residents[node.Name],
			func(r *resident) bool { return r.DeletionTimestamp == nil && e.isAttractedBy(r.Pod) }) {
			e.lasting = append(e.lasting, node)
		}
	}
	if len(e.pod.Spec.TopologySpreadConstraints) > 0 {
		view.nodes = c.scene.nodes
		e.spreads = asked.countSpreads()
	}
}

// allowedByNeighbours returns the nodes on which the pods that stay satisfy the pod's affinity and anti-affinity.
func (c *Contest) allowedByNeighbours(e *entrant, nodes nodeSet) nodeSet {
	n := &e.neighbours
	if n.affinityDoubt != met || n.antiAffinityDoubt != met {
		return newNodeSet(len(c.scene.nodes))
	}
	nodes = slices.Clone(nodes)
	for d := range n.excluded {
		nodes.remove(c.topologyOf(d.key).domains[d.value]...)
	}
	// The first pod of a group that attracts itself may go anywhere, but only if it is certain to be the first.
	isFirst := n.matchesItself && len(n.wanted) == 0 && len(e.attractors()) == 0
	for _, term := range n.affinity {
		wanted := map[domain]bool{}
		for _, node := range e.lasting {
			if d, found := domainOf(node, term.topologyKey); found {
				wanted[d] = true
			}
		}
		nodes = nodes.filter(func(i int) bool {
			d, found := domainOf(c.scene.nodes[i], term.topologyKey)
			return found && (isFirst || wanted[d])
		})
	}
	return nodes
}

// withinSpread returns the nodes that satisfy the constraints before any other entrant is placed.
func (c *Contest) withinSpread(spreads []spread, e *entrant, nodes nodeSet) nodeSet {
	for _, s := range spreads {
		if s.selector == nil {
			return newNodeSet(len(c.scene.nodes))
		}
		most := e.mostInDomain(s)
		nodes = nodes.filter(func(i int) bool {
			value, found := c.scene.nodes[i].Labels[s.TopologyKey]
			return found && s.counts[value] <= most
		})
	}
	return nodes
}

// mostInDomain returns how many counted pods a domain may have and still take the pod. That number only rises as other
// entrants are placed.
func (e *entrant) mostInDomain(s spread) int {
	if s.selector.Matches(labels.Set(e.pod.Labels)) {
		return s.fewest + int(s.MaxSkew) - 1
	}
	return s.fewest + int(s.MaxSkew)
}

// keepsANode reports whether one of the nodes still takes the pod, wherever the other entrants go.
func (c *Contest) keepsANode(e *entrant, nodes nodeSet) bool {
	nodes = slices.Clone(nodes)
	var spoilers []*entrant
	for _, other := range e.related {
		spoils := false
		for _, key := range e.antiAffinityKeys(other) {
			if t := c.topologyOf(key); t.wide {
				c.closeDomains(nodes, t, []*entrant{other}, func(string) int { return 0 })
			} else {
				spoils = true
			}
		}
		if spoils || slices.ContainsFunc(e.spreads, func(s spread) bool {
			return !c.topologyOf(s.TopologyKey).wide && e.counts(s, other)
		}) {
			spoilers = append(spoilers, other)
		}
	}
	if c.keepsRoom(e, c.withinWorstSpread(e.spreads, e, nodes), spoilers) {
		return true
	}
	// A constraint always allows its emptiest domain. So it is also enough to keep a node in every domain.
	for i, s := range e.spreads {
		t := c.topologyOf(s.TopologyKey)
		if !t.wide || len(s.counts) < int(ptr.Deref(s.MinDomains, 1)) {
			continue
		}
		rest, everywhere := c.withinWorstSpread(slices.Delete(slices.Clone(e.spreads), i, i+1), e, nodes), true
		for value := range s.counts {
			inDomain := rest.filter(func(i int) bool { return c.scene.nodes[i].Labels[s.TopologyKey] == value })
			everywhere = everywhere && c.keepsRoom(e, inDomain, spoilers)
		}
		if everywhere {
			return true
		}
	}
	return false
}

// withinWorstSpread is withinSpread without the wide domains that the other entrants could fill.
func (c *Contest) withinWorstSpread(spreads []spread, e *entrant, nodes nodeSet) nodeSet {
	nodes = slices.Clone(c.withinSpread(spreads, e, nodes))
	for _, s := range spreads {
		if t := c.topologyOf(s.TopologyKey); t.wide {
			c.closeDomains(nodes, t, e.counted(s), func(value string) int { return e.mostInDomain(s) - s.counts[value] })
		}
	}
	return nodes
}

// closeDomains removes the nodes of each domain that may get more of the rivals than the pod tolerates there. A rival's
// old node counts too: a disruption budget can keep the old pod there until this pod runs.
func (c *Contest) closeDomains(nodes nodeSet, t topology, rivals []*entrant, tolerated func(value string) int) {
	for value, members := range t.domains {
		arrivals := 0
		for _, rival := range rivals {
			old, wasPlaced := c.positions[rival.pod.Spec.NodeName]
			if slices.ContainsFunc(members, func(i int) bool { return wasPlaced && i == old || rival.cohort.possible.has(i) }) {
				arrivals++
			}
		}
		if arrivals > tolerated(value) {
			nodes.remove(members...)
		}
	}
}

// antiAffinityKeys returns the topology keys by which either pod excludes the other, or may do so.
func (e *entrant) antiAffinityKeys(other *entrant) (keys []string) {
	for _, pair := range [][2]*entrant{{e, other}, {other, e}} {
		for _, term := range pair[0].asResident.antiAffinity {
			if e.mayMatch(term, pair[1].pod) {
				keys = append(keys, term.topologyKey)
			}
		}
	}
	return keys
}

func (q *question) mayMatch(term podTerm, pod *corev1.Pod) bool {
	var doubt finding
	return q.matches(term, pod, &doubt) || doubt != met
}

func (e *entrant) isAttractedBy(pod *corev1.Pod) bool {
	terms := e.neighbours.affinity
	return len(terms) > 0 && !slices.ContainsFunc(terms, func(term podTerm) bool { return !e.mayMatch(term, pod) })
}

// attractors returns the other entrants that satisfy the pod's affinity.
func (e *entrant) attractors() []*entrant {
	return slices.DeleteFunc(slices.Clone(e.related), func(other *entrant) bool { return !e.isAttractedBy(other.pod) })
}

// counted returns the other entrants that one of the pod's spread constraints counts.
func (e *entrant) counted(s spread) []*entrant {
	return slices.DeleteFunc(slices.Clone(e.related), func(other *entrant) bool { return !e.counts(s, other) })
}

func (e *entrant) counts(s spread, other *entrant) bool {
	return s.selector != nil && !s.selector.Empty() && other.pod.Namespace == e.pod.Namespace &&
		s.selector.Matches(labels.Set(other.pod.Labels))
}
