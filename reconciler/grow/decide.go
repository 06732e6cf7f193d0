package grow

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// termsLast is how long a reading of the quota counts.
	termsLast = 30 * time.Second
	// filesystemGrowsWithin covers the kubelet's next sync and its next sample.
	filesystemGrowsWithin = 10 * time.Minute
)

func decide(s snapshot, now time.Time) engine.Step {
	if s.claim == nil {
		return engine.Done(reason.Settled.Withf("the claim has no volume"))
	}
	record, differs := s.nextRecord(now)
	switch {
	case s.pv.Annotations[moving.AnnMove] != "":
		return engine.Done(reason.Moving.Withf("a move or an undelete of volume %q is in progress", s.pv.Name))
	case growth.HoldsRequest(s.claim):
		why := reason.Settled.Withf("leaving the request of claim %q to its manifest again", s.claim.Name)
		return engine.Patch(s.claim, why, growth.GiveUpRequest)
	case differs:
		// This comes before a raise. Without the record, a new leader would take the old figures for a new need.
		return engine.Patch(s.pv, reason.Settled.Withf("storing the usage of claim %q", s.claim.Name), record.Write)
	}
	step := s.decideGrowth(now)
	if s.stored.Level == usage.Roomy || s.stored.Stale || !step.Ends() {
		return step
	}
	// The warning comes first, so that the newest event says why the claim does not grow.
	return engine.Combine(engine.Wait(s.whyFilling()).WithEvent(s.claim), step)
}

func (s snapshot) decideGrowth(now time.Time) engine.Step {
	policy, malformed := growth.PolicyOf(s.claim, s.class)
	n := need{
		reading: s.reading, size: s.size(), threshold: float64(policy.Percent) / 100, rules: s.rules,
		changes: s.stored.Disk.ChangesInDay(now),
	}
	switch {
	case malformed != nil && (!malformed.OnClass || s.stored.Level != usage.Roomy):
		return s.warn(WhyMisconfigured(malformed))
	case policy.Limit == 0 || s.claim.DeletionTimestamp != nil:
		return engine.Done(reason.Settled.Withf("claim %q is not to grow", s.claim.Name))
	case !s.Known() || !n.isDue():
		return engine.Done(reason.Settled.Withf("claim %q is not known to need more room", s.claim.Name))
	case volume.Resizing(s.claim):
		return engine.Wait(reason.Growing.Withf("claim %q is already being resized", s.claim.Name))
	case s.OfWholeServer(s.pv):
		return s.warn(s.whyShareStays())
	case s.filesystemLags():
		return s.awaitFilesystem(n, now)
	case s.class == nil || !ptr.Deref(s.class.AllowVolumeExpansion, false):
		return s.warn(s.whyClassForbids())
	default:
		return s.raise(n, policy, now)
	}
}

// filesystemLags reports whether the figures are from before the disk last grew. They must not cause another step.
func (s snapshot) filesystemLags() bool { return s.Lags(s.size(), s.stored.Disk.CapacityBefore) }

func (s snapshot) awaitFilesystem(n need, now time.Time) engine.Step {
	if len(n.changes) > 0 {
		if until := n.changes[len(n.changes)-1].Add(filesystemGrowsWithin); now.Before(until) {
			return engine.WaitUntil(until,
				reason.Growing.Withf("the kubelet has not yet reported the new size of claim %q", s.claim.Name))
		}
	}
	return s.warn(s.whyFilesystemLags())
}

func (s snapshot) raise(n need, policy growth.Policy, now time.Time) engine.Step {
	unit := s.unit()
	limit, largest := policy.Limit/unit*unit, class.LargestSize(s.class)
	switch {
	case largest <= n.size:
		return s.warn(s.whyLargest())
	case limit <= n.size:
		return s.warn(s.whyAtLimit(policy))
	case now.Before(n.allowedAt()):
		return engine.WaitUntil(n.allowedAt(), s.whyNoChangeLeft(n)).WithEvent(s.claim)
	}

	known := s.terms.Value
	isOutdated := known.version != s.claim.ResourceVersion
	switch {
	case s.terms.Err != nil || now.Sub(s.terms.Ended) > termsLast || isOutdated && s.isLive:
		return engine.Query(s.readTerms, reason.Confirming.Withf("checking who sets the size of claim %q", s.claim.Name))
	case isOutdated:
		return engine.Read(cache.RefOf(s.claim))
	case !known.owner.Permits(policy):
		// The advice rests on the stored figures, so that each sample does not cause another event.
		n.reading = reading{Figures: s.stored.Figures}
		return s.warn(s.whyOwned(known.owner, min(roundUp(n.wanted(now), unit), limit, largest)))
	}
	size := min(roundUp(n.wanted(now), unit), limit, largest, known.ceiling.Bytes/unit*unit)
	if size <= n.size {
		return s.warn(s.whyNoRoom(known.ceiling))
	}
	return engine.Patch(s.claim, s.whyGrowing(size, known.owner),
		func(claim *corev1.PersistentVolumeClaim) { growth.Raise(claim, size) }).
		Destructive(duty.GrowsDisk, cache.RefOf(s.class)).WithEvent(s.claim)
}

// unit is what sizes are rounded to. Clouds round up to a GiB, which must not take a disk past its limit.
func (s snapshot) unit() int64 {
	if s.size() < class.GiB {
		return 1 << 20
	}
	return class.GiB
}

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }

func (s snapshot) warn(why reason.Reason) engine.Step { return engine.Wait(why).WithEvent(s.claim) }
