package check

import (
	"slices"
	"strings"
	"sync"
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

type podSubject struct {
	subject
	pod  *corev1.Pod
	uses []cache.Use
	// below is the worst finding in the chains of the pod's volumes.
	below diagnosis.Finding
	plan  func() *placement.Plan
	// whole returns the pod with its containers, or nil.
	whole func() *corev1.Pod
}

var podChecks = newList("pod",
	[]check[podSubject]{
		{name: "kept by a finalizer", when: podSubject.isDeleted, find: podKeptByFinalizer},
		{name: "not stopped", when: podSubject.isDeleted, find: podNotStopped},
		{name: "rejected at the attach limit", when: podSubject.hasEnded, find: podRejectedAtAttachLimit},
		{name: "failed", when: podSubject.hasEnded, find: podFailed},
		{name: "finished", when: podSubject.hasEnded, find: podFinished},
		{name: "mount lost", needs: needsStorage, find: podLostMount},
		{name: "not ready on a full disk", when: podSubject.runsUnready, needs: needsStorage, find: podUnreadyOnFullDisk},
		{name: "runs", find: podRuns},
		{name: "volumes in different zones", needs: needsStorage, find: podZonesConflict},
		{name: "excludes its volumes' zone", needs: needsStorage, find: podExcludesZone},
	},
	unscheduledChecks,
	[]check[podSubject]{
		{name: "volume never attached", find: podVolumeNotServed},
		{name: "waits for a volume", find: podWaitsForVolume},
	},
	containerChecks,
	startChecks,
)

// Pod checks a pod. below is the worst finding in the chains of its volumes.
func (c *Checker) Pod(pod *corev1.Pod, below diagnosis.Finding) diagnosis.Finding {
	s := podSubject{subject: c.subjectFor(diagnosis.Pod, pod), pod: pod, uses: c.Uses(pod), below: below}
	s.since = TroubleSince(pod)
	s.plan = sync.OnceValue(func() *placement.Plan {
		return placement.Prepare(c.Cluster, pod, placement.Options{ZoneMap: c.Settings.ZoneMap, Now: c.Now})
	})
	s.whole = sync.OnceValue(func() *corev1.Pod { return c.Details.Pod(pod) })
	return podChecks.run(s)
}

// TroubleSince is when a pod that does not run began to wait: at its creation or deletion, or when it stopped being
// Ready after it had run.
func TroubleSince(pod *corev1.Pod) time.Time {
	since := lastLifecycleChange(pod)
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			since = engine.Latest(since, c.LastTransitionTime.Time)
		}
	}
	return since
}

// Runs is a pod's outcome. The phase is not enough: it stays Running in a crash loop, and while the containers wait for
// their mounts after a restart of the node.
func Runs(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil &&
		!slices.ContainsFunc(containersOf(pod), func(c corev1.ContainerStatus) bool {
			return c.State.Waiting != nil || failedAgain(c)
		})
}

// WasRejected reports whether a pod's kubelet has failed it for its volumes, before it ran.
func WasRejected(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == facts.ReasonAttachLimit
}

func (s podSubject) isDeleted() bool { return s.pod.DeletionTimestamp != nil }

func (s podSubject) hasEnded() bool { return volume.Ended(s.pod) }

func podKeptByFinalizer(s podSubject) *finding {
	if len(s.pod.Finalizers) == 0 || ptr.Deref(s.pod.DeletionGracePeriodSeconds, 0) != 0 {
		return nil
	}
	return s.keptByFinalizer(s.pod, "The pod then goes, and its controller may lose count of it")
}

// podNotStopped is patient from the end of the grace period, and gives the age from the deletion.
func podNotStopped(s podSubject) *finding {
	node := s.pod.Spec.NodeName
	why := reason.PodNotStopped.Withf("the containers of pod %q have stopped, "+
		"but the kubelet of node %q has not finished unmounting its volumes", s.pod.Name, node)
	if volume.HasRunningContainer(s.pod) {
		why = reason.PodNotStopped.Withf("the kubelet of node %q has not stopped the containers of pod %q. "+
			"They may be blocked on a volume that does not answer", node, s.pod.Name)
	}
	f := s.from(s.pod.DeletionTimestamp.Time).stuckAfter(s.Patience, why)
	f.Since = s.since
	f.fix("If the storage is unreachable, bring it back online. If the mount is busy, stop the process that uses it. "+
		"Otherwise drain and reboot the node. First look for the error in the kubelet's log%s", kubelet(node).log())
	return f.lastResort(deletePodCommand(s.pod)+" --force --grace-period=0", "This removes the pod and leaves its mount. "+
		"A replacement could then write to a shared volume while this pod's processes still do")
}

func podRejectedAtAttachLimit(s podSubject) *finding {
	if !WasRejected(s.pod) {
		return nil
	}
	node := s.pod.Spec.NodeName
	why := reason.AttachStuck.Withf("the kubelet rejected pod %q, because node %q has reached its limit of attached disks",
		s.pod.Name, node)
	for _, use := range s.uses {
		if next := findFirst(s.PodsNaming(s.pod.Namespace, use.ClaimName), isUnfinished); next != nil {
			return s.idle("%s. Pod %q now uses claim %q in its place", why.Message, next.Name, use.ClaimName).
				fix("Delete the failed pod").run(deletePodCommand(s.pod))
		}
	}
	f := s.offerRestart(s.stuck(why).quoting(s.pod.Status.Message), s.pod)
	return f.fix("A failed pod never starts again. The new pod needs a node with a free attachment slot: "+
		"if there is none, add a node or move a pod with disks off node %q. %s", node, f.Action)
}

func podFinished(s podSubject) *finding {
	return s.idle("pod %q has finished, and no longer needs its volumes", s.pod.Name)
}

// LostMount returns the use of a disk that was detached from under a running pod, or nil.
func (c *Checker) LostMount(pod *corev1.Pod) *cache.Use {
	for _, use := range c.Uses(pod) {
		va := c.Attachments.Get("", use.Disk.AttachmentName(pod.Spec.NodeName))
		if va != nil && strings.Contains(va.Annotations[volume.AnnLostMounts], string(pod.UID)) {
			return &use
		}
	}
	return nil
}

func podLostMount(s podSubject) *finding {
	use := s.LostMount(s.pod)
	if use == nil {
		return nil
	}
	why := reason.DiskDetachedOutside.Withf("disk %s was detached outside Kubernetes while pod %q had it mounted, "+
		"and that mount does not recover", use.Disk, s.pod.Name)
	return s.offerRestart(s.from(time.Time{}).stuck(why), s.pod)
}

func podRuns(s podSubject) *finding {
	switch {
	case !Runs(s.pod):
		return nil
	case len(s.uses) == 0:
		return s.idle("pod %q has no persistent volume", s.pod.Name)
	default:
		return s.fine("pod %q is running with its volumes", s.pod.Name)
	}
}

func podZonesConflict(s podSubject) *finding {
	why, conflicts := s.plan().Conflict()
	if !conflicts {
		return nil
	}
	return s.offerMove(s.because(why).orFix("Put the volumes in one zone, or use them from separate pods"))
}

func podExcludesZone(s podSubject) *finding {
	why, excluded := s.plan().Excluded()
	if !excluded {
		return nil
	}
	return s.offerMove(s.because(why).orFix("Change the pod's template so that it may run in " + s.describeZones()))
}

// podVolumeNotServed counts only an unreadable ID in beside mode, because stock attaches what Moorage does not.
func podVolumeNotServed(s podSubject) *finding {
	if !s.Replaces() && !slices.ContainsFunc(s.uses, func(use cache.Use) bool { return use.Malformed != nil }) {
		return nil
	}
	if step := attachdetach.DecidePod(s.attacher.Pod(cache.RefOf(s.pod), engine.Pass{}), s.Now); step.Why.Trouble {
		return s.decided(step, s.volumeController())
	}
	return nil
}

// podWaitsForVolume leaves the explanation to the link below.
func podWaitsForVolume(s podSubject) *finding {
	if s.below.State.Worse(diagnosis.Idle) && slices.ContainsFunc(s.uses, s.IsNotInPlace) {
		return s.fine("")
	}
	return nil
}

// IsNotInPlace reports whether a pod's kubelet cannot try to mount a volume yet.
func (c *Checker) IsNotInPlace(use cache.Use) bool {
	switch node := use.Pod.Spec.NodeName; {
	case c.Limited:
		return use.ClaimName != "" &&
			(use.Claim == nil || use.Claim.Status.Phase != corev1.ClaimBound || use.Claim.DeletionTimestamp != nil)
	case use.ClaimName != "" && !use.Mountable():
		return true
	case use.Disk.IsZero() || !c.NeedsAttach(use.Disk.Driver):
		return false
	default:
		va := c.Attachments.Get("", use.Disk.AttachmentName(node))
		return va == nil || !va.Status.Attached || va.DeletionTimestamp != nil || !use.Disk.ReportedOn(c.Nodes.Get("", node))
	}
}

func hasController(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) != nil }
