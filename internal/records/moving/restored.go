package moving

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// IsRestored reports whether a PV that a move takes away from a claim is bound to a later claim of the same name, as
// after a restore from a backup. A move never does that itself, and refuses to go on. claim may be nil.
func (r Record) IsRestored(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	takesVolumeAway := r.To.Claim.Key() != r.From.Claim.Key() ||
		r.Copy != nil && r.Copy.Volume != pv.Name || r.Converted != "" && r.Converted != pv.Name
	return r.Kind == Move && r.Role == Gives && takesVolumeAway && volume.Retained(pv) &&
		volume.Paired(claim, pv) && r.From.UID != "" && r.From.UID != claim.UID
}

// ForgetCommand returns the command that removes a restored move's finalizer and record. It erases no data. The
// finalizer is removed first, so that the move is still reported if the command stops halfway.
func ForgetCommand(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	patch := fmt.Sprintf(`{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`, claim.UID, Finalizer)
	return fmt.Sprintf("kubectl patch pvc %s -n %s -p %s && kubectl annotate pv %s %s-",
		terminal.ShellWord(claim.Name), terminal.ShellWord(claim.Namespace), terminal.ShellWord(patch),
		terminal.ShellWord(pv.Name), AnnMove)
}
