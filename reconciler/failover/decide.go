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
	// confirmAfter is for how long the cloud must have said "off". One reading may be from before a restart.
	confirmAfter = 2 * time.Second
	// notReadyWithin is how long the node lifecycle controller may take to mark a dead node. Until it has, only our taint
	// keeps the scheduler from sending the pods back.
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
		why := reason.FailoverUnderWay.Withf("the taint of node %q no longer evicts: Moorage deletes its pods by UID",
			s.Machine.Node)
		return engine.Patch(s.Node, why, taint.Upgrade)
	case s.Power.State == power.Unanswered:
		return s.awaitPower(engine.Wait(reason.Confirming.Withf("asking the cloud about %s", s.title())), s.Power.After)
	case !s.holdsDisks() && (len(s.OtherPods) == 0 || !s.Power.State.ProvenOff()):
		return s.poll(now, reason.FailoverUnderWay.Withf(
			"node %q stays out of service until its disks are detached and it is marked not Ready", s.Machine.Node))
	case !s.Power.State.ProvenOff():
		return s.waitForProof(now)
	case now.Before(s.provenAt()):
		return engine.WaitUntil(s.provenAt(),
			reason.NodeSilent.Withf("%s seems to be off, which is yet to be confirmed", s.title()))
	}
	if why, forbidden := s.forbidden(); forbidden {
		return s.withAllEvents(s.poll(now, why))
	}
	step := s.force(now)
	if step.Harm == "" {
		return step
	}
	return s.checked(step, now)
}

// suspect reports whether the machine is worth asking the cloud about. A Node that is gone stands for a stale Lease.
func (s Snapshot) suspect() bool {
	switch {
	case s.Node == nil:
		return s.holdsDisks()
	case volume.FailingOver(s.Node):
		return s.Heartbeat.Known() // A new leader hears of the Lease with its first sweep.
	default:
		return s.Heartbeat.Missed() && s.holdsDisks()
	}
}

// holdsDisks reports whether something is left that only force can take from a dead machine.
func (s Snapshot) holdsDisks() bool {
	if s.Node == nil {
		return len(s.Pods) > 0 || slices.ContainsFunc(s.Attachments, Attachment.stays)
	}
	return len(s.Pods) > 0 || len(s.Node.Status.VolumesInUse) > 0
}

func (a Attachment) stays() bool { return a.DeletionTimestamp == nil }

// shouldRemoveTaint reports whether our taint must go. Where anything is still held it goes as soon as its ground does,
// because stock's attach controller takes any out-of-service taint for leave to detach a mounted disk (P5).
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
		return reason.FailoverCalledOff.Withf("%s is no longer off, so it keeps what it still has and its taint is removed",
			s.title()), back
	default:
		closed := !volume.Ready(s.Node) || !now.Before(s.taintedAt().Add(notReadyWithin))
		finished := len(s.Attachments) == 0 && (back || closed && len(s.OtherPods) == 0)
		return reason.FailoverFinished.Withf("node %q has given up its disks, so its taint is removed", name), finished
	}
}

// provenAt is when both signals will have stood for long enough.
func (s Snapshot) provenAt() time.Time {
	at := s.Power.OffSince
	if s.Power.State != power.Terminated { // No machine comes back from that.
		at = at.Add(confirmAfter)
	}
	if s.Node != nil && s.Heartbeat.StaleAt().After(at) {
		return s.Heartbeat.StaleAt()
	}
	return at
}

// force returns the next forced step. The taint comes first, so that no pod that is deleted is sent back.
func (s Snapshot) force(now time.Time) engine.Step {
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
		if !now.Before(s.due(pod)) {
			return s.remove(pod, now)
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
		if !now.Before(s.taintedAt().Add(tolerates(pod))) {
			return s.remove(pod, now)
		}
	}
	why := reason.FailoverUnderWay.Withf(
		"the pod was sent to node %q, whose machine is %s, and will be force-deleted. Do not let it tolerate the taint %s",
		s.Machine.Node, s.Power.State, corev1.TaintNodeOutOfService)
	return withPodEvents(s.poll(now, why), s.Pods)
}

// deleteAttachments deletes the attachments of a machine that has no Node, which spares them the wait of
// --force-detach-after.
func (s Snapshot) deleteAttachments(now time.Time) engine.Step {
	for _, a := range s.Attachments {
		if a.stays() && (!s.Policy.Replace || !a.Disk.ReportedOn(s.Successor)) { // P6
			why := reason.AttachmentAbandoned.Withf("disk %s is taken from %s, which is %s", a.Disk, s.title(), s.Power.State)
			return engine.Delete(a.VolumeAttachment, why).WithEvent(a.VolumeAttachment).
				Destructive(duty.ForcesDetach, s.nodeRef())
		}
	}
	return s.poll(now, reason.FailoverUnderWay.Withf(
		"the status of node %q has yet to drop the disks of the machine that had its name", s.Machine.Node))
}

func (s Snapshot) nodeRef() cache.Ref { return cache.Ref{Kind: cache.Node, Name: s.Machine.Node} }

func (s Snapshot) tainted() bool { return volume.FailingOver(s.Node) || volume.OutOfService(s.Node) }

// taintedAt is zero for a taint that does not tell.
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

// OptsOut takes a value that it does not know for a no: a mistyped label must not cost a pod.
func OptsOut(node *corev1.Node, label string) bool {
	return node != nil && metav1.HasLabel(node.ObjectMeta, label) && !strings.EqualFold(node.Labels[label], "true")
}
