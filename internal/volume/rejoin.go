package volume

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// StaleClaimRef reports whether a claim and a PV name each other, but the claimRef has the UID of an earlier claim.
func StaleClaimRef(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if pv == nil || claim == nil || claim.Spec.VolumeName != pv.Name {
		return false
	}
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID != "" && ref.UID != claim.UID
}

// HowToRejoin ends a sentence with the command that binds such a pair again. A PV's name and a UID need no quoting.
func HowToRejoin(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	return "an administrator can rejoin them: " + RejoinCommand(pv, claim)
}

// RejoinCommand is the command in HowToRejoin.
func RejoinCommand(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":"%s"}}}'`, pv.Name, claim.UID)
}

// DeleteCommand has a Released volume deleted, and its disk with it.
func DeleteCommand(pv *corev1.PersistentVolume) string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'`, pv.Name)
}
