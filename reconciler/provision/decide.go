package provision

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// decide returns the next step for one claim and for every disk that was ever requested for it.
func decide(s snapshot, now time.Time) engine.Step {
	switch {
	case s.untrusted != nil && s.stored.DeletionTimestamp != nil &&
		controllerutil.ContainsFinalizer(s.stored, intent.Finalizer):
		why := reason.FinalizerUpdated.Withf("nothing is done for intent %s, so it may go", s.stored.Name)
		return engine.Patch(s.stored, why, func(stored *corev1.ConfigMap) {
			controllerutil.RemoveFinalizer(stored, intent.Finalizer)
		})
	case s.untrusted != nil:
		return s.withClaimEvent(engine.Wait(reason.IntentInert.Withf(
			"the provisioning intent in ConfigMap %s/%s cannot be used: %v. Moorage creates and deletes nothing for it",
			s.stored.Namespace, s.stored.Name, s.untrusted).
			WithFix("If the cloud has a disk named %s, keep it unless you know that no cluster uses it. "+
				"Delete the ConfigMap, which deletes no disk: kubectl delete configmap %s -n %s",
				s.name, terminal.ShellWord(s.stored.Name), terminal.ShellWord(s.stored.Namespace)))).WithEvent(s.stored)
	case s.intent == nil && s.needsDisk():
		return s.createIntent(now)
	case s.intent == nil:
		return engine.Done(reason.ProvisioningNotAsked.Withf("claim %q does not wait for a new disk of %s",
			s.key, s.traits.Driver))
	}
	for _, record := range []func(time.Time) (engine.Step, bool){s.finishCall, s.recordVolume, s.recordFoundDisk} {
		if step, due := record(now); due {
			return step
		}
	}
	switch held := controllerutil.ContainsFinalizer(s.stored, intent.Finalizer); {
	case s.stored.DeletionTimestamp != nil && !held:
		return engine.Wait(reason.Provisioning.Withf(
			"the intent of claim %q is being deleted, and waits for another controller's finalizer", s.key).
			WithFix("If this lasts, check the finalizers of its ConfigMap: kubectl get configmap %s -n %s -o yaml",
				terminal.ShellWord(s.stored.Name), terminal.ShellWord(s.stored.Namespace)))
	case held == s.intent.Finished():
		// The finalizer must be present exactly while the intent is unfinished. Storing the intent corrects it.
		why := reason.FinalizerUpdated.Withf("the intent of claim %q stays for as long as it answers for a disk", s.key)
		return s.updateIntent(why, func(*intent.Intent) {})
	case s.intent.Finished() && !s.needsDisk():
		return engine.Delete(s.stored,
			reason.Settled.Withf("every disk that was asked for claim %q has a PV or is deleted", s.key))
	}

	step := engine.Combine(s.provideDisk(now), s.searchForUnansweredDisks(now))
	for _, e := range s.intent.Disks {
		if e.Status == intent.Discarded {
			step = engine.Combine(step, s.discardDisk(e, now))
		}
	}
	return step
}

// createIntent stores the intent. This must happen before any cloud call that creates something (P7).
func (s snapshot) createIntent(now time.Time) engine.Step {
	p, blocker := s.planDisk(now)
	switch {
	case blocker != nil:
		return *blocker
	case !s.claimRead:
		return engine.Read(s.claimRef()) // A stale cached claim could get a second disk.
	}
	in := intent.Intent{
		Version: intent.Version, Cluster: s.cluster, Driver: s.traits.Driver, Claim: s.key, Plan: p, Generation: 1,
		Asked: now, Term: s.term,
	}
	why := reason.Provisioning.Withf("making %s for claim %q", describeDisk(p.Disk), s.key)
	return engine.Create(in.ConfigMap(s.Namespace), why).WithEvent(s.claim).WithEvents(s.warnings()...)
}

// warnings returns events about settings of the claim or its classes that may have no effect.
func (s snapshot) warnings() (notes []engine.Event) {
	if c, err := s.parseClasses(); err == nil && c.Warning() != "" {
		notes = append(notes, engine.Event{On: s.claim, Why: reason.DoubtfulParameter.Withf("%s", c.Warning())})
	}
	for _, key := range s.traits.IgnoredAnnotations {
		if s.claim.Annotations[key] != "" {
			notes = append(notes, engine.Event{On: s.claim, Why: reason.HintIgnored.Withf(
				"annotation %s on claim %q has no effect: Moorage sends no scheduler hints", key, s.key).
				WithFix("To keep disks apart, use StorageClasses with different volume types or zones")})
		}
	}
	return notes
}

func (s snapshot) provideDisk(now time.Time) engine.Step {
	switch e := s.intent.WantedDisk(); {
	case e != nil:
		return s.waitUntilUsable(*e, now)
	case s.needsDisk():
		return s.requestDisk(now)
	default:
		return engine.Done(reason.ProvisioningNotAsked.Withf("claim %q needs no further disk", s.key))
	}
}

// recordVolume records in the intent that a PV now names a disk, even a PV that Moorage did not create. From then on,
// only the PV's reclaim policy decides whether the disk is deleted.
func (s snapshot) recordVolume(time.Time) (engine.Step, bool) {
	taken := func(e intent.Disk) bool { return e.Status != intent.Closed && s.namedByPV[e.ID] }
	if (s.pv == nil || s.intent.Delivered) && !slices.ContainsFunc(s.intent.Disks, taken) {
		return engine.Step{}, false
	}
	why := reason.Settled.Withf("a disk of claim %q has its PV", s.key)
	next := s.editedIntent(func(in *intent.Intent) {
		for i, e := range in.Disks {
			if taken(e) {
				in.Disks[i].Status = intent.Closed
			}
		}
		if s.pv == nil {
			in.Generation++
			return
		}
		in.Delivered = true
		if id := volume.DiskOf(s.pv).CloudID(); in.FindDisk(id) == nil {
			in.Disks = append(in.Disks,
				intent.Disk{ID: id, At: s.pv.CreationTimestamp.Time, Status: intent.Closed, Adopted: true})
		}
		if e := in.WantedDisk(); e != nil {
			why = reason.DiskDiscarded.Withf("volume %q already names another disk, so %s is not needed", s.pv.Name, e.ID)
			in.GiveUpDisk(e.ID)
		}
	})
	return s.storeIntent(next, why), true
}

// discardDisk deletes a disk that one of the intent's own calls created, and that never had a PV.
func (s snapshot) discardDisk(e intent.Disk, now time.Time) engine.Step {
	// P7: the PV could be created after the last live read, and would then name a deleted disk.
	if now.Before(s.pvMayLand) {
		return engine.WaitUntil(s.pvMayLand,
			reason.DiskDiscarded.Withf("disk %s stays for now, as its PV got no answer and may yet be created", e.ID))
	}
	disk := s.deletions[e.ID]
	disk.Since, disk.MayBeInvisibleUntil = e.At, e.At.Add(s.Provision.Window)
	// Read all PVs, because any of them may name the disk.
	disk.RestsOn, disk.Unread = []cache.Ref{s.claimRef(), {Kind: cache.Volume}, s.volumeRef()}, s.unread()
	disk.Why = reason.DiskDiscarded.Withf("deleting disk %s, which claim %q does not need", e.ID, s.key)
	step, gone := disk.Next(now)
	switch {
	case gone:
		closeDisk := func(in *intent.Intent) { in.FindDisk(e.ID).Status = intent.Closed }
		why := reason.DiskDiscarded.Withf("disk %s is gone", e.ID)
		return s.updateIntent(why, closeDisk).Destructive(duty.DropsDiskRecord)
	case step.Why.Trouble:
		return step.WithEvent(s.stored)
	default:
		return step
	}
}

// editedIntent returns a changed copy of the intent.
func (s snapshot) editedIntent(change func(*intent.Intent)) *intent.Intent {
	in, _ := intent.Decode(s.stored) // It cannot fail: gather has already decoded it.
	in.Self = s.stored.UID
	change(in)
	return in
}

func (s snapshot) storeIntent(in *intent.Intent, why reason.Reason) engine.Step {
	return engine.Patch(s.stored, why, func(stored *corev1.ConfigMap) {
		// P7: without the finalizer, the intent could be deleted while a disk is being created, for example together with its
		// namespace.
		stored.Data = in.Encode()
		if in.Finished() {
			controllerutil.RemoveFinalizer(stored, intent.Finalizer)
		} else if stored.DeletionTimestamp == nil {
			controllerutil.AddFinalizer(stored, intent.Finalizer)
		}
	})
}

func (s snapshot) updateIntent(why reason.Reason, change func(*intent.Intent)) engine.Step {
	return s.storeIntent(s.editedIntent(change), why)
}

// withClaimEvent adds the step's reason as an event on the claim, if the claim is still unbound.
func (s snapshot) withClaimEvent(step engine.Step) engine.Step {
	if s.claim == nil || s.claim.Spec.VolumeName != "" {
		return step
	}
	return step.WithEvent(s.claim)
}

// visibilityTimeout is how long a new disk may be missing from the cloud's reads before another is requested. It
// doubles with each failure, so that it eventually exceeds the cloud's read lag. If the first disk appears later, it is
// deleted.
func (s snapshot) visibilityTimeout() time.Duration {
	return engine.BackOff{First: s.firstVisibilityTimeout(), Longest: s.Provision.Window}.After(s.intent.Failures + 1)
}

func (s snapshot) firstVisibilityTimeout() time.Duration {
	return min(10*time.Second, s.Provision.Window/3)
}
