package check

import (
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

type attachmentSubject struct {
	subject
	disk attachdetach.DiskSnapshot
	va   attachdetach.Attachment
	// request is nil unless a pod waits for this attachment, or uses it.
	request *attachdetach.PodRequest
}

var attachmentChecks = newList("volumeattachment", []check[attachmentSubject]{
	{name: "volume is gone", find: attachmentLacksVolume},
	{
		name: "failover held",
		when: attachmentSubject.keepsDiskOnGoneNode, needs: needsEvents, find: attachmentHeldByFailover,
	},
	{name: "detach from a gone node fails", find: detachFromGoneNodeFails},
	{name: "detach fails", find: detachFails},
	{name: "attach fails", find: attachFails},
	{name: "nobody attaches", find: attachmentHasNoAttacher},
	{name: "not listed on its node", find: attachmentNotListed},
	{name: "still mounted", find: attachmentStillMounted},
	{name: "attach controller's decision", find: attachmentAsControllerDecides},
})

// Attachment checks one of a disk's VolumeAttachments.
func (c *Checker) Attachment(disk attachdetach.DiskSnapshot, va attachdetach.Attachment) diagnosis.Finding {
	s := attachmentSubject{subject: c.subjectFor(diagnosis.Attachment, va), disk: disk, va: va}
	s.since = engine.Latest(s.since, volume.GoneSince(va.VolumeAttachment))
	if i := slices.IndexFunc(disk.Requests, va.IsFor); i >= 0 && va.DeletionTimestamp == nil && !va.Superfluous() {
		s.request = &disk.Requests[i]
	} else if va.DeletionTimestamp == nil && va.Node != nil {
		s.since = s.unwantedSince()
	}
	found := attachmentChecks.run(s)
	if !found.Since.IsZero() { // The detach is only the latest step of a wait that began when the Node went.
		found.Since = earliest(found.Since, volume.GoneSince(va.VolumeAttachment))
	}
	return found
}

// unwantedSince is how long an attachment has held something up. Nothing records when its last pod left.
func (s attachmentSubject) unwantedSince() time.Time {
	if len(s.disk.Requests) > 0 {
		return engine.Latest(s.since, lastLifecycleChange(s.disk.Requests[0].Pod))
	}
	for _, pv := range s.VolumesOf(s.disk.Disk) {
		if at := pv.Status.LastPhaseTransitionTime; at != nil && volume.Released(pv) {
			return engine.Latest(s.since, at.Time)
		}
	}
	return s.Now
}

func (s attachmentSubject) step() engine.Step {
	if s.request != nil {
		return s.disk.DecideAttach(*s.request, s.Now)
	}
	return s.disk.DecideAttachment(s.va, s.Now)
}

func (s attachmentSubject) describeDisk() string {
	if pv := s.va.Volume; pv != nil && pv.Spec.ClaimRef != nil {
		return fmt.Sprintf("disk %s of claim %q", s.va.Disk, pv.Spec.ClaimRef.Name)
	}
	return fmt.Sprintf("disk %s", s.va.Disk)
}

func (s attachmentSubject) symptomSubject() symptom.Subject {
	about := symptom.Subject{Volume: s.va.Volume, Node: s.va.Spec.NodeName}
	if s.request != nil {
		about.Pod, about.Claim = s.request.Pod, s.request.Claim
	}
	return about
}

// Unidentified returns an attachment whose disk cannot be told, because its PV is gone.
func Unidentified(va *storagev1.VolumeAttachment) attachdetach.Attachment {
	return attachdetach.Attachment{VolumeAttachment: va}
}

func attachmentLacksVolume(s attachmentSubject) *finding {
	if !s.va.Disk.IsZero() {
		return nil
	}
	name := ptr.Deref(s.va.Spec.Source.PersistentVolumeName, "")
	return s.stuck(reason.DetachStuck.Withf("VolumeAttachment %s on node %q is for volume %q, which no longer exists. "+
		"Without that volume, the attacher cannot tell which disk to detach", s.va.Name, s.va.Spec.NodeName, name)).
		fix("Create PersistentVolume %q again, for the same disk and with the policy Retain. "+
			"The attacher then detaches the disk. The disk's ID may be in the node's status.volumesAttached", name).
		lastResort(s.forgetCommand(), "This removes the VolumeAttachment without a detach. If the disk still exists, "+
			"it stays attached to the machine of node %q", s.va.Spec.NodeName)
}

func (s attachmentSubject) forgetCommand() string {
	remove := removeFinalizersCommand(s.object, s.va, s.va.Finalizers...)
	switch {
	case len(s.va.Finalizers) == 0:
		return command("kubectl delete", s.object)
	case s.va.DeletionTimestamp == nil:
		return command("kubectl delete", s.object) + " --wait=false && " + remove
	default:
		return remove
	}
}

func (s attachmentSubject) keepsDiskOnGoneNode() bool {
	return s.va.Node == nil && s.va.DeletionTimestamp == nil && len(s.disk.Requests) > 0
}

// attachmentHeldByFailover reads the events of the waiting pods, because the Node that would have them is gone.
func attachmentHeldByFailover(s attachmentSubject) *finding {
	for _, request := range s.disk.Requests {
		if event := s.LastWarning(request.Pod, time.Time{}, failoverHolds...); event != nil {
			return s.because(quoted(event)).fix("Make sure that the machine of the deleted node %q is off. "+
				"The disk is then detached from it", s.va.Spec.NodeName)
		}
	}
	return nil
}

func (s attachmentSubject) failedDetach() *finding {
	return s.stuck(reason.DetachStuck.Withf("%s cannot be detached from node %q", s.describeDisk(), s.va.Spec.NodeName)).
		storageError(s.va.Status.DetachError.Message, s.symptomSubject(), s.attacherOf(s.va.Disk.Driver))
}

// detachFromGoneNodeFails is for a driver that cannot find a deleted machine, and so never confirms the detach.
func detachFromGoneNodeFails(s attachmentSubject) *finding {
	if s.va.DeletionTimestamp == nil || s.va.Status.DetachError == nil || s.va.Node != nil {
		return nil
	}
	node := s.va.Spec.NodeName
	f := s.stuck(reason.DetachStuck.Withf("%s cannot be detached from node %q, which no longer exists",
		s.describeDisk(), node))
	f.storageError(s.va.Status.DetachError.Message, s.symptomSubject(), s.attacherOf(s.va.Disk.Driver))
	check := fmt.Sprintf("Check in the cloud or the hypervisor that the machine of node %q is deleted, "+
		"or no longer has the disk. If so, and the driver keeps failing, use the last resort", node)
	if f.Check != "" && f.Check != string(symptom.MachineMissing) { // Another cause, such as a permission, comes first.
		check = f.Action + ". " + check
	}
	return f.fix("%s", check).
		lastResort(s.forgetCommand(), "This makes Kubernetes forget the attachment without a detach. If the machine of "+
			"node %q still runs with the disk, two machines can write to the disk and corrupt it", node)
}

func detachFails(s attachmentSubject) *finding {
	if s.va.DeletionTimestamp == nil || s.va.Status.DetachError == nil {
		return nil
	}
	return s.failedDetach()
}

func attachFails(s attachmentSubject) *finding {
	if s.request == nil || s.va.Status.Attached || s.va.Status.AttachError == nil {
		return nil
	}
	return s.stuck(reason.AttachStuck.Withf("%s cannot be attached to node %q", s.describeDisk(), s.va.Spec.NodeName)).
		storageError(s.mostSpecificAttachError(), s.symptomSubject(), s.attacherOf(s.va.Disk.Driver))
}

// mostSpecificAttachError looks in the pod's events if the attacher's last error is only a timeout.
func (s attachmentSubject) mostSpecificAttachError() string {
	last := s.va.Status.AttachError.Message
	if !symptom.IsVague(last) {
		return last
	}
	for _, event := range s.Warnings(s.request.Pod, s.va.CreationTimestamp.Time, reason.AttachStuck.Name) {
		if _, known := symptom.OfStorage(event.Message, symptom.Subject{}); known && !symptom.IsVague(event.Message) {
			return event.Message
		}
	}
	return last
}

func (s attachmentSubject) awaitsAttacher() bool {
	return !s.va.Status.Attached && s.request != nil || s.va.DeletionTimestamp != nil
}

func attachmentHasNoAttacher(s attachmentSubject) *finding {
	if !s.awaitsAttacher() || s.decided(s.step(), controllerManager).State != diagnosis.Stuck {
		return nil
	}
	return s.vacancy(config.Attach, s.va.Disk.Driver)
}

func attachmentNotListed(s attachmentSubject) *finding {
	switch {
	case s.request == nil || !s.va.Status.Attached || s.va.Disk.ReportedOn(s.va.Node):
		return nil
	case Runs(s.request.Pod):
		return s.fine("%s is attached and mounted", s.describeDisk())
	}
	node := diagnosis.Object{Kind: diagnosis.Node, Name: s.va.Spec.NodeName}
	return s.on(node).from(engine.Latest(s.since, TroubleSince(s.request.Pod))).
		because(reason.NodeStatusBehind.Withf("%s is attached to node %q, but is missing from the node's "+
			"status.volumesAttached. The kubelet does not mount a disk until it is listed there", s.describeDisk(), node.Name)).
		orCheckRunning(s.volumeController())
}

func attachmentStillMounted(s attachmentSubject) *finding {
	step := s.step()
	if step.Why.Code != reason.StillMounted {
		return nil
	}
	return s.because(step.Why).orFix("If the unmount fails because the mount is busy, stop the process that uses it. " +
		"Otherwise drain and reboot the node. First read the error in the kubelet's log" + kubelet(s.va.Spec.NodeName).log())
}

func attachmentAsControllerDecides(s attachmentSubject) *finding {
	step := s.step()
	switch {
	case s.awaitsAttacher():
		f := s.because(step.Why)
		if f.State == diagnosis.Stuck && (s.request == nil || s.request.Registered) {
			f.Action = "" // The diagnosis can name the attacher's pod, and the controller cannot.
		}
		return f.orCheckRunning(s.attacherOf(s.va.Disk.Driver))
	case step.Why.Code == reason.NodeGone:
		return s.because(step.Why).orFix(fmt.Sprintf("Make sure that the machine of the deleted node %q is off. "+
			"The disk is then detached from it", s.va.Spec.NodeName))
	default:
		return s.decided(step, s.volumeController())
	}
}

// requestSubject is an attachment that a pod needs, and that does not exist yet.
type requestSubject struct {
	subject
	request attachdetach.PodRequest
	step    engine.Step
}

var requestChecks = newList("absent volumeattachment", []check[requestSubject]{
	{
		name: "rollout waits for itself", when: requestSubject.isBlocked, needs: needs{facts.NeedWorkloads},
		find: requestWaitsForPredecessor,
	},
	{name: "attach controller's decision", find: requestAsControllerDecides},
})

// Request checks a pod's need for a disk that has no attachment on the pod's node.
func (c *Checker) Request(disk attachdetach.DiskSnapshot, request attachdetach.PodRequest) diagnosis.Finding {
	object := diagnosis.Object{Kind: diagnosis.Attachment, Name: request.Disk.AttachmentName(request.Node.Name)}
	return requestChecks.run(requestSubject{
		subject{c, object, lastLifecycleChange(request.Pod)}, request, disk.DecideAttach(request, c.Now),
	})
}

func (s requestSubject) isBlocked() bool {
	return s.step.Why.Code == reason.AttachStuck && hasController(s.request.Pod)
}

func requestWaitsForPredecessor(s requestSubject) *finding {
	deployment, old := s.findPredecessor(s.request.Pod)
	if old == nil {
		return nil
	}
	if node := s.Nodes.Get("", old.Spec.NodeName); node == nil || !volume.Ready(node) {
		return nil
	}
	return offerRecreate(s.because(s.step.Why), deployment)
}

func requestAsControllerDecides(s requestSubject) *finding {
	return s.decided(s.step, s.volumeController())
}
