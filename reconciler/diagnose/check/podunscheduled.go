package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

var unscheduledChecks = []check[podSubject]{
	{name: "scheduling gate", when: podSubject.isUnscheduled, find: podGated},
	{name: "unscheduled for its claims", when: podSubject.isUnscheduled, find: podWaitsForClaims},
	{name: "its volume's node is gone", when: podSubject.isUnscheduled, needs: needsStorage, find: podVolumeNodeGone},
	{
		name: "rollout waits for itself", when: podSubject.awaitsOtherPod,
		needs: needs{facts.NeedStorage, facts.NeedWorkloads}, find: podWaitsForPredecessor,
	},
	{name: "ReadWriteOncePod claim in use", when: podSubject.isUnscheduled, find: podWaitsForExclusiveClaim},
	{name: "no node takes its volumes", when: podSubject.isUnscheduled, needs: needsStorage, find: podFitsNoNode},
	{
		name: "driver reports no capacity", when: podSubject.isUnscheduled, needs: needsStorage, find: podLacksCapacityReport,
	},
	{name: "scheduler silent", when: podSubject.isUnscheduled, needs: needsEvents, find: schedulerSilent},
	{name: "refused by each node", when: podSubject.isUnscheduled, needs: needsStorage, find: podRefusedByNodes},
	{name: "unscheduled, nodes unknown", when: podSubject.isUnscheduled, find: podUnscheduled},
}

func (s podSubject) isUnscheduled() bool { return s.pod.Spec.NodeName == "" }

// schedulerSays returns the scheduler's last refusal, or "".
func (s podSubject) schedulerSays() string {
	for _, c := range s.pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	if event := s.LastEvent(s.pod, "FailedScheduling"); event != nil {
		return event.Message
	}
	return ""
}

// notScheduled is stuck at once if no node can take the pod's volumes, and otherwise after the usual patience.
func (s podSubject) notScheduled(format string, args ...any) *finding {
	cause := fmt.Sprintf("pod %q cannot be scheduled", s.pod.Name) + fmt.Sprintf(format, args...)
	if s.volumesFitNoNode() {
		return s.stuck(reason.NoNodeFits.Withf("%s", cause)).quoting(s.schedulerSays())
	}
	return s.stuckAfter(s.Patience, reason.WaitForPodScheduled.Withf("%s", cause)).quoting(s.schedulerSays())
}

func (s podSubject) volumesFitNoNode() bool {
	return !s.Limited && len(s.uses) > 0 && len(s.nodes()) > 0 &&
		!slices.ContainsFunc(s.nodes(), func(node knownNode) bool { return s.plan().Check(node.info) == nil })
}

func podGated(s podSubject) *finding {
	if len(s.pod.Spec.SchedulingGates) == 0 {
		return nil
	}
	return s.waiting(reason.WaitForPodScheduled.Withf("pod %q is not scheduled until its scheduling gate %s is removed",
		s.pod.Name, s.pod.Spec.SchedulingGates[0].Name))
}

func podWaitsForClaims(s podSubject) *finding {
	isUnbound := func(use cache.Use) bool {
		return use.ClaimName != "" && (use.Claim == nil || use.Claim.Status.Phase != corev1.ClaimBound)
	}
	claimIsUnderWay := s.below.State == diagnosis.Waiting && s.below.Reason != reason.WaitForPodScheduled.Name &&
		slices.ContainsFunc(s.uses, isUnbound)
	if s.below.State != diagnosis.Stuck && !claimIsUnderWay {
		return nil
	}
	return s.waiting(reason.WaitForPodScheduled.Withf("pod %q is not scheduled until its volumes are ready", s.pod.Name)).
		quoting(s.schedulerSays())
}

// pinnedNode returns the one node name or hostname that a PV's node affinity allows, or "".
func pinnedNode(pv *corev1.PersistentVolume) string {
	if pv == nil || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil ||
		len(pv.Spec.NodeAffinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	term := pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0]
	for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
		// Local drivers have keys of their own, such as topology.topolvm.io/node and openebs.io/nodename.
		namesNode := slices.ContainsFunc([]string{"hostname", "/node", "/nodename", "/nodeid", "metadata.name"},
			func(suffix string) bool { return strings.HasSuffix(r.Key, suffix) })
		if namesNode && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}

func podVolumeNodeGone(s podSubject) *finding {
	for _, use := range s.uses {
		node := pinnedNode(use.Volume)
		if node == "" || use.Claim == nil || s.someNodeReaches(use.Volume) {
			continue
		}
		if s.Nodes.Get("", node) != nil {
			return s.notScheduled(": volume %q of claim %q is on node %q, but that node's labels do not match "+
				"the volume's nodeAffinity", use.Volume.Name, use.ClaimName, node).
				fix("Give node %q the label that the volume requires. To see that label, run: %s "+
					"-o 'jsonpath={.spec.nodeAffinity}'", node, command("kubectl get", volumeObject(use.Volume)))
		}
		f := s.notScheduled(": the data of claim %q is on the local storage of node %q, and that node is gone. "+
			"Volume %q can be used nowhere else", use.ClaimName, node, use.Volume.Name)
		f.fix("If the machine or its disk still exists, let it join the cluster again as node %q. "+
			"Otherwise the data is lost: give the pod an empty volume, and restore from a replica or a backup", node)
		return f.lastResort(
			command("kubectl delete", claimObject(use.Claim))+" --wait=false && "+deletePodCommand(s.pod),
			"This gives up the data of claim %q. A StatefulSet then creates an empty claim on another node. "+
				"For any other workload, create the claim again yourself", use.ClaimName)
	}
	return nil
}

func (s podSubject) awaitsOtherPod() bool {
	return s.isUnscheduled() && hasController(s.pod) && slices.ContainsFunc(s.uses,
		func(use cache.Use) bool { return s.otherUser(use) != nil })
}

// otherUser returns another pod that has the same claim on a node, or nil.
func (s podSubject) otherUser(use cache.Use) *corev1.Pod {
	return findFirst(SortedByName(s.PodsNaming(s.pod.Namespace, use.ClaimName)), func(other *corev1.Pod) bool {
		return other.UID != s.pod.UID && other.Spec.NodeName != "" && !volume.Ended(other)
	})
}

func podWaitsForPredecessor(s podSubject) *finding {
	deployment, old := s.findPredecessor(s.pod)
	if old == nil || s.schedulerSays() == "" {
		return nil
	}
	return offerRecreate(s.notScheduled(": its predecessor, pod %q, still has the volume on node %q",
		old.Name, old.Spec.NodeName), deployment)
}

// findPredecessor returns the pod of the same Deployment that has one of this pod's single-node volumes, and that is
// stopped only once this pod runs.
func (c *Checker) findPredecessor(pod *corev1.Pod) (deployment diagnosis.Object, old *corev1.Pod) {
	for _, use := range c.Uses(pod) {
		if use.Volume == nil || volume.MultiAttach(use.Volume) {
			continue
		}
		for _, other := range c.PodsNaming(pod.Namespace, use.ClaimName) {
			if deployment, rollsOut := c.findRollout(pod, other); rollsOut && other != pod {
				return deployment, other
			}
		}
	}
	return deployment, nil
}

func offerRecreate(f *finding, deployment diagnosis.Object) *finding {
	f.Cause += fmt.Sprintf(". Deployment %q stops the old pod only after the new pod is ready, so the rollout never ends",
		deployment.Name)
	return f.fix("Set the strategy of Deployment %q to Recreate, so that each rollout stops the old pod first. "+
		"Make the same change in its manifest", deployment.Name).
		run(patchCommand(deployment, `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`))
}

func podWaitsForExclusiveClaim(s podSubject) *finding {
	for _, use := range s.uses {
		if use.Claim == nil || !slices.Contains(use.Claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			continue
		}
		if other := s.otherUser(use); other != nil {
			return s.notScheduled(": claim %q is ReadWriteOncePod, and pod %q on node %q uses it",
				use.ClaimName, other.Name, other.Spec.NodeName).
				fix("Stop pod %q, or give pod %q a claim of its own", other.Name, s.pod.Name)
		}
	}
	return nil
}

func podFitsNoNode(s podSubject) *finding {
	if !s.volumesFitNoNode() {
		return nil
	}
	return podRefusedByNodes(s)
}

// noFreeStorage is the scheduler's refusal for a driver that tracks its capacity.
const noFreeStorage = "did not have enough free storage"

func podLacksCapacityReport(s podSubject) *finding {
	if !strings.Contains(s.schedulerSays(), noFreeStorage) {
		return nil
	}
	for _, use := range s.uses {
		if use.Claim == nil || use.Volume != nil {
			continue
		}
		class := s.Classes.Get("", volume.ClassOf(use.Claim))
		if class == nil {
			continue
		}
		driver := s.Drivers.Get("", class.Provisioner)
		if driver != nil && ptr.Deref(driver.Spec.StorageCapacity, false) && s.Details.LacksCapacityReports(class.Name) {
			return s.notScheduled(": CSIDriver %q has storageCapacity: true, but has published no CSIStorageCapacity for "+
				"StorageClass %q. The scheduler therefore sees no free storage for claim %q",
				driver.Name, class.Name, use.ClaimName).
				fix("Run the driver's provisioner with --enable-capacity, or set storageCapacity to false in CSIDriver %q. %s",
					driver.Name, s.provisionerOf(volume.DriverOf(class.Provisioner)).checkRunning())
		}
	}
	return nil
}

func schedulerSilent(s podSubject) *finding {
	if s.schedulerSays() != "" {
		return nil
	}
	name := cmp.Or(s.pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
	f := s.stuckAfter(s.Patience,
		reason.WaitForPodScheduled.Withf("scheduler %q has not looked at pod %q", name, s.pod.Name))
	if name == corev1.DefaultSchedulerName {
		return f.orCheckRunning(controlPlane("kube-scheduler"))
	}
	return f.fix("Start scheduler %q, or remove spec.schedulerName from the pod's template", name)
}

func podRefusedByNodes(s podSubject) *finding {
	if len(s.nodes()) == 0 {
		return s.notScheduled(": the cluster has no nodes").fix("Add a node")
	}
	survey := s.surveyNodes()
	f := s.notScheduled(". %s", survey.describe())
	f.Check = survey.best().kind()
	return survey.advise(f)
}

func podUnscheduled(s podSubject) *finding {
	f := s.notScheduled("").fix("%s", askAdministrator(s.object))
	if strings.Contains(f.CloudError, "Insufficient") {
		f.Action = "Some nodes lack the resources that the scheduler names, so lower the pod's requests if you can. " +
			f.Action
	}
	return f
}
