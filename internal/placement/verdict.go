package placement

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Answer says whether a pod can run on a node.
type Answer string

// The answers.
const (
	// Yes means that the default scheduler would accept the node now, and that the pod's volumes can be used there.
	Yes Answer = "yes"
	// No means that the pod cannot run there until somebody changes the cluster or the pod.
	No Answer = "no"
	// Unknown means that the answer depends on something that a Scene does not model, or that is about to change.
	Unknown Answer = "unknown"
)

// Rule names one of the conditions that a node must meet.
type Rule string

// The rules, in the order in which they are checked.
const (
	RuleVolumes         Rule = "volumes"
	RuleAttachLimit     Rule = "attach limit"
	RuleNodeAffinity    Rule = "node affinity"
	RuleTaints          Rule = "taints"
	RuleCordon          Rule = "cordon"
	RuleResources       Rule = "resources"
	RuleHostPorts       Rule = "host ports"
	RulePodAffinity     Rule = "pod affinity"
	RulePodAntiAffinity Rule = "pod anti-affinity"
	RuleTopologySpread  Rule = "topology spread"
	// RuleNotModelled only ever answers Unknown.
	RuleNotModelled Rule = "not modelled"
)

// Verdict is an answer with its cause. Rule and Why are empty for Yes.
type Verdict struct {
	Answer Answer
	Rule   Rule
	// Node is the node that the verdict is about. FindNode leaves it empty if the cause is the same for all nodes.
	Node string
	// Why is a clause for a person, in which "the pod" is the pod that was asked about.
	Why string
	Obstacle
}

// Obstacle is what somebody could remove or add, so that the rule is met. Either field may be zero.
type Obstacle struct {
	// InTheWay is the other pod that the rule objects to.
	InTheWay types.NamespacedName
	// Lacks is how much more of a resource the node needs, such as "2Gi of memory".
	Lacks string
}

// finding is the result of one rule. The zero value means that the rule is met.
type finding struct {
	answer Answer
	why    string
	Obstacle
}

func (f finding) verdict(rule Rule, node *corev1.Node) Verdict {
	return Verdict{Answer: f.answer, Rule: rule, Node: node.Name, Why: f.why, Obstacle: f.Obstacle}
}

var met finding

func refusef(format string, args ...any) finding {
	return finding{answer: No, why: fmt.Sprintf(format, args...)}
}

func doubtf(format string, args ...any) finding {
	return finding{answer: Unknown, why: fmt.Sprintf(format, args...)}
}

// worst returns the first refusal, or else the first doubt.
func worst(findings ...finding) finding {
	result := met
	for _, f := range findings {
		if f.answer == No {
			return f
		}
		if result == met {
			result = f
		}
	}
	return result
}
