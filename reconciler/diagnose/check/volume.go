package check

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind"
)

type volumeSubject struct {
	subject
	pv *corev1.PersistentVolume
	// claim is nil unless it is paired with the volume.
	claim *corev1.PersistentVolumeClaim
}

var volumeChecks = newList("pv",
	[]check[volumeSubject]{
		{name: "Moorage's probe", find: volumeIsProbe},
		{name: "drift", find: volumeDrifted},
		{name: "in an unfinished move", find: volumeInMove},
		{name: "paused", when: volumeSubject.awaitsPause, needs: needsEvents, find: volumePaused},
		{name: "kept for a deleted claim", find: volumeKeptByHoldingClaim},
	},
	reclaimChecks,
	[]check[volumeSubject]{
		{name: "deleted while bound", when: volumeSubject.isDeleted, find: volumeDeletedWhileBound},
		{name: "attacher's finalizer left", when: volumeSubject.isDeleted, find: volumeKeptByAttacher},
		{name: "kept by a finalizer", when: volumeSubject.isDeleted, find: volumeKeptByFinalizer},
		{name: "left by a move", when: volumeSubject.isReleased, find: volumeLeftByMove},
		{name: "retained", when: volumeSubject.isReleased, find: volumeRetained},
		{name: "available", find: volumeAvailable},
		{name: "bound", find: volumeBound},
		{name: "claim unknown", find: volumeClaimUnseen},
		{name: "binder's decision", find: volumeAsBinderDecides},
	},
)

// Volume checks a PV.
func (c *Checker) Volume(pv *corev1.PersistentVolume) diagnosis.Finding {
	s := volumeSubject{subject: c.subjectFor(diagnosis.Volume, pv), pv: pv}
	if at := pv.Status.LastPhaseTransitionTime; at != nil {
		s.since = engine.Latest(s.since, at.Time)
	}
	if ref := pv.Spec.ClaimRef; ref != nil && volume.Paired(c.Claims.Get(ref.Namespace, ref.Name), pv) {
		s.claim = c.Claims.Get(ref.Namespace, ref.Name)
	}
	return volumeChecks.run(s)
}

func (s volumeSubject) isDeleted() bool { return s.pv.DeletionTimestamp != nil }

func (s volumeSubject) isReleased() bool { return volume.Released(s.pv) }

func volumeIsProbe(s volumeSubject) *finding {
	if s.pv.Name != volume.ProbeName {
		return nil
	}
	if event := s.StockActive(); event != nil {
		return s.because(quoted(event)).fix("Moorage binds and attaches nothing while kube-controller-manager does. " +
			"The safe choice, and the only one on a managed cluster, is to set mode to beside in Moorage's Helm values. " +
			"To use replace mode, turn off kube-controller-manager's persistentvolume-binder-controller and " +
			"persistentvolume-attach-detach-controller")
	}
	return s.idle("volume %q has no storage. Moorage uses it to notice whether kube-controller-manager binds volumes",
		s.pv.Name)
}

func volumeDrifted(s volumeSubject) *finding {
	if s.Drift == nil {
		return nil
	}
	for _, found := range s.Drift.Findings {
		if why, known := found.Why(); known && found.Volume == s.pv.Name {
			return s.from(found.Since).because(why).
				orFix(fmt.Sprintf("Find out in the cloud's audit log who changed disk %s", found.Disk))
		}
	}
	return nil
}

func (s volumeSubject) awaitsPause() bool {
	return (s.isReleased() || volume.ScrubInProgress(s.pv)) && s.Pause().Holds(s.Now)
}

// volumePaused is never stuck, because an operator asked for the pause.
func volumePaused(s volumeSubject) *finding {
	since := s.Pause().Since
	if event := s.LastWarning(s.pv, since, reason.Paused.Name); event != nil {
		return s.from(since).waiting(quoted(event))
	}
	return nil
}

func volumeKeptByHoldingClaim(s volumeSubject) *finding {
	if s.claim == nil || !holding.Is(s.Own, s.claim) {
		return nil
	}
	return s.heldBy(s.claim)
}

const volumeProtection = "kubernetes.io/pv-protection"

func volumeDeletedWhileBound(s volumeSubject) *finding {
	ref := s.pv.Spec.ClaimRef
	if ref == nil || s.pv.Status.Phase != corev1.VolumeBound || !slices.Contains(s.pv.Finalizers, volumeProtection) {
		return nil
	}
	f := s.because(reason.FinalizerRemains.Withf("volume %q was deleted, but the finalizer %s keeps it while claim %s/%s "+
		"exists", s.pv.Name, volumeProtection, ref.Namespace, ref.Name))
	f.fix("The deletion cannot be undone, but the volume keeps working while claim %s/%s exists. "+
		"It goes once that claim is deleted",
		ref.Namespace, ref.Name)
	if !volume.Retained(s.pv) {
		f.Action += ". Its disk may then be erased. To keep the disk, set the volume to Retain: " + retainCommand(s.pv)
	}
	return f
}

func volumeKeptByAttacher(s volumeSubject) *finding {
	if len(s.pv.Finalizers) != 1 || !strings.HasPrefix(s.pv.Finalizers[0], attacherPrefix) ||
		len(s.AttachmentsNaming(s.pv.Name)) > 0 {
		return nil
	}
	why := s.whyKept(s.pv.Finalizers[0])
	return s.because(why.Withf("%s. The volume is attached nowhere, so the finalizer is left over", why.Message)).
		fix("Remove the finalizer").run(removeFinalizersCommand(s.object, s.pv, s.pv.Finalizers[0]))
}

func volumeKeptByFinalizer(s volumeSubject) *finding {
	return s.keptByFinalizer(s.pv, "The disk may then stay attached, or stay in the cloud with no volume that names it")
}

func volumeRetained(s volumeSubject) *finding {
	f := s.idle("the claim of volume %q is gone, and its policy is Retain. The volume keeps its data, "+
		"and no claim can bind to it until you release it", s.pv.Name)
	last := rebind.ClaimRefOf(s.pv)
	if claim := s.Claims.Get(last.Namespace, last.Name); claim != nil && s.RetainedBefore(claim) != nil {
		return f.fix("Claim %q was recreated on another volume, and may be empty. "+
			"The command below only shows how it would get this volume back. To do that, leave out --dry-run",
			claim.Name).
			run(command("moorage undelete", claimObject(claim)) + " --volume " + s.pv.Name + " --replace --evict --dry-run")
	}
	return f.fix("The command below only shows how the volume, with its data, would be offered to a claim again. " +
		"To do that, leave out --dry-run").
		run(command("moorage release", s.object) + " --dry-run")
}

func volumeAvailable(s volumeSubject) *finding {
	if ref := s.pv.Spec.ClaimRef; s.pv.Status.Phase != corev1.VolumeAvailable || ref != nil && ref.UID != "" {
		return nil
	}
	return s.idle("volume %q waits for a claim", s.pv.Name)
}

func volumeBound(s volumeSubject) *finding {
	switch {
	case s.claim == nil || s.pv.Status.Phase != corev1.VolumeBound:
		return nil
	case slices.ContainsFunc(s.PodsOf(s.pv), isUnfinished):
		return s.fine("volume %q is bound to claim %q, which a pod uses", s.pv.Name, s.claim.Name)
	default:
		return s.idle("no pod uses claim %q, so volume %q is not attached to a node", s.claim.Name, s.pv.Name)
	}
}

func volumeClaimUnseen(s volumeSubject) *finding {
	ref := s.pv.Spec.ClaimRef
	if ref == nil || s.Sees(ref.Namespace) {
		return nil
	}
	return s.fine("the claim of volume %q is in namespace %q, which could not be read", s.pv.Name, ref.Namespace)
}

// volumeAsBinderDecides is what any binder, stock's too, has left to do.
func volumeAsBinderDecides(s volumeSubject) *finding {
	key := cache.RefOf(s.pv)
	if ref := s.pv.Spec.ClaimRef; ref != nil {
		key = cache.Ref{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name}
	}
	snapshot := s.binder.Gather(key, engine.Pass{})
	snapshot.Mode, snapshot.ClaimConfirmed, snapshot.NamedConfirmed = config.Replace, true, true
	return s.offerRejoin(s.decided(bind.Decide(snapshot, s.Now), s.volumeController()), s.pv)
}
