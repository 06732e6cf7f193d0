package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// The failover and fence duties decide on what the cloud says, so their causes come from their events.
var (
	failoverHolds = []string{
		reason.FailoverHeld.Name, reason.FailoverCapped.Name, reason.FailoverOptedOut.Name, reason.FailoverNotEnabled.Name,
	}
	fenceReasons = []string{reason.Fencing.Name, reason.FenceHeld.Name, reason.FenceNotEnabled.Name}
)

type nodeSubject struct {
	subject
	// node is nil if it is gone, or if another machine has its name.
	node *corev1.Node
	// asked is set if the question is about the node itself, and not about one of its pods or disks.
	asked bool
}

var nodeChecks = newList("node", []check[nodeSubject]{
	{name: "has no disks", when: nodeSubject.isAsked, find: nodeHasNoDisks},
	{name: "gone", find: nodeGone},
	{name: "failing over", when: nodeSubject.isDown, find: nodeFailingOver},
	{name: "paused", when: nodeSubject.isDown, needs: needsEvents, find: nodePaused},
	{name: "failover held", when: nodeSubject.isDown, needs: needsEvents, find: nodeFailoverHeld},
	{name: "not Ready", when: nodeSubject.isDown, find: nodeNotReady},
	{name: "drained but for DaemonSets", when: nodeSubject.isAsked, find: nodeKeepsDaemonSetVolumes},
	{name: "Ready", find: nodeReady},
})

// Node checks a node as the place of a pod or a disk. node is nil if it is gone.
func (c *Checker) Node(name string, node *corev1.Node) diagnosis.Finding {
	return nodeChecks.run(c.nodeSubject(name, node))
}

// WholeNode checks a node with all its pods and disks.
func (c *Checker) WholeNode(name string) diagnosis.Finding {
	s := c.nodeSubject(name, c.Nodes.Get("", name))
	s.asked = true
	return nodeChecks.run(s)
}

func (c *Checker) nodeSubject(name string, node *corev1.Node) nodeSubject {
	s := nodeSubject{subject: subject{Checker: c, object: diagnosis.Object{Kind: diagnosis.Node, Name: name}}, node: node}
	if node != nil {
		s.since = lastLifecycleChange(node)
		for _, condition := range node.Status.Conditions {
			s.since = engine.Latest(s.since, condition.LastTransitionTime.Time)
		}
	}
	return s
}

func (s nodeSubject) isAsked() bool { return s.asked }

func (s nodeSubject) isDown() bool { return !volume.Ready(s.node) }

// podsWithVolumes returns the unfinished pods on the node that name a claim.
func (s nodeSubject) podsWithVolumes() []*corev1.Pod {
	return SortedByName(slices.DeleteFunc(s.PodsOn(s.object.Name),
		func(pod *corev1.Pod) bool { return volume.Ended(pod) || len(pod.Spec.Volumes) == 0 }))
}

func describePods(pods []*corev1.Pod) string {
	var clauses []string
	for _, pod := range pods[:min(len(pods), maxNamed)] {
		clause := fmt.Sprintf("pod %s/%s", pod.Namespace, pod.Name)
		if claims := volume.ClaimNames(pod); len(claims) > 0 {
			clause += " with claim " + terminal.AbbreviateList(claims)
		}
		clauses = append(clauses, clause)
	}
	if len(pods) > maxNamed {
		clauses = append(clauses, fmt.Sprintf("%d more pods", len(pods)-maxNamed))
	}
	return strings.Join(clauses, "; ")
}

// withPods adds the pods and claims that the node has, if the question is about the node.
func (s nodeSubject) withPods(f *finding) *finding {
	if pods := s.podsWithVolumes(); s.asked && len(pods) > 0 {
		f.Cause += ". On the node: " + describePods(pods)
	}
	return f
}

func nodeHasNoDisks(s nodeSubject) *finding {
	name := s.object.Name
	switch {
	case len(s.AttachmentsOn(name)) > 0 || len(s.podsWithVolumes()) > 0:
		return nil
	case s.node == nil:
		return s.idle("node %q no longer exists, and no disk is attached to it", name)
	case s.isDown():
		return s.idle("node %q is not Ready. No disk is attached to it, and no pod on it uses a volume", name)
	default:
		return s.idle("no disk is attached to node %q, and no pod on it uses a volume", name)
	}
}

// nodeGone is fine, because each attachment that is left has its own finding.
func nodeGone(s nodeSubject) *finding {
	if s.node != nil {
		return nil
	}
	return s.withPods(s.fine("node %q no longer exists", s.object.Name))
}

func nodeFailingOver(s nodeSubject) *finding {
	if !volume.OutOfService(s.node) && !volume.FailingOver(s.node) {
		return nil
	}
	return s.withPods(s.waiting(reason.FailoverUnderWay.Withf(
		"node %q is tainted out of service, and its disks are being detached", s.node.Name)))
}

// down is the finding for a node that is not Ready. Its last resort does by hand what the failover duty does.
func (s nodeSubject) down(why reason.Reason) *finding {
	return s.withPods(s.because(why)).
		lastResort(volume.TaintCommand(s.node.Name), "Run this only once the machine of node %q is off. "+
			"It evicts the node's pods and detaches its disks by force, which corrupts them if the machine still writes. "+
			"Remove the taint again once the node is repaired", s.node.Name)
}

func (s nodeSubject) whyNotReady() reason.Reason {
	return reason.NodeNotReady.Withf("node %q is not Ready. Its pods and disks stay there, "+
		"because its machine may still be writing", s.node.Name)
}

// nodePaused ignores a pause after a restore of etcd, during which failover goes on.
func nodePaused(s nodeSubject) *finding {
	pause := s.Pause().Requested()
	if !pause.Holds(s.Now) {
		return nil
	}
	event := s.LastWarning(s.node, pause.Since, reason.Paused.Name)
	if event == nil {
		return nil
	}
	return s.down(quoted(event)).fix("The node is failed over once Moorage is resumed. " +
		"That also starts all other steps that the pause has held back. To list them, run: moorage resume --dry-run. " +
		"Then run: moorage resume")
}

func nodeFailoverHeld(s nodeSubject) *finding {
	since := s.since.Add(-time.Minute) // Moorage notices a silent node before Kubernetes marks it not Ready.
	held, fence := s.LastWarning(s.node, since, failoverHolds...), s.LastWarning(s.node, since, fenceReasons...)
	if held == nil && fence == nil {
		return nil
	}
	why := s.whyNotReady()
	if held != nil {
		why = quoted(held)
	}
	if fence != nil {
		why.Message += ". " + capitalize(fence.Message)
	}
	f := s.down(why)
	if fence != nil && fence.Reason == reason.FenceHeld.Name { // A plain stop may be impossible.
		return f.fix("Bring node %q back. If it does not recover, shut its machine down yourself. "+
			"The text under Why says what kept Moorage from doing so, and what works instead", s.node.Name)
	}
	if held != nil && (held.Reason == reason.FailoverOptedOut.Name || held.Reason == reason.FailoverNotEnabled.Name) {
		return f.fix("Moorage does not fail node %q over. Start its machine, or check that the machine is off and use "+
			"the last resort", s.node.Name)
	}
	if held != nil && held.Reason == reason.FailoverCapped.Name {
		return f.fix("Wait for the other failovers, because Moorage limits how many run at once. "+
			"If the pods cannot wait, check that the machine of node %q is off, and use the last resort", s.node.Name)
	}
	return f.fix("%s", s.fixDownNode())
}

func (s nodeSubject) fixDownNode() string {
	machine := "its machine"
	if id := s.node.Spec.ProviderID; id != "" {
		machine += " (" + id + ")"
	}
	then := "Once the machine is off, use the last resort, so that the pods can start elsewhere"
	if s.Settings.Does(config.Failover) {
		then = "Moorage fails the node over once the cloud confirms that the machine is off"
	}
	return fmt.Sprintf("Bring node %q back, or stop %s. %s", s.node.Name, machine, then)
}

func nodeNotReady(s nodeSubject) *finding { return s.down(s.whyNotReady()).fix("%s", s.fixDownNode()) }

func daemonSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner.Name
	}
	return ""
}

// nodeKeepsDaemonSetVolumes is for tools that wait until a drained node has no attachment
// (kubernetes-sigs/cluster-api#6285).
func nodeKeepsDaemonSetVolumes(s nodeSubject) *finding {
	hasNoDisk := func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(s.DisksOf(pod), func(disk volume.Disk) bool {
			return s.Attachments.Get("", disk.AttachmentName(s.node.Name)) != nil
		})
	}
	if !s.node.Spec.Unschedulable {
		return nil
	}
	pods := slices.DeleteFunc(s.podsWithVolumes(), hasNoDisk)
	if len(pods) == 0 || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return daemonSetOf(pod) == "" }) {
		return nil
	}
	set := daemonSetOf(pods[0])
	why := reason.DrainKeepsVolumes.Withf("node %q is cordoned, and keeps a disk attached for %s. "+
		"That pod belongs to DaemonSet %q, so a drain does not evict it. A tool that removes the node only after its disks "+
		"are detached, such as Cluster API, waits for ever",
		s.node.Name, describePods(pods), set)
	f := s.from(time.Time{}).waiting(why) // A cordon alone may be routine maintenance.
	if s.node.DeletionTimestamp != nil {
		f = s.from(lastLifecycleChange(s.node)).stuckAfter(s.Patience, why)
	}
	f.advisesWaiting = true
	return f.fix("To remove the node, give DaemonSet %q a node affinity that excludes node %q, or make the tool stop "+
		"waiting (in Cluster API, set the Machine's nodeVolumeDetachTimeout). To keep the node, run: kubectl uncordon %s",
		set, s.node.Name, terminal.ShellWord(s.node.Name))
}

func nodeReady(s nodeSubject) *finding {
	if s.node.Spec.Unschedulable {
		return s.withPods(s.fine("node %q is Ready, and cordoned", s.node.Name))
	}
	return s.withPods(s.fine("node %q is Ready", s.node.Name))
}
