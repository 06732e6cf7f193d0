package check

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// bindingChecks ask the binder. The last three are for a user who cannot read volumes and classes.
var bindingChecks = []check[claimSubject]{
	{name: "its volume is retained", needs: needsStorage, find: claimWantsRetainedVolume},
	{name: "scheduler bypassed", needs: needsStorage, find: claimBypassesScheduler},
	{name: "no static volume for its pod", needs: needsStorage, find: claimLacksDelayedStaticVolume},
	{name: "no class", needs: needsStorage, find: claimLacksClass},
	{name: "class missing", needs: needsStorage, find: claimClassMissing},
	{name: "no volume fits", needs: needsStorage, find: claimLacksVolume},
	{name: "binder's decision", needs: needsStorage, find: claimAsBinderDecides},
	{name: "lost, volumes unknown", when: claimSubject.isUnbound, find: claimLostUnseen},
	{name: "last event, volumes unknown", when: claimSubject.isUnbound, needs: needsEvents, find: claimByLastEvent},
	{name: "unbound, cause unknown", when: claimSubject.isUnbound, find: claimUnboundUnseen},
}

// binding is what the binder sees of a claim, and what it decides.
type binding struct {
	bind.Snapshot
	step engine.Step
}

func (c *Checker) askBinder(claim *corev1.PersistentVolumeClaim) binding {
	s := c.binder.Gather(cache.RefOf(claim), engine.Pass{})
	s.ClaimConfirmed, s.NamedConfirmed = true, true
	step := bind.Decide(s, c.Now)
	if lacksVolume(step.Why.Code) || step.Why.Code == reason.ClassMissing {
		// An event about the volume that was meant for this claim says more.
		isOther := func(event engine.Event) bool { return event.Why.Trouble && event.Why != step.Why }
		if i := slices.IndexFunc(step.Events, isOther); i >= 0 {
			step.Why = step.Events[i].Why
		}
	}
	return binding{s, step}
}

// lacksVolume reports whether a reason of the binder says that no volume fits, and that nothing provisions one.
func lacksVolume(code reason.Code) bool {
	return code == reason.NoVolumeFits || code == reason.NoStaticVolumeFits || code == reason.ProvisioningFailed
}

func (s claimSubject) binderSays() reason.Code { return s.binding().step.Why.Code }

func (s claimSubject) binderFinding() *finding {
	return s.from(s.unboundSince()).decided(s.binding().step, s.volumeController())
}

// unboundSince is zero for a claim that has lost its volume and has no event, because nothing else records when.
func (s claimSubject) unboundSince() time.Time {
	if s.binderSays() != reason.ClaimLost && s.binderSays() != reason.ClaimMisbound {
		return s.since
	}
	if event := s.LastEvent(s.claim, reason.ClaimLost.Name, reason.ClaimMisbound.Name); event != nil {
		return facts.FirstRaisedAt(event)
	}
	return time.Time{}
}

func claimWantsRetainedVolume(s claimSubject) *finding {
	if s.binderSays() != reason.VolumeRetained {
		return nil
	}
	b := s.binding()
	for _, pv := range slices.Concat([]*corev1.PersistentVolume{b.Named}, b.Volumes,
		[]*corev1.PersistentVolume{b.Match.Returning}) {
		if pv != nil && volume.Released(pv) {
			return offerVolume(s.binderFinding(), pv, s.claim)
		}
	}
	return nil
}

// claimBypassesScheduler does by hand what replace mode does by itself.
func claimBypassesScheduler(s claimSubject) *finding {
	pod := s.binding().PodWithNode
	if s.binderSays() != reason.SchedulerBypassed || pod == nil || s.Replaces() || !canProvision(s.class) {
		return nil
	}
	return s.binderFinding().
		fix("Select node %q for the claim by hand. To prevent this, use a nodeSelector in place of spec.nodeName in pod %q",
			pod.Spec.NodeName, pod.Name).
		run(command("kubectl annotate", s.object) + " " +
			terminal.ShellWord(storagehelpers.AnnSelectedNode+"="+pod.Spec.NodeName))
}

// claimLacksDelayedStaticVolume is for a claim that the binder leaves to the scheduler, which finds no volume either.
func claimLacksDelayedStaticVolume(s claimSubject) *finding {
	fits := func(pv *corev1.PersistentVolume) bool { return volume.Fits(s.claim, pv) && len(s.misfits(pv)) == 0 }
	if s.binderSays() != reason.WaitForPodScheduled || s.class == nil || canProvision(s.class) ||
		slices.ContainsFunc(s.unboundVolumes(), fits) {
		return nil
	}
	why := reason.NoVolumeFits.Withf("no free volume fits claim %q, and StorageClass %q creates no volumes",
		s.claim.Name, s.class.Name)
	return s.withNearest(s.from(s.askedAt()).because(why).fix("Create %s", s.describeWantedVolume()))
}

func (s claimSubject) describeWantedVolume() string {
	return fmt.Sprintf("a PersistentVolume with storageClassName %q, at least %s, and the access modes %v",
		volume.ClassOf(s.claim), s.claim.Spec.Resources.Requests.Storage(), s.claim.Spec.AccessModes)
}

func (c *Checker) provisioningClasses() (names []string) {
	for _, class := range c.Classes.List() {
		if canProvision(class) {
			names = append(names, class.Name)
		}
	}
	slices.Sort(names)
	return names
}

// claimLacksClass is for a claim whose storageClassName is unset. That field can still be set.
func claimLacksClass(s claimSubject) *finding {
	if !lacksVolume(s.binderSays()) || s.claim.Spec.VolumeName != "" ||
		storagehelpers.PersistentVolumeClaimHasClass(s.claim) {
		return nil
	}
	f, classes := s.binderFinding(), s.provisioningClasses()
	f.Cause += ". The claim names no StorageClass, and the cluster has no default StorageClass"
	if len(classes) == 0 {
		return s.withNearest(f.fix("Install a storage driver and make its StorageClass the default, or create %s",
			s.describeWantedVolume()))
	}
	setClass := patchCommand(s.object, `{"spec":{"storageClassName":%s}}`, classes[0])
	if len(classes) == 1 {
		f.fix("Give the claim the cluster's only StorageClass, %q, here and in the claim's manifest", classes[0]).
			run(setClass)
	} else {
		f.fix("Make one StorageClass the default, or give the claim one of these: %s. For example: %s",
			terminal.AbbreviateList(classes), setClass)
	}
	return s.withNearest(f)
}

func claimClassMissing(s claimSubject) *finding {
	if s.binderSays() != reason.ClassMissing {
		return nil
	}
	f := s.binderFinding().fix("Create StorageClass %q", volume.ClassOf(s.claim))
	if classes := s.provisioningClasses(); len(classes) > 0 {
		f.Action += ". Or delete the claim, which has no data yet, and recreate it with one of these StorageClasses: " +
			terminal.AbbreviateList(classes)
	}
	return f
}

func claimLacksVolume(s claimSubject) *finding {
	if !lacksVolume(s.binderSays()) || s.claim.Spec.VolumeName != "" {
		return nil
	}
	f := s.binderFinding()
	if s.binderSays() != reason.ProvisioningFailed {
		f.fix("Create %s", s.describeWantedVolume())
		if classes := s.provisioningClasses(); len(classes) > 0 {
			f.Action += ". Or recreate the claim with a StorageClass that creates volumes: " + terminal.AbbreviateList(classes)
		}
	}
	return s.withNearest(f)
}

func claimAsBinderDecides(s claimSubject) *finding {
	b := s.binding()
	switch {
	case b.step.Ends() && b.step.Why.Code == reason.Bound:
		return nil
	case b.Named != nil:
		return s.offerRejoin(s.binderFinding(), b.Named)
	default:
		return s.binderFinding()
	}
}

func (s claimSubject) isUnbound() bool { return !s.isBound() }

func claimLostUnseen(s claimSubject) *finding {
	if s.claim.Status.Phase != corev1.ClaimLost {
		return nil
	}
	return s.from(time.Time{}).
		stuck(reason.ClaimLost.Withf("claim %q has lost its volume %q", s.claim.Name, s.claim.Spec.VolumeName)).
		fix("Do not delete the claim. %s", askAdministrator(s.object))
}

// awaitsNodeByEvents reports whether the claim's last event says that it waits for its pod.
func (s claimSubject) awaitsNodeByEvents() bool {
	last := s.LastEvent(s.claim)
	return volume.SelectedNode(s.claim) == "" && last != nil &&
		(last.Reason == reason.WaitForFirstConsumer.Name || last.Reason == reason.WaitForPodScheduled.Name)
}

func claimByLastEvent(s claimSubject) *finding {
	last, name := s.LastEvent(s.claim), s.claim.Name
	s.subject = s.from(s.askedAt())
	placed := findFirst(s.pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && isUnfinished(pod) })
	switch awaitsNode := s.awaitsNodeByEvents(); {
	case last == nil:
		return nil
	case awaitsNode && !slices.ContainsFunc(s.pods(), isUnfinished):
		return s.because(reason.WaitForFirstConsumer.Withf("claim %q gets a volume once a pod uses it", name))
	case awaitsNode && placed != nil:
		return s.stuckAfter(s.Patience, reason.SchedulerBypassed.Withf(
			"claim %q waits for the scheduler, but pod %q has spec.nodeName and skips the scheduler", name, placed.Name)).
			fix("Recreate pod %q with a nodeSelector in place of spec.nodeName", placed.Name)
	case awaitsNode:
		return s.because(reason.WaitForPodScheduled.Withf("claim %q waits for its pod to be scheduled", name))
	}
	why := reason.NoVolumeFits.Withf("claim %q has no volume, and its last event is %s", name, last.Reason)
	f := s.stuckAfter(s.Patience, why)
	if facts.IsWarning(last) || last.Reason == reason.NoVolumeFits.Name {
		f = s.stuck(why)
	}
	return f.quoting(last.Message).fix("%s", askAdministrator(s.object))
}

func claimUnboundUnseen(s claimSubject) *finding {
	return s.from(s.askedAt()).
		because(reason.Binding.Withf("claim %q is %s, and the cause is not known", s.claim.Name,
			cmp.Or(s.claim.Status.Phase, corev1.ClaimPending))).
		fix("%s", askAdministrator(s.object))
}

// ReturningVolume returns the volume that a claim gets once that volume has been erased, or nil.
func (c *Checker) ReturningVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	return c.askBinder(claim).Match.Returning
}
