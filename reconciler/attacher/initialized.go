package attacher

import (
	"context"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// checkInitialized asks the cloud whether a disk has finished loading its blocks from its source.
type checkInitialized struct{ disk cloud.DiskID }

func (r checkInitialized) String() string { return "read the initialization of " + string(r.disk) }

func (r checkInitialized) Send(ctx context.Context, c engine.Clients) (bool, error) {
	return c.Cloud.Initialized(ctx, r.disk)
}

// waitUntilInitialized delays reporting a restored or cloned disk as attached until it is initialized, if its PV asks
// for that. The stock driver does the same.
func (a attachment) waitUntilInitialized(now time.Time) (engine.Step, bool) {
	if a.pv == nil || a.pv.Spec.CSI == nil || a.pv.Spec.CSI.VolumeAttributes[volume.AttachWhenInitialized] != "true" ||
		a.view.Value.Source == "" {
		return engine.Step{}, false
	}
	last, id := a.initialized, a.disk.CloudID()
	why := reason.CloudAttaching.Withf(
		"disk %s is still fetching its blocks, and its class sets blockAttachUntilInitialized", a.disk)
	switch due := engine.Latest(last.Ended.Add(engine.Polling.After(last.Count)), last.RetryAt); {
	case last.Value: // P6: the disk's last reading may be hours old by now.
		return waitFor(readings{{Disk: id, After: last.Ended}}, a.inProgress()), !a.view.At.After(last.Ended)
	case !now.Before(due):
		return engine.Query(checkInitialized{id}, why), true
	case last.Err != nil:
		why = reason.CloudAttachFailed.Withf("cannot tell whether disk %s has all its blocks: %v.%s",
			a.disk, last.Err, advice[cloud.KindOf(last.Err)])
		fallthrough
	default:
		return a.withUserEvents(engine.WaitUntil(due, why)), true
	}
}
