package provision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// decide takes one claim, and every disk that was ever asked for in its name, one step on.
func decide(s snapshot, now time.Time) reconcile.Step {
	switch {
	case s.untrusted != nil && s.stored.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(s.stored, intentFinalizer):
		return reconcile.Patch(s.stored, reason.FinalizerUpdated.Withf("nothing is done for intent %s, so it may go", s.stored.Name),
			func(stored *corev1.ConfigMap) { controllerutil.RemoveFinalizer(stored, intentFinalizer) })
	case s.untrusted != nil:
		return s.withClaimEvent(reconcile.Wait(reason.IntentInert.Withf(
			"the provisioning intent in ConfigMap %s/%s %v, so Moorage creates and deletes nothing for it. Check for a disk named %s, then delete the ConfigMap",
			s.stored.Namespace, s.stored.Name, s.untrusted, s.name))).WithEvent(s.stored)
	case s.intent == nil && s.needsDisk():
		return s.createIntent(now)
	case s.intent == nil:
		return reconcile.Done(reason.ProvisioningNotAsked.Withf("claim %q does not wait for a new disk of %s", s.key, s.traits.Driver))
	}
	for _, record := range []func(time.Time) (reconcile.Step, bool){s.finishCall, s.recordVolume, s.recordFoundDisk} {
		if step, due := record(now); due {
			return step
		}
	}
	switch held := controllerutil.ContainsFinalizer(s.stored, intentFinalizer); {
	case s.stored.DeletionTimestamp != nil && !held:
		return reconcile.Wait(reason.Provisioning.Withf("the intent of claim %q is being deleted, and waits for somebody else's finalizer", s.key))
	case held == s.intent.finished():
		return s.save(reason.FinalizerUpdated.Withf("the intent of claim %q stays for as long as it answers for a disk", s.key), func(*intent) {})
	case s.intent.finished() && !s.needsDisk():
		return reconcile.Delete(s.stored, reason.Settled.Withf("every disk that was asked for claim %q has a PV or is deleted", s.key))
	}

	step := reconcile.Combine(s.provideDisk(now), s.searchForUnansweredDisks(now))
	for _, e := range s.intent.Disks {
		if e.Status == discarded {
			step = reconcile.Combine(step, s.discard(e, now))
		}
	}
	return step
}

// createIntent stores the intent. No cloud call that makes anything comes before it (P7).
func (s snapshot) createIntent(now time.Time) reconcile.Step {
	p, blocker := s.plan(now)
	switch {
	case blocker != nil:
		return *blocker
	case !s.claimRead:
		return reconcile.Read(s.claimRef()) // A stale claim would get a second disk.
	}
	in := intent{Version: intentVersion, Cluster: s.cluster, Driver: s.traits.Driver, Claim: s.key, Plan: p, Generation: 1, Asked: now, Term: s.term}
	return reconcile.Create(in.configMap(s.Namespace), reason.Provisioning.Withf("making %s for claim %q", describe(p.Disk), s.key)).
		WithEvent(s.claim).WithEvents(s.warnings()...)
}

// warnings are about what the claim or its classes ask for, and may not get.
func (s snapshot) warnings() (notes []reconcile.Event) {
	if c, err := s.parseClasses(); err == nil && c.Warning() != "" {
		notes = append(notes, reconcile.Event{On: s.claim, Why: reason.DoubtfulParameter.Withf("%s", c.Warning())})
	}
	for _, key := range s.traits.IgnoredAnnotations {
		if s.claim.Annotations[key] != "" {
			notes = append(notes, reconcile.Event{On: s.claim, Why: reason.HintIgnored.Withf(
				"annotation %s on claim %q has no effect: Moorage sends no scheduler hints. Keep disks apart by volume type or zone", key, s.key)})
		}
	}
	return notes
}

func (s snapshot) provideDisk(now time.Time) reconcile.Step {
	switch e := s.intent.wanted(); {
	case e != nil:
		return s.waitUntilUsable(*e, now)
	case s.needsDisk():
		return s.request(now)
	default:
		return reconcile.Done(reason.ProvisioningNotAsked.Withf("claim %q needs no further disk", s.key))
	}
}

// recordVolume records that a PV has taken a disk over, whoever wrote it. From then on only its reclaim policy counts.
func (s snapshot) recordVolume(time.Time) (reconcile.Step, bool) {
	taken := func(e diskEntry) bool { return e.Status != closed && s.named[e.ID] }
	if (s.pv == nil || s.intent.Delivered) && !slices.ContainsFunc(s.intent.Disks, taken) {
		return reconcile.Step{}, false
	}
	why := reason.Settled.Withf("a disk of claim %q has its PV", s.key)
	next := s.edited(func(in *intent) {
		for i, e := range in.Disks {
			if taken(e) {
				in.Disks[i].Status = closed
			}
		}
		if s.pv == nil {
			in.Generation++
			return
		}
		in.Delivered = true
		if id := volume.DiskOf(s.pv).CloudID(); in.diskEntry(id) == nil {
			in.Disks = append(in.Disks, diskEntry{ID: id, At: s.pv.CreationTimestamp.Time, Status: closed, Adopted: true})
		}
		if e := in.wanted(); e != nil {
			why = reason.DiskDiscarded.Withf("volume %q already names another disk, so %s is not needed", s.pv.Name, e.ID)
			in.giveUp(e.ID)
		}
	})
	return s.store(next, why), true
}

// discard deletes a disk that one of the intent's own calls made, and that never had a PV.
func (s snapshot) discard(e diskEntry, now time.Time) reconcile.Step {
	if now.Before(s.pvMayLand) { // P7: it could come after the last read, and name a deleted disk.
		return reconcile.WaitUntil(s.pvMayLand, reason.DiskDiscarded.Withf("disk %s stays for now, as its PV got no answer and may yet be created", e.ID))
	}
	disk := s.deletions[e.ID]
	disk.Since, disk.MayBeUnseen = e.At, e.At.Add(s.Provision.Window)
	disk.RestsOn, disk.Unread = []state.Ref{s.claimRef(), {Kind: state.Volume}, s.volumeRef()}, s.unread() // Any PV may name the disk.
	disk.Why = reason.DiskDiscarded.Withf("deleting disk %s, which claim %q does not need", e.ID, s.key)
	step, gone := disk.Next(now)
	switch {
	case gone:
		return s.save(reason.DiskDiscarded.Withf("disk %s is gone", e.ID), func(in *intent) { in.diskEntry(e.ID).Status = closed }).
			Destructive(reconcile.DropsDiskRecord)
	case step.Why.Trouble:
		return step.WithEvent(s.stored)
	default:
		return step
	}
}

// edited returns a changed copy of the intent.
func (s snapshot) edited(change func(*intent)) *intent {
	in, _ := decode(s.stored) // Gather has decoded it once.
	in.Self = s.stored.UID
	change(in)
	return in
}

func (s snapshot) store(in *intent, why reason.Reason) reconcile.Step {
	return reconcile.Patch(s.stored, why, func(stored *corev1.ConfigMap) {
		// P7: with its namespace, say, the intent would be deleted while a disk is being made.
		if stored.Data = in.encode(); in.finished() {
			controllerutil.RemoveFinalizer(stored, intentFinalizer)
		} else if stored.DeletionTimestamp == nil {
			controllerutil.AddFinalizer(stored, intentFinalizer)
		}
	})
}

func (s snapshot) save(why reason.Reason, change func(*intent)) reconcile.Step {
	return s.store(s.edited(change), why)
}

// withClaimEvent puts a step's reason on the claim, if that still waits.
func (s snapshot) withClaimEvent(step reconcile.Step) reconcile.Step {
	if s.claim == nil || s.claim.Spec.VolumeName != "" {
		return step
	}
	return step.WithEvent(s.claim)
}

// visibilityTimeout is how long a disk may stay unseen before another is asked for. It doubles with each setback, so that it
// outgrows any lag. A disk that turns up after all is deleted.
func (s snapshot) visibilityTimeout() time.Duration {
	return reconcile.BackOff{First: s.firstVisibilityTimeout(), Longest: s.Provision.Window}.After(s.intent.Failures + 1)
}

func (s snapshot) firstVisibilityTimeout() time.Duration {
	return min(10*time.Second, s.Provision.Window/3)
}
