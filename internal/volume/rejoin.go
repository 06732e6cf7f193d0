package volume

import (
	"bytes"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/terminal"
)

// StaleClaimRef reports whether a claim and a PV name each other, but the claimRef has the UID of an earlier claim.
func StaleClaimRef(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if pv == nil || claim == nil || claim.Spec.VolumeName != pv.Name {
		return false
	}
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && ref.UID != "" &&
		ref.UID != claim.UID
}

// HowToRejoin returns the instruction that ends with RejoinCommand.
func HowToRejoin(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("If the data on volume %q belongs to claim %q, bind them again as a cluster administrator: %s",
		pv.Name, claim.Name, RejoinCommand(pv, claim))
}

// RejoinCommand returns the command that binds a claim again to a PV with a stale claimRef. A PV's name and a UID need
// no shell quoting.
func RejoinCommand(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf(`kubectl patch pv %s -p '{"spec":{"claimRef":{"uid":"%s"}}}'`, pv.Name, claim.UID)
}

// DeleteCommand returns the command that gets a Released PV and its disk deleted. The command fails if the PV has been
// bound to another claim by the time that somebody runs it.
func DeleteCommand(pv *corev1.PersistentVolume) string {
	uid, _ := json.Marshal(ptr.Deref(pv.Spec.ClaimRef, corev1.ObjectReference{}).UID) // A string always marshals.
	return fmt.Sprintf(`kubectl patch pv %s --type=json -p '[{"op":"test","path":"/spec/claimRef/uid","value":%s},`+
		`{"op":"replace","path":"/spec/persistentVolumeReclaimPolicy","value":"Delete"}]'`, pv.Name,
		bytes.ReplaceAll(uid, []byte("'"), []byte(`\u0027`)))
}

// HowToReserve returns the advice for a deleted claim that a pod still uses. Setting Retain alone would also keep the
// data, but a StatefulSet's next claim would get an empty disk.
func HowToReserve(volumeName string) string {
	return fmt.Sprintf("To give the data to the next claim of the same name, run this command before the pod stops. "+
		"It sets the volume to Retain, and reserves the volume for that name: "+
		`kubectl patch pv %s -p '{"metadata":{"annotations":{%q:null,%q:null}},`+
		`"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":null}}}'`,
		terminal.ShellWord(volumeName), AnnReclaim, storagehelpers.AnnBoundByController)
}
