package provision

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
)

const (
	// resendAfter is how long reads may go on showing a disk as it was, after its deletion was accepted.
	resendAfter = 10 * time.Second
	// A disk that something outside the cluster holds is read at leisure.
	heldPause = 2 * time.Second
)

// diskDeletion is the deletion of one disk that nothing in the cluster holds, whether a PV or an intent asks for it.
type diskDeletion struct {
	disk    cloud.DiskID
	reading reading
	// last is the last request to delete it.
	last try
	// since is the moment before which readings do not count.
	since time.Time
	// mayBeUnseen is until when the disk may be too new for the cloud to know.
	mayBeUnseen time.Time
	// unread must be read live just before the request (P2).
	unread []state.Ref
	why    reason.Reason
}

// next returns the next step, or reports that the disk is gone. That takes two signals: the answer to a delete, and a
// later read. Either alone may be stale, and Cinder's delete can fail after it was accepted.
func (e diskDeletion) next(now time.Time) (step reconcile.Step, gone bool) {
	r, kind := e.reading, cloud.KindOf(e.last.err)
	asked := e.last.count > 0
	accepted := asked && (kind == "" || kind == cloud.DiskNotFound)
	after := reconcile.Latest(e.since, e.last.ended)
	switch {
	case asked && !accepted && now.Before(e.last.retry()):
		return reconcile.WaitUntil(e.last.retry(), e.refused()), false
	case !r.At.After(after):
		return await(e.disk, after, e.why), false
	case r.Err != nil:
		return await(e.disk, r.At, unreadable(reason.VolumeFailedDelete, reason.DeletionWaits, e.disk, r.Err)), false
	case r.Missing() && accepted && (kind == "" || !e.last.began.Before(e.mayBeUnseen)):
		return reconcile.Step{}, true
	case r.Missing() && accepted && now.Before(e.mayBeUnseen):
		return reconcile.WaitUntil(e.mayBeUnseen, e.why), false
	case len(r.Value.Attachments) > 0:
		return await(e.disk, r.At.Add(heldPause), reason.DeletionWaits.Withf(
			"disk %s is not deleted while the cloud has it on machine %s: if that lasts, detach it there", e.disk, r.Value.Attachments[0].Instance)), false
	case r.Value.InTransit, r.Value.State == cloud.DiskCreating:
		return await(e.disk, r.At.Add(heldPause/4), reason.DeletionWaits.Withf("disk %s cannot be deleted while its status is %q", e.disk, r.Value.Status)), false
	case r.Value.State == cloud.DiskDeleting && asked && r.At.Sub(after) > slowAfter:
		return await(e.disk, poll.Next(after, r.At), reason.VolumeFailedDelete.Withf(
			"disk %s has been deleting for over %s: if that lasts, ask the cloud's operator", e.disk, slowAfter)), false
	case r.Value.State == cloud.DiskDeleting, r.Found && accepted && r.At.Sub(after) < e.resendAfter():
		return await(e.disk, poll.Next(after, r.At), e.why), false
	case len(e.unread) > 0:
		return reconcile.Read(e.unread...), false
	default:
		return reconcile.Call(remove{e.disk}, e.why), false
	}
}

func (e diskDeletion) resendAfter() time.Duration {
	if e.reading.Value.State == cloud.DiskFailed {
		return time.Second // The answer to the next request tells why this one failed.
	}
	return resendAfter
}

func (e diskDeletion) refused() reason.Reason {
	code := reason.VolumeFailedDelete
	if kind := cloud.KindOf(e.last.err); kind == cloud.Throttled || kind == cloud.InUse {
		code = reason.DeletionWaits
	}
	return code.Withf("disk %s is not deleted yet: %v. Moorage keeps trying", e.disk, e.last.err)
}
