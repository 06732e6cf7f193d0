package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// runs is a pod's outcome. Its phase stays Running through a restart of its node, while its containers wait for their
// mounts.
func runs(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(containers(pod), func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil })
}

// mostLinks bounds the volumes that are followed for one pod.
const mostLinks = 256

func (w *Explainer) podChain(pod *corev1.Pod) diagnosis.Link {
	about, link := named(diagnosis.Pod, pod), diagnosis.Link{Summary: phaseOf(pod, pod.Status.Phase) + ", not scheduled"}
	if pod.Spec.NodeName != "" {
		link.Summary = phaseOf(pod, pod.Status.Phase) + ", on node " + pod.Spec.NodeName
	}
	uses := w.Uses(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		link.Finding = w.stopping(pod)
	case volume.Ended(pod):
		link.Finding = idle(about, "it has finished, and needs its volumes no more")
		return link
	default:
		shown := uses
		if len(uses) > mostLinks {
			shown = slices.DeleteFunc(slices.Clone(uses), func(use cache.Use) bool { return !w.notInPlace(use) })
			shown = shown[:min(len(shown), mostLinks)]
			link.Summary += fmt.Sprintf(", with %d volumes, of which %d that are not in place are shown", len(uses), len(shown))
		}
		for _, use := range shown {
			link.Links = append(link.Links, w.useChain(use))
		}
		link.Finding = w.podFinding(pod, uses, link.Worst())
	}
	// A silent kubelet starts and stops nothing, whatever kind of volume the pod has.
	if node := w.Nodes.Get("", pod.Spec.NodeName); node != nil && !runs(pod) && !volume.Ready(node) {
		if silent := w.nodeLink(node.Name, node); link.Worst().Object != silent.Object {
			link.Links = append(link.Links, silent)
		}
	}
	return link
}

// podFinding is what stands in a pod's way besides the links below it, of which below is the worst.
func (w *Explainer) podFinding(pod *corev1.Pod, uses []cache.Use, below diagnosis.Finding) diagnosis.Finding {
	about, since := named(diagnosis.Pod, pod), lastLifecycleChange(pod)
	switch {
	case runs(pod) && len(uses) == 0:
		return idle(about, "it has no persistent volume")
	case w.lostMount(pod) != nil:
		f := stuckNow(about, reason.DiskDetachedOutside.Withf(
			"disk %s was detached outside Kubernetes while pod %q had it mounted, and that mount does not recover",
			w.lostMount(pod).Disk, pod.Name), time.Time{})
		if slices.ContainsFunc(uses,
			func(use cache.Use) bool { return use.Claim != nil && use.Claim.DeletionTimestamp != nil }) {
			return atRisk(f, deletePod(pod),
				"a claim of this pod has been deleted, and its data may be erased when the pod stops")
		}
		return restart(f, pod)
	case runs(pod):
		return fine(about, "it has its volumes")
	}
	plan := placement.Prepare(w.Cluster, pod, placement.Options{ZoneMap: w.Settings.ZoneMap, Now: w.Now})
	for _, check := range []func() (reason.Reason, bool){plan.Conflict, plan.Excluded} {
		if why, hopeless := check(); hopeless && !w.Limited {
			return w.orMove(w.because(about, why, since), pod, uses)
		}
	}
	if pod.Spec.NodeName == "" {
		return w.unscheduled(pod, uses, plan, below)
	}
	// Stock attaches what Moorage does not, so in beside mode only an unreadable ID is hopeless.
	unreadable := slices.ContainsFunc(uses, func(use cache.Use) bool { return use.Malformed != nil })
	if step := attachdetach.DecidePod(w.attacher.Pod(cache.RefOf(pod), engine.Pass{}), w.Now); step.Why.Trouble &&
		(unreadable || w.replaces()) {
		return w.because(about, step.Why, since)
	}
	if below.State.Worse(diagnosis.Idle) && slices.ContainsFunc(uses, w.notInPlace) {
		return fine(about, "") // The link below speaks for it.
	}
	return w.starting(pod)
}

// lostMount returns the use of a disk that was pulled from under a running pod, or nil.
func (w *Explainer) lostMount(pod *corev1.Pod) *cache.Use {
	for _, use := range w.Uses(pod) {
		if va := w.Attachments.Get("", use.Disk.AttachmentName(pod.Spec.NodeName)); va != nil &&
			strings.Contains(va.Annotations[volume.AnnLostMounts], string(pod.UID)) {
			return &use
		}
	}
	return nil
}

// deletePod does not wait for a pod that may come back under its name: kubectl can then wait for ever
// (kubernetes/kubernetes#135562).
func deletePod(pod *corev1.Pod) string {
	line := command("kubectl delete", named(diagnosis.Pod, pod))
	if metav1.GetControllerOfNoCopy(pod) != nil {
		line += " --wait=false"
	}
	return line
}

// restart has a pod made anew. An ephemeral volume would go with it.
func restart(f diagnosis.Finding, pod *corev1.Pod) diagnosis.Finding {
	line := deletePod(pod)
	switch f = toDo(f, "The pod's owner creates it anew"); {
	case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }):
		return atRisk(f, line, "the data of its ephemeral volume goes with the pod")
	case metav1.GetControllerOfNoCopy(pod) != nil:
		return mendedBy(f, line)
	default:
		return f
	}
}

func (w *Explainer) notInPlace(use cache.Use) bool {
	switch node := use.Pod.Spec.NodeName; {
	case w.Limited:
		return use.ClaimName != "" &&
			(use.Claim == nil || use.Claim.Status.Phase != corev1.ClaimBound || use.Claim.DeletionTimestamp != nil)
	case use.ClaimName != "" && !use.Mountable():
		return true
	case use.Disk.IsZero() || !w.NeedsAttach(use.Disk.Driver):
		return false
	default:
		va := w.Attachments.Get("", use.Disk.AttachmentName(node))
		return va == nil || !va.Status.Attached || va.DeletionTimestamp != nil || !use.Disk.ReportedOn(w.Nodes.Get("", node))
	}
}

// starting quotes the kubelet. Only the newest event counts, as any progress ends what came before.
func (w *Explainer) starting(pod *corev1.Pod) diagnosis.Finding {
	about, since := named(diagnosis.Pod, pod), lastLifecycleChange(pod)
	for _, c := range containers(pod) {
		if waits := c.State.Waiting; waits != nil &&
			!slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waits.Reason) {
			return stuckNow(about,
				reason.PodNotStarted.Withf("its volumes are mounted, but the kubelet says of container %q: %s %s",
					c.Name, waits.Reason, waits.Message), since)
		}
	}
	if volume.HasRunningContainer(pod) {
		return waiting(about, reason.PodNotStarted.Withf("its volumes are mounted, and its containers are starting"), since)
	}
	last := w.latest(pod, func(e *corev1.Event) bool {
		return e.Reason != "FailedScheduling" && (w.Limited || e.Reason != reason.AttachStuck.Name)
	})
	switch {
	case last == nil:
	case last.Reason == "Pulling" || last.Reason == "VolumePermissionChangeInProgress":
		return w.after(30*w.Patience, about, reason.PodNotStarted.Withf("the kubelet is at work: %s", last.Message),
			facts.RaisedAt(last))
	case !isWarning(last):
		since = engine.Latest(since, facts.RaisedAt(last))
	case last.Reason == "FailedMount" || last.Reason == "FailedMapVolume":
		f := stuckNow(about, reason.FailedMount.Withf("the kubelet cannot mount its volumes: %s", last.Message), since)
		f.Reason = last.Reason
		return f
	case last.Reason == reason.AttachStuck.Name:
		return stuckNow(about, reason.AttachStuck.Withf("%s", last.Message), since)
	default:
		return stuckNow(about,
			reason.PodNotStarted.Withf("it has not started, and its last event says: %s: %s", last.Reason, last.Message), since)
	}
	return w.because(about, reason.PodNotStarted.Withf("the kubelet of node %q has not started it, and gives no reason",
		pod.Spec.NodeName), since)
}

// stopping is a deleted pod. Its wait begins with the end of its grace period.
func (w *Explainer) stopping(pod *corev1.Pod) diagnosis.Finding {
	about, node := named(diagnosis.Pod, pod), pod.Spec.NodeName
	if len(pod.Finalizers) > 0 && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
		return w.terminating(about, pod, "its controller may lose count of it")
	}
	why := reason.PodNotStopped.Withf(
		"its containers have stopped, and the kubelet of node %q has not finished unmounting its volumes", node)
	if volume.HasRunningContainer(pod) {
		why = reason.PodNotStopped.Withf("the kubelet of node %q has not stopped its containers, which may hang on a volume",
			node)
	}
	f := w.after(w.Patience, about, why, pod.DeletionTimestamp.Time)
	f.Since = lastLifecycleChange(pod)
	f = toDo(f, fmt.Sprintf("%sreads the kubelet's log on node %q, "+
		"and mends the storage or stops whatever keeps the mount busy. A reboot ends it too", admin, node))
	return atRisk(f, deletePod(pod)+" --force --grace-period=0",
		"the mount stays, so a successor could write to a shared volume while this pod still does")
}

func (w *Explainer) missingClaim(use cache.Use) diagnosis.Finding {
	about := diagnosis.Object{Kind: diagnosis.Claim, Namespace: use.Pod.Namespace, Name: use.ClaimName}
	why := reason.ClaimNotThere.Withf("pod %q names claim %q, which does not exist", use.Pod.Name, use.ClaimName)
	if f, moves := w.movingClaim(about); moves {
		return f
	}
	if d, kept := w.deleted(about.Namespace, about.Name); kept && use.Source.Ephemeral == nil {
		return mendedBy(stuckNow(about, why.Withf("pod %q has no claim: %s", use.Pod.Name, keptUntil(d)),
			lastLifecycleChange(use.Pod)), d.Command())
	}
	switch {
	case use.Source.Ephemeral == nil:
		why.Trouble = true
	case w.Claims.Get(about.Namespace, about.Name) != nil:
		why = reason.VolumeTaken.Withf(
			"pod %q needs the name %q for its ephemeral volume, and a claim that is not the pod's has it",
			use.Pod.Name, use.ClaimName)
	default:
		why.Message = fmt.Sprintf("kube-controller-manager has yet to create the claim of ephemeral volume %q",
			use.Source.Name)
		if said, failed := w.reported(use.Pod, time.Time{}, "FailedBinding"); failed {
			why.Trouble, why.Message = true, why.Message+", and says: "+said.Message
		}
		return toDo(w.because(about, why, lastLifecycleChange(use.Pod)),
			admin+"lifts the quota or the policy that refuses the claim")
	}
	return w.because(about, why, lastLifecycleChange(use.Pod))
}
