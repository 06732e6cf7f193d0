package provision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// decide takes one claim, and every disk that was ever asked for in its name, one step on.
func decide(s snapshot, now time.Time) guard.Step {
	switch {
	case s.inert != nil:
		return s.tell(guard.Wait(reason.IntentInert.Sayf(
			"the provisioning intent in ConfigMap %s/%s %v, so Moorage creates and deletes nothing for it. Check for a disk named %s, then delete the ConfigMap",
			s.stored.Namespace, s.stored.Name, s.inert, volumeName(s.key)))).Tell(s.stored)
	case s.intent == nil && s.needsDisk():
		return s.open(now)
	case s.intent == nil:
		return guard.Done(reason.ProvisioningNotAsked.Sayf("claim %q does not wait for a new disk of %s", s.key, s.driver))
	}
	for _, record := range []func(time.Time) (guard.Step, bool){s.finishCall, s.noteDelivery, s.noteFound} {
		if step, due := record(now); due {
			return step
		}
	}
	if s.intent.finished() && !s.needsDisk() {
		return guard.Delete(s.stored, reason.Settled.Sayf("every disk that was asked for claim %q has a PV or is deleted", s.key))
	}

	steps := []guard.Step{s.supply(now), s.watchForStrays(now)}
	for _, e := range s.intent.Disks {
		if e.Fate == discarded {
			steps = append(steps, s.discard(e, now))
		}
	}
	return either(steps...)
}

// open stores the intent. No cloud call that makes anything comes before it (P7).
func (s snapshot) open(now time.Time) guard.Step {
	p, obstacle := s.plan(now)
	switch {
	case obstacle != nil:
		return *obstacle
	case !s.claimRead:
		return guard.Read(s.claimRef()) // A stale claim would get a second disk.
	}
	in := intent{Version: intentVersion, Cluster: s.cluster, Driver: s.driver, Claim: s.key, Plan: p, Generation: 1, Asked: now, Term: s.term}
	return guard.Create(in.configMap(s.Namespace), reason.Provisioning.Sayf("making %s for claim %q", describe(p.Disk), s.key)).
		Tell(s.claim).Noting(s.unheededHints()...)
}

// unheededHints warns of the annotations that the stock Cinder driver, if told to, turns into scheduler hints.
func (s snapshot) unheededHints() (notes []guard.Note) {
	for _, key := range []string{"cinder.csi.openstack.org/affinity", "cinder.csi.openstack.org/anti-affinity"} {
		if s.driver == cloud.Cinder && s.claim.Annotations[key] != "" {
			notes = append(notes, guard.Note{On: s.claim, Why: reason.HintIgnored.Sayf(
				"annotation %s on claim %q has no effect: Moorage sends no scheduler hints. Keep disks apart by volume type or zone", key, s.key)})
		}
	}
	return notes
}

func (s snapshot) supply(now time.Time) guard.Step {
	switch e := s.intent.wanted(); {
	case e != nil:
		return s.ripen(*e, now)
	case s.needsDisk():
		return s.request(now)
	default:
		return guard.Done(reason.ProvisioningNotAsked.Sayf("claim %q needs no further disk", s.key))
	}
}

// noteDelivery records that a PV has taken a disk over, whoever wrote it. From then on only its reclaim policy counts.
func (s snapshot) noteDelivery(time.Time) (guard.Step, bool) {
	taken := func(e entry) bool { return e.Fate != closed && s.named[e.ID] }
	if (s.pv == nil || s.intent.Delivered) && !slices.ContainsFunc(s.intent.Disks, taken) {
		return guard.Step{}, false
	}
	why := reason.Settled.Sayf("a disk of claim %q has its PV", s.key)
	next := s.edited(func(in *intent) {
		for i, e := range in.Disks {
			if taken(e) {
				in.Disks[i].Fate = closed
			}
		}
		if s.pv == nil {
			in.Generation++
			return
		}
		in.Delivered = true
		if id := volume.DiskOf(s.pv).CloudID(); in.entry(id) == nil {
			in.Disks = append(in.Disks, entry{ID: id, At: s.pv.CreationTimestamp.Time, Fate: closed, Adopted: true})
		}
		if e := in.wanted(); e != nil {
			why = reason.DiskDiscarded.Sayf("volume %q already names another disk, so %s is not needed", s.pv.Name, e.ID)
			in.giveUp(e.ID)
		}
	})
	if next.Delivered && next.finished() {
		return guard.Delete(s.stored, why), true
	}
	return s.store(next, why), true
}

// discard deletes a disk that one of the intent's own calls made, and that never had a PV.
func (s snapshot) discard(e entry, now time.Time) guard.Step {
	if now.Before(s.pvMayLand) { // P7: it could come after the last read, and name a deleted disk.
		return guard.WaitUntil(s.pvMayLand, reason.DiskDiscarded.Sayf("disk %s stays for now, as its PV got no answer and may yet be created", e.ID))
	}
	doomed := erasure{
		disk: e.ID, reading: s.readings[e.ID], last: s.memory.deletes[e.ID], unread: s.unread(),
		since: e.At, mayBeUnseen: e.At.Add(s.Provision.Window),
		why: reason.DiskDiscarded.Sayf("deleting disk %s, which claim %q does not need", e.ID, s.key),
	}
	step, gone := doomed.next(now)
	switch {
	case gone:
		return s.save(reason.DiskDiscarded.Sayf("disk %s is gone", e.ID), func(in *intent) { in.entry(e.ID).Fate = closed })
	case step.Why.Trouble:
		return step.Tell(s.stored)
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

func (s snapshot) store(in *intent, why reason.Reason) guard.Step {
	return guard.Patch(s.stored, why, func(stored *corev1.ConfigMap) { stored.Data = in.encode() })
}

func (s snapshot) save(why reason.Reason, change func(*intent)) guard.Step {
	return s.store(s.edited(change), why)
}

// tell puts a step's reason on the claim, if that still waits.
func (s snapshot) tell(step guard.Step) guard.Step {
	if s.claim == nil || s.claim.Spec.VolumeName != "" {
		return step
	}
	return step.Tell(s.claim)
}

// patience is how long a disk may stay unseen before another is asked for. It doubles with each setback, so that it
// outgrows any lag. A disk that turns up after all is deleted.
func (s snapshot) patience() time.Duration {
	return doubled(s.firstPatience(), s.intent.Setbacks+1, s.Provision.Window)
}

func (s snapshot) firstPatience() time.Duration { return min(10*time.Second, s.Provision.Window/3) }
