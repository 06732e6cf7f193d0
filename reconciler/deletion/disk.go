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
	// resendAfter is how long reads may still show a disk unchanged after the cloud accepted its deletion.
	resendAfter = 10 * time.Second
	// attachedPollInterval is the time between reads of a disk that something outside the cluster keeps attached.
	attachedPollInterval = 2 * time.Second
	// slowAfter is how long a disk's deletion may take before it causes a warning.
	slowAfter = 2 * time.Minute
)

// deleteDisk is the request to the cloud.
type deleteDisk struct{ id cloud.DiskID }

func (r deleteDisk) String() string { return "delete disk " + string(r.id) }
func (deleteDisk) Irreversible()    {}

func (r deleteDisk) Send(ctx context.Context, c engine.Clients) (struct{}, error) {
	return struct{}{}, c.Cloud.DeleteDisk(ctx, r.id)
}

// Disk tracks the deletion of one disk that nothing in the cluster uses. It serves both PVs and provisioning intents.
type Disk struct {
	// Since is the time before which readings of the disk are ignored.
	Since time.Time
	// MayBeInvisibleUntil is the time until which the disk may be too new to appear in the cloud's answers.
	MayBeInvisibleUntil time.Time
	// RestsOn lists the objects that must be read live just before the request. Unread lists those not yet read (P2).
	RestsOn, Unread []cache.Ref
	Why             reason.Reason

	id      cloud.DiskID
	reading poll.Reading[cloud.Disk]
	// last is the outcome of the last delete request.
	last engine.Outcome
}

// GatherDisk collects the latest reading of a disk and the outcome of the last request to delete it.
func GatherDisk(id cloud.DiskID, pass engine.Pass) Disk {
	return Disk{id: id, reading: pass.Disk(id), last: engine.Last(pass.Record, deleteDisk{id}).Outcome}
}

// Next returns the next step, or reports that the disk is gone. That needs two signals: the response to a delete
// request, and a later read. Either alone may be stale, and a deletion can fail after the cloud accepted it.
func (e Disk) Next(now time.Time) (step engine.Step, gone bool) {
	r, kind := e.reading, cloud.KindOf(e.last.Err)
	asked := e.last.Count > 0
	accepted := asked && (kind == "" || kind == cloud.DiskNotFound)
	after := engine.Latest(e.Since, e.last.Ended)
	switch {
	case asked && !accepted && now.Before(e.last.RetryAt):
		return engine.WaitUntil(e.last.RetryAt, e.whyRefused()), false
	case !r.At.After(after):
		return e.awaitReading(after), false
	case r.Err != nil:
		return engine.WaitForReadableDisk(e.id, r, reason.VolumeFailedDelete, reason.DeletionWaits), false
	case r.Missing() && accepted && (kind == "" || !e.last.Began.Before(e.MayBeInvisibleUntil)):
		return engine.Step{}, true
	case r.Missing() && accepted && now.Before(e.MayBeInvisibleUntil):
		return engine.WaitUntil(e.MayBeInvisibleUntil, e.Why), false
	case len(r.Value.Attachments) > 0:
		return engine.WaitForDisk(e.id, r.At.Add(attachedPollInterval), reason.DeletionWaits.Withf(
			"disk %s cannot be deleted while it is attached to machine %s", e.id, r.Value.Attachments[0].Instance).
			WithFix("If this lasts, unmount the disk on machine %s and detach it", r.Value.Attachments[0].Instance)), false
	case r.Value.InTransit, r.Value.State == cloud.DiskCreating:
		return engine.WaitForDisk(e.id, r.At.Add(attachedPollInterval/4), reason.DeletionWaits.Withf(
			"disk %s cannot be deleted while its status is %q", e.id, r.Value.Status)), false
	case r.Value.State == cloud.DiskDeleting && asked && r.At.Sub(after) > slowAfter:
		return engine.WaitForDisk(e.id, poll.Next(after, r.At), reason.VolumeFailedDelete.Withf(
			"the cloud has been deleting disk %s for over %s", e.id, slowAfter).
			WithFix("If this lasts, ask the cloud's administrator why disk %s is not deleted", e.id)), false
	case r.Value.State == cloud.DiskDeleting, r.Found && accepted && r.At.Sub(after) < e.resendAfter():
		return e.awaitReading(poll.Next(after, r.At)), false
	case len(e.Unread) > 0:
		return engine.Read(e.Unread...), false
	default:
		return engine.Call(deleteDisk{e.id}, e.Why).Destructive(duty.DeletesDisk, e.RestsOn...), false
	}
}

// awaitReading waits for the disk's next reading, which is paced if the cloud has accepted the deletion.
func (e Disk) awaitReading(after time.Time) engine.Step {
	next := engine.Await{Disk: e.id, After: after}
	if e.last.Count > 0 && e.last.Err == nil {
		next.During = poll.During{Operation: poll.Delete, Began: e.last.Ended}
	}
	return engine.Wait(e.Why).Awaiting(next)
}

func (e Disk) resendAfter() time.Duration {
	if e.reading.Value.State == cloud.DiskFailed {
		return time.Second // Retry soon: the next response says why this deletion failed.
	}
	return resendAfter
}

func (e Disk) whyRefused() reason.Reason {
	code := reason.VolumeFailedDelete
	if kind := cloud.KindOf(e.last.Err); kind == cloud.Throttled || kind == cloud.InUse {
		code = reason.DeletionWaits
	}
	return code.Withf("disk %s is not deleted yet: %v. Moorage keeps trying", e.id, e.last.Err)
}
