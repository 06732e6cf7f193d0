package drain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
)

// checkPlacement reports each successor that may find no node, with a fix that has been rehearsed.
func (c *check) checkPlacement() {
	troubled := slices.DeleteFunc(slices.Clone(c.subjects),
		func(s *subject) bool { return s.successor == nil || s.prospect.Answer == placement.Yes })
	if len(troubled) == 0 {
		return
	}
	r := newRemedies(c, troubled)
	for _, s := range troubled {
		verdict, cause := Uncertain, s.prospect.Why
		if s.prospect.Answer == placement.No {
			verdict = Stranded
		}
		if autoscaler := c.autoscalerOf(s); autoscaler != "" && r.newNodeHelps(s) {
			cause += fmt.Sprintf(". The outcome depends on %s: a new node like %s would fit the pod",
				autoscaler, s.Spec.NodeName)
			if verdict == Stranded {
				verdict = NeedsNode
			}
		}
		s.add(verdict, cause, r.choose(s))
	}
}

// karpenterPool is the label that Karpenter gives the nodes that it manages.
const karpenterPool = "karpenter.sh/nodepool"

// autoscalerOf names the autoscaler that may add a node for a pod, or returns "".
func (c *check) autoscalerOf(s *subject) string {
	switch {
	case c.nodes[s.Spec.NodeName].Labels[karpenterPool] != "":
		return "Karpenter"
	case c.HasClusterAutoscaler:
		return "Cluster Autoscaler"
	default:
		return ""
	}
}

// checkData finds the pods that could start on another node, but without their data.
func (c *check) checkData() {
	for _, s := range c.subjects {
		if s.successor == nil {
			continue
		}
		for _, use := range c.Storage.Uses(s.Pod) {
			pv := use.Volume
			if pv == nil || pv.Spec.HostPath == nil || pv.Spec.NodeAffinity != nil || use.Source.Ephemeral != nil {
				continue
			}
			s.add(Uncertain, fmt.Sprintf("claim %q is bound to the hostPath volume %q, which has no node affinity, so on "+
				"another node the pod may start with an empty directory", use.ClaimName, pv.Name), fix{
				text: fmt.Sprintf("Unless all nodes mount the volume's directory from one server, stop the pod, and copy the "+
					"directory from node %q to the node that will run the pod", s.Spec.NodeName),
			})
		}
	}
}

// checkPreemption withdraws Safe from every successor if some pod may preempt others. The preempted pods would then
// look for nodes too, and the rehearsal does not include them.
func (c *check) checkPreemption() {
	i := slices.IndexFunc(c.subjects, func(s *subject) bool { return s.prospect.MayPreempt })
	if i < 0 {
		return
	}
	preemptor := c.subjects[i]
	for _, s := range c.subjects {
		if s.successor != nil && s.verdict() == Safe {
			s.add(Uncertain, fmt.Sprintf("the scheduler may preempt other pods to make room for pod %q, which has priority "+
				"%d, and those pods may then take this pod's room", nameOf(preemptor),
				corev1helpers.PodPriority(preemptor.successor)),
				fix{text: fmt.Sprintf("Fix the problem of pod %q first", nameOf(preemptor))})
		}
	}
}

// isLocal reports whether a PV can be used on some nodes only, for a cause other than its zone.
func isLocal(pv *corev1.PersistentVolume) bool {
	return pv != nil && pv.Spec.NodeAffinity != nil &&
		(pv.Spec.Local != nil || pv.Spec.HostPath != nil || volume.AffinityZones(pv.Spec.NodeAffinity) == nil)
}
