package deletion

import (
	"context"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// resendAfter is how long reads may go on showing a disk as it was, after its deletion was accepted.
	resendAfter = 10 * time.Second
	// A disk that something outside the cluster holds is read at leisure.
	heldPause = 2 * time.Second
	// slowAfter is when a disk that is still being deleted gets a warning.
	slowAfter = 2 * time.Minute
)

// deleteDisk is the request to the cloud.
type deleteDisk struct{ id cloud.DiskID }

func (r deleteDisk) String() string { return "delete disk " + string(r.id) }
func (deleteDisk) Irreversible()    {}

func (r deleteDisk) Send(ctx context.Context, c engine.Clients) (struct{}, error) {
	return struct{}{}, c.Cloud.DeleteDisk(ctx, r.id)
}

// Disk is the deletion of one disk that nothing in the cluster holds, whether a PV or an intent asks for it.
type Disk struct {
	// Since is the moment before which readings do not count.
	Since time.Time
	// MayBeUnseen is until when the disk may be too new for the cloud to know.
	MayBeUnseen time.Time
	// RestsOn must be read live just before the request, and Unread is what of that has yet to be (P2).
	RestsOn, Unread []cache.Ref
	Why             reason.Reason

	id      cloud.DiskID
	reading poll.Reading[cloud.Disk]
	// last is the last request to delete it.
	last engine.Outcome
}

// GatherDisk reads what the cloud has said of a disk and its deletion.
func GatherDisk(id cloud.DiskID, pass engine.Pass) Disk {
	return Disk{id: id, reading: pass.Disk(id), last: engine.Last(pass.Record, deleteDisk{id}).Outcome}
}

// Next returns the next step, or reports that the disk is gone. That takes two signals: the answer to a delete, and a
// later read. Either alone may be stale, and a delete can fail after it was accepted.
func (e Disk) Next(now time.Time) (step engine.Step, gone bool) {
	r, kind := e.reading, cloud.KindOf(e.last.Err)
	asked := e.last.Count > 0
	accepted := asked && (kind == "" || kind == cloud.DiskNotFound)
	after := engine.Latest(e.Since, e.last.Ended)
	switch {
	case asked && !accepted && now.Before(e.last.RetryAt):
		return engine.WaitUntil(e.last.RetryAt, e.refused()), false
	case !r.At.After(after):
		return engine.WaitForDisk(e.id, after, e.Why), false
	case r.Err != nil:
		return engine.WaitForReadableDisk(e.id, r, reason.VolumeFailedDelete, reason.DeletionWaits), false
	case r.Missing() && accepted && (kind == "" || !e.last.Began.Before(e.MayBeUnseen)):
		return engine.Step{}, true
	case r.Missing() && accepted && now.Before(e.MayBeUnseen):
		return engine.WaitUntil(e.MayBeUnseen, e.Why), false
	case len(r.Value.Attachments) > 0:
		return engine.WaitForDisk(e.id, r.At.Add(heldPause), reason.DeletionWaits.Withf(
			"disk %s is not deleted while the cloud has it on machine %s: if that lasts, detach it there",
			e.id, r.Value.Attachments[0].Instance)), false
	case r.Value.InTransit, r.Value.State == cloud.DiskCreating:
		return engine.WaitForDisk(e.id, r.At.Add(heldPause/4), reason.DeletionWaits.Withf(
			"disk %s cannot be deleted while its status is %q", e.id, r.Value.Status)), false
	case r.Value.State == cloud.DiskDeleting && asked && r.At.Sub(after) > slowAfter:
		return engine.WaitForDisk(e.id, poll.Next(after, r.At), reason.VolumeFailedDelete.Withf(
			"disk %s has been deleting for over %s: if that lasts, ask the cloud's operator", e.id, slowAfter)), false
	case r.Value.State == cloud.DiskDeleting, r.Found && accepted && r.At.Sub(after) < e.resendAfter():
		return engine.WaitForDisk(e.id, poll.Next(after, r.At), e.Why), false
	case len(e.Unread) > 0:
		return engine.Read(e.Unread...), false
	default:
		return engine.Call(deleteDisk{e.id}, e.Why).Destructive(duty.DeletesDisk, e.RestsOn...), false
	}
}

func (e Disk) resendAfter() time.Duration {
	if e.reading.Value.State == cloud.DiskFailed {
		return time.Second // The answer to the next request tells why this one failed.
	}
	return resendAfter
}

func (e Disk) refused() reason.Reason {
	code := reason.VolumeFailedDelete
	if kind := cloud.KindOf(e.last.Err); kind == cloud.Throttled || kind == cloud.InUse {
		code = reason.DeletionWaits
	}
	return code.Withf("disk %s is not deleted yet: %v. Moorage keeps trying", e.id, e.last.Err)
}
