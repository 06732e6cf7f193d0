package rule

import (
	"bytes"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// protectionField is the name of the PV protection finalizer in managedFields. A PV gets it only once it is stored.
var protectionField = []byte(`kubernetes.io/pv-protection`)

// mutateVolume removes the stale claim UID from an exported PV. Otherwise a binder would release the PV, and its data
// would be erased.
func (r Rules) mutateVolume(pv *corev1.PersistentVolume) Change {
	ref := pv.Spec.ClaimRef
	// If the PV was exported as Released, its claim had been deleted, so the data is not meant for a new claim.
	if !namesClaimByUID(ref) || !erasedOnRelease(pv) || volume.Released(pv) || volume.ScrubInProgress(pv) {
		return Change{}
	}
	claim := r.Cluster.Claims.Get(ref.Namespace, ref.Name)
	exported := looksExported(pv) || volume.StaleClaimRef(pv, claim)
	if !exported && metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) {
		// If a provisioner creates a PV for a claim that was just deleted, the PV must still be deleted. Usually the cache
		// has the claim, and no live read is needed.
		if claim != nil && claim.UID == ref.UID {
			return Change{}
		}
		return Change{Proof: claimOf(ref)}
	}
	// A program that writes a static PV may have just read the claim, which the cache does not show yet.
	change := Change{Proof: claimOf(ref), NeedsProof: !exported}
	if claim != nil && claim.UID == ref.UID {
		return change
	}
	change.ClaimRef = volume.ClaimRef(ref.Namespace, ref.Name, "")
	if volume.StaleClaimRef(pv, claim) && claim.DeletionTimestamp == nil {
		change.ClaimRef.UID = claim.UID // A claim that is marked as bound stays Lost if the claimRef has no UID.
	}
	// Remove bound-by-controller. With it, a binder that undoes a binding clears the whole claimRef, and a claim in any
	// namespace can get the data.
	change.Annotations = map[string]string{volume.AnnExportedUID: string(ref.UID), storagehelpers.AnnBoundByController: ""}
	return change
}

// MutateVolumeUpdate keeps a PV's claimRef when an exported manifest is applied over the PV, as a GitOps
// tool does repeatedly.
func (r Rules) MutateVolumeUpdate(old, pv *corev1.PersistentVolume) Change {
	ref, oldRef := pv.Spec.ClaimRef, old.Spec.ClaimRef
	if !namesClaimByUID(ref) || ref.UID == moving.NoClaim || oldRef != nil && oldRef.UID == ref.UID {
		return Change{}
	}
	sameName := oldRef != nil && oldRef.Namespace == ref.Namespace && oldRef.Name == ref.Name
	knownStale := old.Annotations[volume.AnnExportedUID] == string(ref.UID)
	if !knownStale && (!sameName || !erasedOnRelease(pv)) {
		return Change{}
	}
	change := Change{Proof: claimOf(ref)}
	if claim := r.Cluster.Claims.Get(ref.Namespace, ref.Name); claim != nil && claim.UID == ref.UID {
		return change
	}
	change.ClaimRef = oldRef
	if oldRef == nil {
		change.ClaimRef = volume.ClaimRef(ref.Namespace, ref.Name, "")
	}
	change.Annotations = map[string]string{
		volume.AnnExportedUID:               string(ref.UID),
		storagehelpers.AnnBoundByController: old.Annotations[storagehelpers.AnnBoundByController],
	}
	return change
}

// unmarkExportedClaim removes bind-completed from a claim whose exported PV was created first. A binder then binds the
// claim to the PV, instead of marking the claim Lost.
func (r Rules) unmarkExportedClaim(change *Change, claim *corev1.PersistentVolumeClaim) {
	if claim.Spec.VolumeName == "" || !metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted) {
		return
	}
	change.Proof = append(change.Proof, cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName})
	if volume.AwaitsExportedClaim(r.Cluster.Volumes.Get("", claim.Spec.VolumeName), claim) {
		change.Annotations[storagehelpers.AnnBindCompleted] = ""
	}
}

// looksExported reports whether a new PV has something that no provisioner writes. A mutating webhook still sees the
// status that the request had.
func looksExported(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase != "" && pv.Status.Phase != corev1.VolumePending ||
		metav1.HasAnnotation(pv.ObjectMeta, corev1.LastAppliedConfigAnnotation) ||
		slices.ContainsFunc(pv.ManagedFields, isFromManifest)
}

// isFromManifest reports whether fields were written by a deployment tool, or copied from a stored PV. The API server
// records them before it adds the protection finalizer itself.
func isFromManifest(entry metav1.ManagedFieldsEntry) bool {
	return entry.Operation == metav1.ManagedFieldsOperationApply ||
		strings.HasPrefix(entry.Manager, "kubectl") || entry.Manager == "helm" ||
		entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), protectionField)
}

func erasedOnRelease(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete || volume.BeingRecycled(pv)
}

func namesClaimByUID(ref *corev1.ObjectReference) bool {
	return ref != nil && ref.UID != "" && ref.Name != "" && ref.Namespace != ""
}

func claimOf(ref *corev1.ObjectReference) []cache.Ref {
	return []cache.Ref{{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name}}
}
