package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
)

// nodeSurvey says why an unscheduled pod fails on each node that matters: those that its volumes allow or, if there are
// none, those that the pod allows.
type nodeSurvey struct {
	podSubject
	// candidates has the nodes that are easiest to fix first.
	candidates []candidate
	// inReach says that the candidates are the nodes that the volumes allow.
	inReach bool
}

type candidate struct {
	*corev1.Node
	// verdict leaves the cordon out. It is Yes only if every rule was checked.
	verdict placement.Verdict
	// volumeCode is set if a volume rule refuses the node.
	volumeCode reason.Code
	cordoned   bool
}

// rank is higher for a node that is closer to taking the pod.
func (c candidate) rank() int {
	switch {
	case c.verdict.Rule == placement.RuleNodeAffinity:
		return 0
	case c.verdict.Rule == placement.RuleTaints:
		return 1
	case c.volumeCode != reason.Code{}:
		return 2
	case c.verdict.Answer == placement.Unknown && c.verdict.Rule == "" && !c.cordoned:
		return 3 // It was not examined, and so says less than a node that was.
	case c.verdict.Answer == placement.No:
		return 4
	case c.cordoned:
		return 5
	default:
		return 6
	}
}

// kind tells causes apart in a status.
func (c candidate) kind() string {
	if c.cordoned && c.verdict.Answer != placement.No {
		return string(placement.RuleCordon)
	}
	return cmp.Or(c.volumeCode.Name, string(c.verdict.Rule), "not known")
}

func (c candidate) describe() string {
	switch {
	case c.verdict.Answer == placement.No && c.cordoned:
		return c.verdict.Why + ", and the node is cordoned"
	case c.cordoned:
		return fmt.Sprintf("node %q is cordoned", c.Name)
	case c.verdict.Answer == placement.Yes:
		return fmt.Sprintf("node %q meets every rule that Moorage checks", c.Name)
	default:
		return c.verdict.Why
	}
}

func (s podSubject) surveyNodes() nodeSurvey {
	var reachable, others []candidate
	checkNodeRules := placement.NodeRules(s.pod)
	for _, node := range s.nodes() {
		c := candidate{Node: node.Node, verdict: checkNodeRules(node.Node),
			cordoned: placement.IsCordonedFor(s.pod, node.Node)}
		refusal := s.plan().Check(node.info)
		if refusal != nil && c.verdict.Answer == placement.Yes {
			c.verdict, c.volumeCode = placement.Refusal(refusal, node.Node), refusal.Code
		}
		if refusal != nil && refusal.Code == reason.OutOfReach || s.plan().ZonesExclude(node.Node) {
			others = append(others, c)
		} else {
			reachable = append(reachable, c)
		}
	}
	survey := nodeSurvey{podSubject: s, candidates: reachable, inReach: len(reachable) > 0}
	if !survey.inReach {
		survey.candidates = others
	}
	survey.sort()
	s.examine(survey.candidates, withVolumes)
	survey.sort()
	return survey
}

func (s nodeSurvey) sort() {
	slices.SortStableFunc(s.candidates, func(a, b candidate) int { return b.rank() - a.rank() })
}

func (s nodeSurvey) best() candidate { return s.candidates[0] }

func (c *Checker) someNodeReaches(pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(c.nodes(),
		func(node knownNode) bool { return storagehelpers.CheckNodeAffinity(pv, node.Labels) == nil })
}

// describeZones ends a sentence such as "Add a node in".
func (s podSubject) describeZones() string {
	var names []string
	for _, zone := range s.plan().Zones() {
		names = append(names, string(zone))
	}
	if len(names) == 0 {
		return "the topology of the pod's volumes"
	}
	return "zone " + strings.Join(names, " or ")
}

func (s nodeSurvey) describe() string {
	var intro string
	switch count := len(s.candidates); {
	case !s.inReach:
		intro = "No node is in " + s.describeZones() + ", where the pod must run"
	case count == len(s.nodes()):
		intro = "Its volumes allow every node"
	case len(s.plan().Zones()) > 0 && !s.isPinned():
		intro = fmt.Sprintf("Its volumes are in %s, which has %d of the %d nodes", s.describeZones(), count, len(s.nodes()))
	case count == 1:
		intro = fmt.Sprintf("Its volumes allow only node %q", s.best().Name)
	default:
		intro = fmt.Sprintf("Its volumes allow %d of the %d nodes", count, len(s.nodes()))
	}
	// A node that the pod itself rules out is worth naming only if the pod rules out all.
	named := slices.DeleteFunc(slices.Clone(s.candidates),
		func(c candidate) bool { return c.rank() == 0 && s.best().rank() > 0 })
	sentences := []string{intro}
	for _, c := range named[:min(len(named), maxNamed)] {
		if sentence := capitalize(c.describe()); !slices.Contains(sentences, sentence) {
			sentences = append(sentences, sentence)
		}
	}
	if rest := named[min(len(named), maxNamed):]; len(rest) > 0 {
		sentences = append(sentences, "Other nodes, by the rule that they fail: "+countByKind(rest))
	}
	if len(named) < len(s.candidates) {
		sentences = append(sentences, "The pod's nodeSelector or node affinity rules out the rest")
	}
	return strings.Join(sentences, ". ")
}

func countByKind(candidates []candidate) string {
	names := map[string][]string{}
	for _, c := range candidates {
		names[c.kind()] = append(names[c.kind()], c.Name)
	}
	var clauses []string
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		clauses = append(clauses, fmt.Sprintf("%s (%s)", kind, terminal.AbbreviateList(names[kind])))
	}
	return strings.Join(clauses, "; ")
}
