package placement

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
)

// Contest is a set of pods that all look for a node at the same time. The scheduler may take them in any order, and
// may pick any node that fits. So a Contest does not look for one placement that works. It proves, for each pod, that
// no placement of the other pods takes all of that pod's nodes.
//
// The proof overestimates where the other pods can go, and underestimates where the pod can go. It can therefore
// answer Unknown for a pod that always finds a node, but not Yes for a pod that may find none.
type Contest struct {
	scene *Scene
	// open has the nodes that count as a pod's new home.
	open       nodeSet
	positions  map[string]int
	entrants   map[types.NamespacedName]*entrant
	cohorts    []*cohort
	rooms      []room
	neighbours neighbourIndex
	// wanters has the entrants that need each volume which cannot serve them all.
	wanters map[Key][]*entrant
	// topologies has the nodes of each domain, by topology key and value.
	topologies map[string]topology
}

// entrant is one pod of a Contest.
type entrant struct {
	*question
	asResident *resident
	cohort     *cohort
	// related are the other entrants that the pod's affinity, anti-affinity or spread may select, or that may select it.
	related []*entrant
	// lasting has the nodes with a pod that satisfies the pod's affinity, and that stays.
	lasting []*corev1.Node
}

// Prospect is what becomes of one pod of a Contest.
type Prospect struct {
	// Answer is Yes if the pod finds a node regardless of what the scheduler does with the other pods, and No if it finds
	// none.
	Answer Answer
	// Why is a clause for a person. It is empty for Yes.
	Why string
	// NodeCount is the number of nodes that fit the pod before any other pod is placed. Nodes names the first few.
	NodeCount int
	Nodes     []string
	// Crowded is set if the doubt is whether the other pods leave one of those nodes free.
	Crowded bool
	// MayPreempt is set if the scheduler may make room for the pod by deleting pods that are not in the Contest.
	MayPreempt bool
	// Cordoned names a few nodes that only a cordon keeps the pod from.
	Cordoned []string
	// Trap is a node that the scheduler may pick although the pod cannot start there, or "".
	Trap string
}

const namedNodes = 10

// NewContest enters pods that need a node. Each must have been removed from the scene, or be unscheduled in it. A pod's
// spec.nodeName is the node on which its predecessor may linger. Nodes in leaving do not count as a pod's new home.
// The scene must not change afterwards.
func (s *Scene) NewContest(pods []*corev1.Pod, leaving sets.Set[string]) *Contest {
	c := &Contest{
		scene: s, open: newNodeSet(len(s.nodes)), positions: map[string]int{},
		entrants: map[types.NamespacedName]*entrant{}, wanters: map[Key][]*entrant{}, topologies: map[string]topology{},
	}
	for i, node := range s.nodes {
		c.positions[node.Name] = i
		if !leaving.Has(node.Name) {
			c.open.add(i)
		}
	}
	var entrants []*entrant
	for _, pod := range pods {
		e := &entrant{question: s.askAlone(pod), asResident: &resident{Pod: pod, antiAffinity: antiAffinityTerms(pod)}}
		c.entrants[nameOf(pod)], entrants = e, append(entrants, e)
		for key := range e.scarceVolumes() {
			c.wanters[key] = append(c.wanters[key], e)
		}
	}
	c.neighbours = newNeighbourIndex(s, entrants)
	c.formCohorts(entrants)
	return c
}

// Prospect says what becomes of a pod that was entered.
func (c *Contest) Prospect(pod *corev1.Pod) Prospect {
	e := c.entrants[nameOf(pod)]
	c.meetNeighbours(e)
	nodes := c.allowedByNeighbours(e, e.cohort.fitting)
	fitting := c.withinSpread(e.spreads, e, nodes)
	p := Prospect{Answer: Unknown, NodeCount: fitting.count(), Nodes: c.names(fitting.first(namedNodes))}
	switch trap, trapped := c.findTrap(e); {
	case p.NodeCount == 0:
		p.Answer, p.Why = c.explainNoNode(e)
	case !c.keepsANode(e, nodes):
		p.Crowded, p.Why = true, c.describeCrowd(e, fitting)
	case trap != nil:
		p.Trap, p.Why = trap.Name, fmt.Sprintf("the scheduler may pick node %q, but %s", trap.Name, trapped)
		return p
	default:
		if p.Why = c.describeSharing(e); p.Why == "" {
			p.Answer = Yes
		}
		return p
	}
	p.Cordoned = c.names(e.cohort.cordoned.first(summarizedNodes))
	p.MayPreempt = p.Answer == Unknown && e.cohort.preemptible.count() > 0
	return p
}

func (c *Contest) names(nodes []int) (names []string) {
	for _, node := range nodes {
		names = append(names, c.scene.nodes[node].Name)
	}
	return names
}

// scarceVolumes describes each of the pod's volumes that another pod could take away from it.
func (q *question) scarceVolumes() map[Key]string {
	scarce := map[Key]string{}
	for _, n := range q.volumes.plan.needs {
		switch claim := n.use.Claim; {
		case claim != nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod):
			scarce[n.key] = fmt.Sprintf("%s, which only one pod can use at a time", describeVolume(n.use))
		case n.exclusive:
			scarce[n.key] = fmt.Sprintf("%s, whose disk attaches to one node at a time, "+
				"and the two pods may not get the same node", describeVolume(n.use))
		}
	}
	for _, w := range q.volumes.waiting {
		if len(w.candidates) > 0 {
			scarce[Key{proxy: cache.RefOf(w.class)}] = fmt.Sprintf("one of the free volumes of StorageClass %q", w.class.Name)
		}
	}
	return scarce
}

// describeSharing names another entrant that needs one of the pod's scarce volumes, or returns "".
func (c *Contest) describeSharing(e *entrant) string {
	var clauses []string
	for key, what := range e.scarceVolumes() {
		if i := slices.IndexFunc(c.wanters[key], func(other *entrant) bool { return other != e }); i >= 0 {
			clauses = append(clauses, fmt.Sprintf("pod %q also needs %s", nameOf(c.wanters[key][i].pod), what))
		}
	}
	if len(clauses) == 0 {
		return ""
	}
	return slices.Min(clauses)
}

// explainNoNode is for a pod that has no node for certain. It applies all rules, to tell No from Unknown.
func (c *Contest) explainNoNode(e *entrant) (Answer, string) {
	if e.volumes.anywhere.answer == No {
		return No, e.volumes.anywhere.why
	}
	possible := e.cohort.possible.intersection(c.open)
	for _, n := range e.volumes.plan.needs {
		if n.holder != nil && n.holder.Status.Phase == corev1.PodPending && possible.count() > 0 {
			return Unknown, fmt.Sprintf("pod %q on node %q waits for the disk of %s too, and may get it first",
				nameOf(n.holder), n.holder.Spec.NodeName, describeVolume(n.use))
		}
	}
	for i := range possible.all() {
		switch v := e.judge(c.scene.nodes[i]); {
		case v.Answer == Unknown:
			return Unknown, v.Why
		case (v.Answer == Yes || v.Rule == RulePodAffinity) && len(e.attractors()) > 0:
			return Unknown, fmt.Sprintf("the pod's required pod affinity ties it to pod %q, which needs a node too and may "+
				"get one that does not fit both pods", nameOf(e.attractors()[0].pod))
		case v.Answer == Yes:
			return Unknown, fmt.Sprintf("node %q fits only because of pods that are terminating, or volumes or host ports "+
				"that it shares", v.Node)
		case v.Rule == RuleTopologySpread &&
			slices.ContainsFunc(e.spreads, func(s spread) bool { return len(e.counted(s)) > 0 }):
			return Unknown, v.Why + ", unless other pods are placed first"
		}
	}
	why := c.describeRefusals(e, possible)
	if zones := e.volumes.plan.Zones(); len(zones) > 0 {
		why = fmt.Sprintf("the pod's volumes can be used only in %s, and %s", formatZones(zones), why)
	}
	return No, why
}

// describeRefusals names a few of the nodes that the pod and its volumes ask for, and says why each is refused.
func (c *Contest) describeRefusals(e *entrant, possible nodeSet) string {
	selected, inZone := e.cohort.selected.intersection(c.open), e.cohort.inZone.intersection(c.open).first(1)
	switch {
	case c.open.count() == 0:
		return "the cluster has no other node"
	case len(inZone) == 0:
		return "no other node is there"
	case !e.cohort.inReach.overlaps(c.open):
		return "no other node can use the pod's volumes. For example, " + e.checkVolumes(c.scene.nodes[inZone[0]]).why
	case selected.count() == 0 && len(e.volumes.existing) > 0:
		return "no other node that can use the pod's volumes matches the pod's nodeSelector and required node affinity"
	case selected.count() == 0:
		return "no other node matches the pod's nodeSelector and required node affinity"
	}
	// The nodes that pass the most rules come first, because they are the easiest to fix.
	allowed := e.cohort.allowed.intersection(selected)
	named := slices.Concat(possible.intersection(selected).first(summarizedNodes),
		allowed.difference(possible).first(summarizedNodes), selected.difference(allowed).first(summarizedNodes))
	named = named[:min(len(named), summarizedNodes)]
	var clauses []string
	for _, i := range named {
		if why := e.judge(c.scene.nodes[i]).Why; !slices.Contains(clauses, why) {
			clauses = append(clauses, why)
		}
	}
	if more := selected.count() - len(named); more > 0 {
		clauses = append(clauses, count(more, "more node is", "more nodes are")+" refused too")
	}
	return strings.Join(clauses, "; ")
}

// describeCrowd names a pod's nodes, and some of the pods that may take them.
func (c *Contest) describeCrowd(e *entrant, fitting nodeSet) string {
	nodes := "node " + c.scene.nodes[fitting.first(1)[0]].Name
	if n := fitting.count(); n > 1 {
		nodes = "nodes " + abbreviate(c.names(fitting.first(summarizedNodes)), n)
	}
	if !c.keepsRoom(e, fitting, nil) {
		rivals, total, scarce := c.findRivalsForRoom(e, fitting)
		return fmt.Sprintf("only %s can take the pod, and %s may use up the %s there first (%s)",
			nodes, count(total, "other pod", "other pods"), scarce, abbreviate(rivals, total))
	}
	var rivals []string
	for _, other := range e.related {
		if len(e.antiAffinityKeys(other)) > 0 ||
			slices.ContainsFunc(e.spreads, func(s spread) bool { return e.counts(s, other) }) {
			rivals = append(rivals, nameOf(other.pod).String())
		}
	}
	return fmt.Sprintf("only %s can take the pod, and anti-affinity or topology spread may keep it away "+
		"if other pods are placed first (%s)", nodes, abbreviate(rivals, len(rivals)))
}

// abbreviate lists the first few of total names.
func abbreviate(names []string, total int) string {
	names = names[:min(len(names), summarizedNodes)]
	if total > len(names) {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), total-len(names))
	}
	return strings.Join(names, ", ")
}

func count(n int, singular, plural string) string {
	if n == 1 {
		return "1 " + singular
	}
	return fmt.Sprintf("%d %s", n, plural)
}
