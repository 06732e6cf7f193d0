package attacher

import (
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	// reportAfter is how long a possibly harmless wait goes unreported. An error on a VolumeAttachment becomes a Warning
	// on its pods, and makes stock's controller back off.
	reportAfter = 30 * time.Second
	// maxTransientRefusals is how many refusals in a row are still treated as transient.
	maxTransientRefusals = 4
)

// urgency says when a problem is written to the VolumeAttachment's status.
type urgency bool

const (
	atOnce    urgency = true
	ifOverdue urgency = false
)

func (a attachment) inProgress() reason.Reason {
	if a.goal == opDetach {
		return reason.CloudDetaching.Withf("detaching disk %s from %s", a.disk, a.where())
	}
	return reason.CloudAttaching.Withf("attaching disk %s to %s", a.disk, a.where())
}

// nextReading requests the next reading of the disk. The reading is due at once while the disk's state changes, and
// later once the state has been the same for a long time.
func (a attachment) nextReading() readings {
	after := a.view.after
	if a.view.count > 0 {
		after = poll.Next(a.view.since, a.view.At)
	}
	next := engine.Await{Disk: a.disk.CloudID(), After: after}
	if a.accepts == 1 && a.wasAccepted(a.goal) && !a.urgent { // A failover is polled at full speed.
		next.During = poll.During{Operation: poll.Operation(a.goal), Began: a.began}
	}
	return readings{next}
}

// readings are the cloud readings that a step waits for.
type readings []engine.Await

func waitFor(wanted readings, why reason.Reason) engine.Step {
	return engine.Wait(why).Awaiting(wanted...)
}

// waitForLateCall waits for a reading that is taken after a call with no clear answer can no longer take effect.
func (a attachment) waitForLateCall(called operation, mayLand time.Time) engine.Step {
	why := a.inProgress().Withf("a call to %s disk %s got no clear answer, and may yet take effect on %s",
		called, a.disk, a.where())
	return waitFor(readings{{Disk: a.disk.CloudID(), After: engine.Latest(mayLand, a.view.after)}}, why)
}

// reportError writes the problem to the VolumeAttachment's status if the report is due, and otherwise waits.
func (a attachment) reportError(now time.Time, when urgency, wanted readings, format string, args ...any) engine.Step {
	problem := fmt.Sprintf(format, args...)
	why := reason.CloudAttachFailed.Withf("disk %s is not attached to %s: %s", a.disk, a.where(), problem)
	written := a.Status.AttachError
	if a.deleted() {
		why = reason.CloudDetachFailed.Withf("disk %s is not detached from %s: %s", a.disk, a.where(), problem)
		written = a.Status.DetachError
	}
	report := &storagev1.VolumeError{Time: metav1.NewTime(now), Message: engine.Truncate(why.Message)}
	if a.refused(opAttach, cloud.InstanceFull) {
		report.ErrorCode = new(volume.CodeNodeFull)
	}
	if written != nil && written.Message == report.Message {
		return waitFor(wanted, why)
	}

	// Each failed read has its own request ID, so the message changes every time. To limit writes, a report that is not
	// urgent also waits for reportAfter since the last report.
	due := a.began.Add(reportAfter)
	if written != nil {
		due = engine.Latest(due, written.Time.Add(reportAfter))
	}
	if when == ifOverdue && now.Before(due) {
		step := waitFor(wanted, reason.Reason{Code: a.inProgress().Code, Message: why.Message})
		step.Until = due
		return step
	}
	return engine.PatchStatus(a.VolumeAttachment, why, func(va *storagev1.VolumeAttachment) {
		if a.deleted() {
			va.Status.DetachError = report
		} else {
			va.Status.AttachError = report
		}
	}).WithEvent(a.VolumeAttachment)
}

// awaitCloud waits for readings, and meanwhile reports the latest failure.
func (a attachment) awaitCloud(now time.Time, wanted readings) engine.Step {
	kind := cloud.KindOf(a.refusal)
	switch {
	case a.throttled != nil:
		return a.reportError(now, ifOverdue, wanted, "the cloud's rate limit holds it up (%v). Moorage retries automatically",
			a.throttled)
	case a.view.Err != nil:
		return a.reportError(now, ifOverdue, wanted, "the disk cannot be read: %v.%s",
			a.view.Err, advice[cloud.KindOf(a.view.Err)])
	case a.refusal != nil:
		// Busy is usually the cloud's own unfinished work on the disk.
		when := urgency(kind.Persistent() || kind != cloud.Busy && a.refusals > maxTransientRefusals)
		return a.reportError(now, when, wanted, "%v.%s", a.refusal, advice[kind])
	case a.goal == opAttach && a.accepts > 1:
		return a.reportError(now, atOnce, wanted,
			"the cloud accepted an earlier attach and then %s. The disk's encryption key may be unusable, "+
				"or the machine may have no room for another disk: see the cloud's log, or move the pod to another node",
			volume.TextAttachDropped)
	default:
		return waitFor(wanted, a.inProgress())
	}
}

// waitForBackOff reports whether the next call must wait, and returns that wait. A retry normally needs a reading from
// after its back-off. The retry of a throttled call does not, because many such retries would exhaust the rate limit
// for reads too.
func (a attachment) waitForBackOff(now time.Time) (engine.Step, bool) {
	switch {
	case a.throttled != nil && now.Before(a.retryAt):
		step := a.awaitCloud(now, nil)
		if step.Ends() {
			step.Until = a.retryAt
		}
		return step, true
	case a.throttled == nil && a.view.At.Before(a.retryAt):
		return a.awaitCloud(now, readings{{Disk: a.disk.CloudID(), After: a.retryAt}}), true
	default:
		return engine.Step{}, false
	}
}

var advice = map[cloud.Kind]string{
	cloud.InstanceFull: " The machine has no free slot (" + volume.TextNodeFull +
		"): move the pod to another node, or free a slot",
	cloud.WrongZone: " The pod must run in the disk's zone: " +
		"give the PV a nodeAffinity for that zone, and recreate the pod (" + volume.TextDiskUnusable + ")",
	cloud.DiskNotFound: " The disk was deleted, or is in another region or account: check the PV's volume handle (" +
		volume.TextNoDisk + ")",
	cloud.InstanceNotFound: " The machine was deleted, or is in another region or account: delete the Node if it is gone",
	cloud.Denied:           " Check Moorage's cloud credentials, and that their policy covers this disk and this machine",
	cloud.Quota:            " Raise the cloud account's quota that the error names",
	cloud.Busy:             " Moorage retries until the disk and the machine are ready",
	cloud.Unclear:          " Moorage retries automatically",
}
