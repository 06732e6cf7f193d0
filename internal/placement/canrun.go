package placement

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// question holds what the rules need to know about one pod, whichever node it is asked about.
type question struct {
	scene *Scene
	pod   *corev1.Pod
	// self is the scene's pod of the same name, or nil. A pod is never in its own way.
	self         *resident
	volumes      podVolumes
	nodeAffinity nodeaffinity.RequiredNodeAffinity
	requests     amounts
	ports        []hostPort
	neighbours   neighbours
	spreads      []spread
}

type rule struct {
	name  Rule
	check func(*question, *corev1.Node) finding
	// anyScheduler is set for a rule that the kubelet or the storage enforces, whichever scheduler places the pod.
	anyScheduler bool
}

var rules = []rule{
	{RuleVolumes, (*question).checkVolumes, true},
	{RuleAttachLimit, (*question).checkAttachLimit, true},
	{RuleNodeAffinity, (*question).checkNodeAffinity, true},
	{RuleTaints, (*question).checkTaints, false},
	{RuleCordon, (*question).checkCordon, false},
	{RuleResources, (*question).checkResources, false},
	{RuleHostPorts, (*question).checkHostPorts, false},
	{RulePodAffinity, (*question).checkPodAffinity, false},
	{RulePodAntiAffinity, (*question).checkPodAntiAffinity, false},
	{RuleTopologySpread, (*question).checkSpread, false},
	{RuleNotModelled, (*question).checkNotModelled, true},
}

// CanRun says whether a pod can run on a node. It returns the first rule that answers No, or else the first that
// answers Unknown. It ignores pod.Spec.NodeName, and the scene's own pod of the same namespace and name.
//
// What admission would add to a pod that is built from a template, such as the defaults of a LimitRange, is not known.
func (s *Scene) CanRun(pod *corev1.Pod, node *corev1.Node) Verdict { return s.ask(pod).judge(node) }

// FindNode returns the best answer of CanRun over all nodes: Yes, then Unknown, then No. Among equal answers, it takes
// the first real node by name, and then the nodes from AddNode. For No, Why summarizes the refusals.
func (s *Scene) FindNode(pod *corev1.Pod) Verdict {
	q := s.ask(pod)
	var doubts, refusals []Verdict
	for _, node := range s.nodes {
		switch verdict := q.judge(node); verdict.Answer {
		case Yes:
			return verdict
		case Unknown:
			doubts = append(doubts, verdict)
		default:
			refusals = append(refusals, verdict)
		}
	}
	if len(doubts) > 0 {
		return doubts[0]
	}
	return q.summarize(refusals)
}

func (s *Scene) ask(pod *corev1.Pod) *question {
	q := s.askAlone(pod)
	q.neighbours, q.spreads = q.findNeighbours(), q.countSpreads()
	return q
}

// askAlone leaves out the pod's neighbours and topology spread, which take a look at every pod of the scene.
func (s *Scene) askAlone(pod *corev1.Pod) *question {
	q := &question{
		scene: s, pod: pod, self: s.pods[nameOf(pod)], nodeAffinity: nodeaffinity.GetRequiredNodeAffinity(pod),
		requests: requestsOf(pod, false), ports: hostPortsOf(pod),
	}
	q.volumes = q.readVolumes()
	return q
}

func (q *question) judge(node *corev1.Node) Verdict {
	verdict := Verdict{Answer: Yes, Node: node.Name}
	for _, r := range rules {
		if !r.anyScheduler && q.hasOtherScheduler() {
			continue
		}
		switch f := r.check(q, node); {
		case f.answer == No:
			return f.verdict(r.name, node)
		case f.answer == Unknown && verdict.Answer == Yes:
			verdict = f.verdict(r.name, node)
		}
	}
	return verdict
}

// summarizedNodes is the number of nodes that a summary names.
const summarizedNodes = 3

// summarize explains why every node is refused. It names only nodes that the pod's volumes allow, and first those that
// passed the most rules, because they are the easiest to fix.
func (q *question) summarize(refusals []Verdict) Verdict {
	if q.volumes.anywhere.answer == No {
		return Verdict{Answer: No, Rule: RuleVolumes, Why: q.volumes.anywhere.why}
	}
	if len(refusals) == 0 {
		return Verdict{Answer: No, Rule: RuleNodeAffinity, Why: "the cluster has no nodes"}
	}
	if allowed := slices.DeleteFunc(slices.Clone(refusals), isVolumeRefusal); len(allowed) > 0 {
		refusals = allowed
	} else if refusals = slices.DeleteFunc(refusals, q.isOutOfReach); len(refusals) == 0 {
		return Verdict{Answer: No, Rule: RuleVolumes, Why: q.describeNoNodeInReach()}
	}
	position := func(v Verdict) int { return slices.IndexFunc(rules, func(r rule) bool { return r.name == v.Rule }) }
	slices.SortStableFunc(refusals, func(a, b Verdict) int { return position(b) - position(a) })

	named := refusals[:min(len(refusals), summarizedNodes)]
	var clauses []string
	for _, refusal := range named {
		if !slices.Contains(clauses, refusal.Why) {
			clauses = append(clauses, refusal.Why)
		}
	}
	if more := len(refusals) - len(named); more == 1 {
		clauses = append(clauses, "1 more node is refused too")
	} else if more > 1 {
		clauses = append(clauses, fmt.Sprintf("%d more nodes are refused too", more))
	}
	summary := refusals[0]
	summary.Why = strings.Join(clauses, "; ")
	return summary
}

func isVolumeRefusal(v Verdict) bool { return v.Rule == RuleVolumes }

// podsOn returns the other pods on a node.
func (q *question) podsOn(node *corev1.Node) iter.Seq[*resident] {
	return func(yield func(*resident) bool) {
		for _, r := range q.scene.residents[node.Name] {
			if r != q.self && !yield(r) {
				return
			}
		}
	}
}

// mayLeave reports whether a pod could stop being in the way without anybody's help.
func (q *question) mayLeave(other *resident, node *corev1.Node) bool {
	return other.DeletionTimestamp != nil || q.mayPreempt(other, node)
}

// mayPreempt reports whether the scheduler could preempt a pod. It does so only on the node that it is considering.
func (q *question) mayPreempt(other *resident, node *corev1.Node) bool {
	return other.Spec.NodeName == node.Name &&
		ptr.Deref(q.pod.Spec.PreemptionPolicy, corev1.PreemptLowerPriority) != corev1.PreemptNever &&
		corev1helpers.PodPriority(other.Pod) < corev1helpers.PodPriority(q.pod)
}

// blockedBy returns the finding for a pod that is in the way. It is only a doubt if that pod may leave.
func (q *question) blockedBy(other *resident, node *corev1.Node, format string, args ...any) finding {
	switch why := fmt.Sprintf(format, args...); {
	case !q.mayLeave(other, node):
		return finding{answer: No, why: why, Obstacle: Obstacle{InTheWay: nameOf(other)}}
	case other.DeletionTimestamp != nil:
		return doubtf("%s, but pod %q is terminating", why, nameOf(other))
	default:
		return doubtf("%s, but the scheduler may preempt pod %q", why, nameOf(other))
	}
}

// unlessPodsLeave ends the message of a doubt about a node's capacity.
const unlessPodsLeave = ", unless pods that are terminating or have a lower priority leave"
