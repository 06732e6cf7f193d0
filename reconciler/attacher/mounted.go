package attacher

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	// maxPowerReadingAge is how long a reading of a machine's power state counts as proof. powerPollInterval is how often
	// the power state is read while a detach waits.
	maxPowerReadingAge = 5 * time.Second
	powerPollInterval  = 2 * time.Second
	// unmountsWithin is the time within which a kubelet either unmounts the volumes of a force-deleted pod, or has its
	// Node marked NotReady.
	unmountsWithin = 90 * time.Second
)

// waitIfMounted enforces P5. It returns the step to take instead of a detach, unless live reads have just shown that
// the detach is safe. Anybody can delete a VolumeAttachment, so its deletion alone does not justify a detach.
func (a attachment) waitIfMounted(now time.Time) (engine.Step, bool) {
	if a.mayBeMounted(now) || now.Before(a.reportDue) {
		if step, waits := a.waitForPowerOff(now); waits {
			return step, true
		}
	}
	return engine.Read(a.nodeRefs()...), !a.confirmed
}

func (a attachment) nodeRefs() []cache.Ref {
	return []cache.Ref{{Kind: cache.Node, Name: a.Spec.NodeName}, {Kind: cache.CSINode, Name: a.Spec.NodeName}}
}

func (a attachment) mayBeMounted(now time.Time) bool {
	marked := volume.MarkOf(a.VolumeAttachment) == volume.Unused
	if !a.sameMachine {
		return !marked && (!a.leftUnused || a.podStarted()) && a.everAttached()
	}
	return slices.ContainsFunc(a.node.Status.VolumesInUse, func(name corev1.UniqueVolumeName) bool {
		used := volume.ParseUniqueName(name)
		switch {
		case used.Canonical() != a.disk.Canonical():
			return false
		case used.ReportedOn(a.node):
			return true
		case used == a.disk && (marked || !a.everAttached()):
			return false // This use began too late to mount: the kubelet mounts nothing through a deleted VolumeAttachment.
		default:
			return !a.onlyPendingPodUses(now)
		}
	})
}

func (a attachment) everAttached() bool { return volume.EverAttached(a.VolumeAttachment) }

func (a attachment) podStarted() bool {
	return slices.ContainsFunc(a.pods, func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodPending ||
			slices.ContainsFunc(pod.Status.InitContainerStatuses,
				func(s corev1.ContainerStatus) bool { return s.State.Waiting == nil })
	})
}

// onlyPendingPodUses reports whether a running kubelet lists the disk in volumesInUse only because a new pod waits for
// it. That pod can get the disk only after this detach, so delaying the detach would be a deadlock.
func (a attachment) onlyPendingPodUses(now time.Time) bool {
	if len(a.pods) == 0 || a.seemsUsed() {
		return false
	}
	// Stock deletes a VolumeAttachment only once the disk is unused. In replace mode a normal detach has a detach mark.
	// Without one, the kubelet may still be unmounting for a previous pod.
	return a.settings.Mode == config.Beside && a.neverSeenUsed || !now.Before(a.unusedSince.Add(unmountsWithin))
}

// seemsUsed reports whether a pod with the disk has started on the node, or could have started unreported.
func (a attachment) seemsUsed() bool { return a.podStarted() || !volume.Ready(a.node) }

// waitForPowerOff returns a wait until it is proven that a machine which may have the disk mounted cannot write.
func (a attachment) waitForPowerOff(now time.Time) (engine.Step, bool) {
	machine := volume.Machine{
		Node: a.ownNode(), GoneSince: volume.GoneSince(a.VolumeAttachment), Power: power.Of(a.machine).State,
	}
	// Read the disk too. If somebody else detaches it, the wait can end.
	wanted := append(a.nextReading(), engine.Await{Instance: a.instance(), After: a.machine.At.Add(powerPollInterval)})
	from := engine.Latest(a.began, a.retryAt, now.Add(-maxPowerReadingAge))
	switch {
	case volume.OutOfService(machine.Node):
		return engine.Step{}, false
	case !a.machine.At.After(from):
		wanted[1].After = from
		return waitFor(wanted, reason.Confirming.Withf("asking the cloud whether %s is off", a.where())), true
	case a.machine.Err != nil:
		return a.reportError(now, ifOverdue, wanted,
			"it may still be mounted, and Moorage cannot read whether the machine is off: %v", a.machine.Err), true
	case power.DeletedUnconfirmed(a.traits, a.machine) && a.everAttached():
		return a.waitUntilVouchedOff(now, wanted)
	case machine.MayForce(a.settings.ForceDetachAfter, now):
		return engine.Step{}, false
	case machine.Node != nil && !a.mayBeMounted(now):
		return waitFor(wanted,
			reason.Confirming.Withf("%s has just come back, and has yet to say what it has mounted", a.where())), true
	case machine.Node != nil:
		return a.reportError(now, atOnce, wanted,
			"the kubelet reports it in use, and the machine is not off. Stop the pods that use it there. "+
				"If the node is dead, stop its machine, or make sure that it is off and taint it %s",
			corev1.TaintNodeOutOfService), true
	case machine.GoneSince.IsZero():
		return a.annotate(volume.AnnNodeGoneSince, now.UTC().Format(time.RFC3339),
			reason.CloudDetaching.Withf("%s is gone", a.where())), true
	default:
		return a.reportError(now, atOnce, wanted,
			"the Node is gone, but its machine is not off and may still have the disk mounted. Stop the machine"), true
	}
}

// waitIfFreedByDeletion enforces P4 for a disk that the cloud shows as detached, although its kubelet never reported an
// unmount. When Nova deletes a server, it frees the server's disks even if the guest keeps running. Only this
// VolumeAttachment then keeps the disk from being attached to a second machine.
func (a attachment) waitIfFreedByDeletion(now time.Time) (engine.Step, bool) {
	mayBeMounted := a.everAttached() && (a.mayBeMounted(now) || now.Before(a.reportDue))
	if !a.traits.DeletedMayRun || !mayBeMounted || volume.OutOfService(a.ownNode()) {
		return engine.Step{}, false
	}
	// Nova marks the server as being deleted before it frees the disks, so the server must be read after the disk.
	from := engine.Latest(a.view.At, now.Add(-maxPowerReadingAge))
	next := readings{{Instance: a.instance(), After: a.machine.At.Add(powerPollInterval)}}
	switch {
	case !a.machine.At.After(from):
		return waitFor(readings{{Instance: a.instance(), After: from}},
			reason.Confirming.Withf("asking the cloud whether %s is off", a.where())), true
	case a.machine.Err != nil:
		return a.reportError(now, ifOverdue, next,
			"it may still be mounted, and Moorage cannot read whether the machine is off: %v", a.machine.Err), true
	case power.DeletedUnconfirmed(a.traits, a.machine):
		return a.waitUntilVouchedOff(now, next)
	default:
		return engine.Step{}, false
	}
}

// waitUntilVouchedOff keeps the disk of a deleted machine that may still run, until an operator confirms that the
// machine is off. The wait has no timeout, because the cloud may never learn the machine's state.
func (a attachment) waitUntilVouchedOff(now time.Time, wanted readings) (engine.Step, bool) {
	if volume.VouchedOff(a.VolumeAttachment) {
		return engine.Step{}, false
	}
	cause, fix := volume.DescribeUnconfirmedDeletion(a.instance(), a.ownNode(), a.Name)
	step := a.reportError(now, atOnce, wanted, "%s. %s", cause, fix)
	for _, pod := range a.waiting {
		step = step.WithEvent(pod)
	}
	if a.pv != nil {
		step = step.WithEvent(a.pv)
	}
	return step, true
}

// ownNode returns nil if the Node is gone, or if another machine now has its name.
func (a attachment) ownNode() *corev1.Node {
	if !a.sameMachine {
		return nil
	}
	return a.node
}
