package drain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// Verdict is the answer for one pod. The answer for a drain is that of its worst pod.
type Verdict string

// The verdicts.
const (
	// Safe means that the pod is evicted and runs on another node, or that the drain leaves the pod alone.
	Safe Verdict = "safe"
	// Uncertain means that the pod may be stranded, or that its fate depends on something that is not modelled.
	Uncertain Verdict = "uncertain"
	// NeedsNode means that the pod is stranded unless the cluster's autoscaler adds a node.
	NeedsNode Verdict = "needs-node"
	// Blocked means that the pod cannot be evicted, so the drain does not finish.
	Blocked Verdict = "blocked"
	// Stranded means that the pod would not run again on another node.
	Stranded Verdict = "stranded"
)

// Verdicts lists the verdicts, the worst first.
var Verdicts = []Verdict{Stranded, Blocked, NeedsNode, Uncertain, Safe}

func worse(a, b Verdict) Verdict {
	return Verdicts[min(slices.Index(Verdicts, a), slices.Index(Verdicts, b))]
}

// Report is the answer of Check.
type Report struct {
	Verdict Verdict  `json:"verdict"`
	Nodes   []string `json:"nodes"`
	// Pods has every pod on those nodes, by namespace and name.
	Pods []Pod `json:"pods"`
	// Command drains the nodes. It is set only if the verdict is Safe.
	Command string   `json:"command,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// Pod is the answer for one pod.
type Pod struct {
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Node      string  `json:"node"`
	Verdict   Verdict `json:"verdict"`
	// Volumes names the pod's claims, and its inline disks.
	Volumes []string `json:"volumes,omitempty"`
	// Exempt says why the pod needs no other node. It is empty for most pods.
	Exempt string `json:"exempt,omitempty"`
	// DestinationCount is the number of other nodes that fit the pod now. Destinations names the first ten.
	Destinations     []string  `json:"destinations,omitempty"`
	DestinationCount int       `json:"destinationCount"`
	Problems         []Problem `json:"problems,omitempty"`
}

// Problem is one reason why a pod is not safe.
type Problem struct {
	Verdict Verdict `json:"verdict"`
	Cause   string  `json:"cause"`
	Fix     string  `json:"fix"`
	Command string  `json:"command,omitempty"`
}

func (c *check) report() Report {
	r := Report{Verdict: Safe, Nodes: sets.List(c.drained), Pods: []Pod{}, Notes: c.collectNotes()}
	for _, s := range c.subjects {
		pod := Pod{
			Namespace: s.Namespace, Name: s.Name, Node: s.Spec.NodeName, Verdict: s.verdict(), Exempt: exemptions[s.fate],
			Destinations: s.prospect.Nodes, DestinationCount: s.prospect.NodeCount, Problems: s.problems,
		}
		for i := range s.Spec.Volumes {
			if v := &s.Spec.Volumes[i]; volume.ClaimName(s.Pod, v) != "" {
				pod.Volumes = append(pod.Volumes, volume.ClaimName(s.Pod, v))
			} else if volume.Persistent(v) {
				pod.Volumes = append(pod.Volumes, v.Name)
			}
		}
		r.Verdict, r.Pods = worse(r.Verdict, pod.Verdict), append(r.Pods, pod)
	}
	if r.Verdict == Safe {
		r.Command = "kubectl drain " + strings.Join(r.Nodes, " ") + " --ignore-daemonsets"
		if slices.ContainsFunc(c.subjects, (*subject).losesEmptyDir) {
			r.Command += " --delete-emptydir-data"
		}
	}
	return r
}

func (s *subject) hasVolume(matches func(corev1.Volume) bool) bool {
	return slices.ContainsFunc(s.Spec.Volumes, matches)
}

func (s *subject) losesEmptyDir() bool {
	return s.isEvicted() && !volume.Ended(s.Pod) && s.hasVolume(func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// notes are what a user should know about pods that may still be safe.
var notes = []struct {
	format  string
	applies func(*subject) bool
}{
	{"The drain erases the emptyDir volumes of these pods: %s.", (*subject).losesEmptyDir},
	{"The drain erases the ephemeral volumes of these pods: %s.", func(s *subject) bool {
		return s.isEvicted() && s.hasVolume(func(v corev1.Volume) bool { return v.Ephemeral != nil })
	}},
	{"The files in the hostPath volumes of these pods stay behind on their nodes: %s.", func(s *subject) bool {
		return s.successor != nil && s.hasVolume(func(v corev1.Volume) bool { return v.HostPath != nil })
	}},
	{"These pods are not evicted, so their disks stay attached to the drained nodes: %s.", func(s *subject) bool {
		return !s.isEvicted() && s.hasVolume(func(v corev1.Volume) bool { return volume.Persistent(&v) })
	}},
	{"These pods tolerate a cordon, so the scheduler may put them back on a drained node: %s.", func(s *subject) bool {
		return s.successor != nil && placement.Tolerates(s.successor, []corev1.Taint{cordon})
	}},
	{"Moorage does not know the controllers of these pods, and assumes that each is recreated unchanged: %s.",
		func(s *subject) bool {
			return s.successor != nil && !slices.Contains(knownOwners, ownerKind(metav1.GetControllerOfNoCopy(s)))
		}},
}

func (c *check) collectNotes() (all []string) {
	for _, note := range notes {
		var names []string
		for _, s := range c.subjects {
			if note.applies(s) {
				names = append(names, nameOf(s).String())
			}
		}
		if len(names) > 0 {
			all = append(all, fmt.Sprintf(note.format, terminal.AbbreviateList(names)))
		}
	}
	return all
}
