package check

import (
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

type claimSubject struct {
	subject
	claim *corev1.PersistentVolumeClaim
	// pv and class are nil if they do not exist, or cannot be read.
	pv    *corev1.PersistentVolume
	class *storagev1.StorageClass
	// source is the finding of the claim that this claim is to be cloned from.
	source  diagnosis.Finding
	binding func() binding
}

var claimChecks = newList("pvc",
	[]check[claimSubject]{
		{name: "in an unfinished move", needs: needsStorage, find: claimInMove},
		{name: "holding claim", when: claimSubject.isHolding, find: claimHoldsVolume},
	},
	deletedClaimChecks,
	[]check[claimSubject]{
		{name: "holding claim without a volume", when: claimSubject.isHolding, find: claimHoldsNothing},
	},
	provisioningChecks,
	bindingChecks,
	[]check[claimSubject]{
		{name: "replaces a deleted claim", needs: needs{facts.NeedDeletedClaims}, find: claimReplacesDeleted},
	},
	changeChecks,
	[]check[claimSubject]{
		{name: "unused", find: claimUnused},
		{name: "bound", find: claimBound},
	},
)

// Claim checks a claim. source is the finding of the claim that it is to be cloned from, if any.
func (c *Checker) Claim(claim *corev1.PersistentVolumeClaim, source diagnosis.Finding) diagnosis.Finding {
	s := claimSubject{
		subject: c.subjectFor(diagnosis.Claim, claim), claim: claim, source: source,
		pv: c.Volumes.Get("", claim.Spec.VolumeName), class: c.Classes.Get("", volume.ClassOf(claim)),
	}
	s.binding = sync.OnceValue(func() binding { return c.askBinder(claim) })
	return claimChecks.run(s)
}

func (s claimSubject) pods() []*corev1.Pod { return s.PodsNaming(s.claim.Namespace, s.claim.Name) }

func (s claimSubject) isBound() bool { return s.claim.Status.Phase == corev1.ClaimBound }

// driver is "" if nothing that can be read names it.
func (s claimSubject) driver() cloud.Driver {
	switch {
	case s.pv != nil:
		return volume.DiskOf(s.pv).Driver
	case s.class != nil:
		return volume.DriverOf(s.class.Provisioner)
	default:
		return cloud.Driver(s.claim.Annotations[storagehelpers.AnnStorageProvisioner])
	}
}

func (s claimSubject) symptomSubject() symptom.Subject {
	return symptom.Subject{Claim: s.claim, Volume: s.pv, Class: s.class, Node: volume.SelectedNode(s.claim)}
}

// askedAt is when the claim began to wait for a volume. A delayed claim waits only from its first pod on.
func (s claimSubject) askedAt() time.Time {
	var firstPod time.Time
	if s.class == nil || volume.Delayed(s.class) {
		for _, pod := range s.pods() {
			firstPod = earliest(firstPod, lastLifecycleChange(pod))
		}
	}
	return engine.Latest(s.since, firstPod)
}

// canProvision is false for kubernetes.io/no-provisioner, and for an in-tree plugin that has no CSI driver.
func canProvision(class *storagev1.StorageClass) bool {
	return !strings.HasPrefix(string(volume.DriverOf(class.Provisioner)), "kubernetes.io/")
}

func claimUnused(s claimSubject) *finding {
	if slices.ContainsFunc(s.pods(), isUnfinished) {
		return nil
	}
	return s.idle("no pod uses claim %q, so its volume is not attached to a node. It is attached when a pod needs it",
		s.claim.Name)
}

func claimBound(s claimSubject) *finding {
	return s.because(reason.Bound.Withf("claim %q is bound to volume %q", s.claim.Name, s.claim.Spec.VolumeName))
}
