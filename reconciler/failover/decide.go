package failover

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/taint"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// LabelFailover keeps Moorage from failing a Node over, unless its value is "true".
const LabelFailover = volume.Prefix + "failover"

const (
	// confirmAfter is how long the cloud must have reported the machine off. A single reading may be from before a
	// restart.
	confirmAfter = 2 * time.Second
	// notReadyWithin is how long the node lifecycle controller may take to mark a dead node NotReady. Until then, only
	// Moorage's taint keeps the scheduler from sending the pods back to that node.
	notReadyWithin = time.Minute
)

// Decide returns the next step for a machine.
func Decide(s Snapshot, now time.Time) engine.Step {
	if !s.suspect() {
		return engine.Done(reason.Settled.Withf("node %q has no disk on a machine that is silent", s.Machine.Node))
	}
	if why, shouldRemoveTaint := s.shouldRemoveTaint(now); shouldRemoveTaint {
		return engine.Patch(s.Node, why, func(node *corev1.Node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, volume.IsFailoverTaint)
		}).WithEvent(s.Node)
	}
	switch {
	case taint.NeedsUpgrade(s.Node):
		why := reason.FailoverUnderWay.Withf("the taint of node %q no longer evicts pods, because Moorage deletes them",
			s.Machine.Node)
		return engine.Patch(s.Node, why, taint.Upgrade)
	case s.Power.State == power.Unanswered:
		return s.awaitPower(engine.Wait(reason.Confirming.Withf("asking the cloud about %s", s.title())), s.Power.After)
	case !s.holdsDisks() && (len(s.OtherPods) == 0 || !s.Power.State.ProvenOff()):
		return s.pollPower(now, reason.FailoverUnderWay.Withf(
			"node %q stays out of service until its disks are detached and it is marked not Ready", s.Machine.Node))
	case !s.Power.State.ProvenOff():
		return s.waitForProof(now)
	case now.Before(s.provenAt()):
		return engine.WaitUntil(s.provenAt(),
			reason.NodeSilent.Withf("%s seems to be off, and Moorage is confirming that", s.title()))
	}
	if why, forbidden := s.forbidden(); forbidden {
		return s.withAllEvents(s.pollPower(now, why))
	}
	step := s.nextForcedStep(now)
	if step.Harm == "" {
		return step
	}
	return s.recheckBefore(step, now)
}

// suspect reports whether to ask the cloud about the machine. A missing Node counts as a stale Lease.
func (s Snapshot) suspect() bool {
	switch {
	case s.Node == nil:
		return s.holdsDisks()
	case volume.FailingOver(s.Node):
		return s.Heartbeat.Known() // A new leader knows nothing about the Lease until its first sweep.
	default:
		return s.Heartbeat.Missed() && s.holdsDisks()
	}
}

// holdsDisks reports whether the machine still has pods or disks that, if it is dead, only a forced step can remove.
func (s Snapshot) holdsDisks() bool {
	if s.Node == nil {
		return len(s.Pods) > 0 || slices.ContainsFunc(s.Attachments, Attachment.notDeleted)
	}
	return len(s.Pods) > 0 || len(s.Node.Status.VolumesInUse) > 0
}

func (a Attachment) notDeleted() bool { return a.DeletionTimestamp == nil }

// shouldRemoveTaint reports whether Moorage's taint must be removed. If the machine still holds disks, the taint is
// removed as soon as the machine seems to be back. Stock's attach controller treats any out-of-service taint as
// permission to detach a mounted disk (P5).
func (s Snapshot) shouldRemoveTaint(now time.Time) (reason.Reason, bool) {
	if !volume.FailingOver(s.Node) {
		return reason.Reason{}, false
	}
	name := s.Machine.Node
	back := !s.Heartbeat.Missed() ||
		slices.Contains([]power.State{power.Running, power.Unsettled, power.Unconfirmed}, s.Power.State)
	switch {
	case s.optedOut():
		return reason.FailoverCalledOff.Withf("node %q has been given the label %s, so its taint is removed",
			name, LabelFailover), true
	case s.holdsDisks():
		return reason.FailoverCalledOff.Withf(
			"%s is no longer off, so the node keeps its remaining pods and disks, and its taint is removed",
			s.title()), back
	default:
		closed := !volume.Ready(s.Node) || !now.Before(s.taintedAt().Add(notReadyWithin))
		finished := len(s.Attachments) == 0 && (back || closed && len(s.OtherPods) == 0)
		return reason.FailoverFinished.Withf("node %q has given up its disks, so its taint is removed", name), finished
	}
}

// provenAt returns when both signals, the stale Lease and the power state, will have lasted long enough to be proof.
func (s Snapshot) provenAt() time.Time {
	at := s.Power.OffSince
	if s.Power.State != power.Terminated { // A terminated machine cannot restart, so it needs no confirmation.
		at = at.Add(confirmAfter)
	}
	if s.Node != nil && s.Heartbeat.StaleAt().After(at) {
		return s.Heartbeat.StaleAt()
	}
	return at
}

// nextForcedStep returns the next step of a failover. The taint comes first, so that the replacement of a deleted pod
// is not scheduled to the same node.
func (s Snapshot) nextForcedStep(now time.Time) engine.Step {
	if s.Node != nil && !s.tainted() {
		why := reason.FailoverStarted.Withf(
			"%s is %s and has stopped its heartbeat. The node is tainted out of service, and its pods are force-deleted",
			s.title(), s.Power.State)
		return engine.Patch(s.Node, why, func(node *corev1.Node) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
				Key: corev1.TaintNodeOutOfService, Value: volume.FailoverTaintValue, Effect: corev1.TaintEffectNoSchedule,
				TimeAdded: &metav1.Time{Time: now},
			})
		}).WithEvent(s.Node).Destructive(duty.ForcesDetach, s.nodeRef())
	}
	for _, pod := range s.Pods {
		if !now.Before(s.deletableAt(pod)) {
			return s.removePod(pod, now)
		}
	}
	if s.Node == nil {
		return s.deleteAttachments(now)
	}
	if len(s.Node.Status.VolumesInUse) > 0 {
		why := reason.VolumesInUseCleared.Withf("%s is %s, and so has no volume mounted", s.title(), s.Power.State)
		return engine.PatchStatus(s.Node, why, func(node *corev1.Node) { node.Status.VolumesInUse = nil }).
			WithEvent(s.Node).Destructive(duty.ForcesDetach, s.nodeRef())
	}
	for _, pod := range s.OtherPods {
		if !now.Before(s.taintedAt().Add(toleratedFor(pod))) {
			return s.removePod(pod, now)
		}
	}
	why := reason.FailoverUnderWay.Withf(
		"the pod was sent to node %q, whose machine is %s, and will be force-deleted. Do not let it tolerate the taint %s",
		s.Machine.Node, s.Power.State, corev1.TaintNodeOutOfService)
	return withPodEvents(s.pollPower(now, why), s.Pods)
}

// deleteAttachments deletes the VolumeAttachments of a machine that has no Node, so that its disks need not wait for
// --force-detach-after.
func (s Snapshot) deleteAttachments(now time.Time) engine.Step {
	for _, a := range s.Attachments {
		if a.notDeleted() && (!s.Policy.Replace || !a.Disk.ReportedOn(s.Successor)) { // P6
			why := reason.AttachmentAbandoned.Withf("disk %s is being detached from %s, which is %s",
				a.Disk, s.title(), s.Power.State)
			return engine.Delete(a.VolumeAttachment, why).WithEvent(a.VolumeAttachment).
				Destructive(duty.ForcesDetach, s.nodeRef())
		}
	}
	return s.pollPower(now, reason.FailoverUnderWay.Withf(
		"the status of node %q has yet to drop the disks of the machine that had its name", s.Machine.Node))
}

func (s Snapshot) nodeRef() cache.Ref { return cache.Ref{Kind: cache.Node, Name: s.Machine.Node} }

func (s Snapshot) tainted() bool { return volume.FailingOver(s.Node) || volume.OutOfService(s.Node) }

// taintedAt returns when the out-of-service taint was added, or zero if the taint has no timeAdded.
func (s Snapshot) taintedAt() time.Time {
	for _, taint := range s.Node.Spec.Taints {
		if taint.Key == corev1.TaintNodeOutOfService && taint.TimeAdded != nil {
			return taint.TimeAdded.Time
		}
	}
	return time.Time{}
}

func (s Snapshot) optedOut() bool {
	return slices.ContainsFunc([]*corev1.Node{s.Node, s.Successor}, func(node *corev1.Node) bool {
		return OptsOut(node, LabelFailover)
	})
}

// OptsOut reports whether a Node has the label with any value other than "true". An unknown value opts out, so that a
// mistyped label never causes a pod to be deleted.
func OptsOut(node *corev1.Node, label string) bool {
	return node != nil && metav1.HasLabel(node.ObjectMeta, label) && !strings.EqualFold(node.Labels[label], "true")
}
