package check

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

func podObject(pod *corev1.Pod) diagnosis.Object { return diagnosis.ObjectOf(diagnosis.Pod, pod) }

func claimObject(claim *corev1.PersistentVolumeClaim) diagnosis.Object {
	return diagnosis.ObjectOf(diagnosis.Claim, claim)
}

func volumeObject(pv *corev1.PersistentVolume) diagnosis.Object {
	return diagnosis.ObjectOf(diagnosis.Volume, pv)
}

func command(verb string, on diagnosis.Object) string {
	line := verb + " " + terminal.ShellWord(on.String())
	if on.Namespace != "" {
		line += " -n " + terminal.ShellWord(on.Namespace)
	}
	return line
}

// patchCommand puts each value into the format as a JSON string.
func patchCommand(on diagnosis.Object, format string, values ...string) string {
	encoded := make([]any, len(values))
	for i, value := range values {
		encoded[i], _ = json.Marshal(value)
	}
	return command("kubectl patch", on) + " --type=merge -p " + terminal.ShellWord(fmt.Sprintf(format, encoded...))
}

// removeFinalizersCommand leaves the object's other finalizers alone. The UID makes the command fail for a later object
// of the same name.
func removeFinalizersCommand(on diagnosis.Object, obj metav1.Object, finalizers ...string) string {
	if on.Kind == diagnosis.Snapshot {
		// A custom resource takes no strategic merge patch. The resourceVersion fails the command if the list has changed.
		others, _ := json.Marshal(slices.DeleteFunc(slices.Clone(obj.GetFinalizers()),
			func(finalizer string) bool { return slices.Contains(finalizers, finalizer) }))
		return command("kubectl patch", on) + " --type=merge -p " + terminal.ShellWord(
			fmt.Sprintf(`{"metadata":{"resourceVersion":%q,"finalizers":%s}}`, obj.GetResourceVersion(), others))
	}
	names, _ := json.Marshal(finalizers) // Strings always marshal.
	return command("kubectl patch", on) + " -p " + terminal.ShellWord(
		fmt.Sprintf(`{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":%s}}`, obj.GetUID(), names))
}

func retainCommand(pv *corev1.PersistentVolume) string {
	if volume.AsksForRecycling(pv) {
		return patchCommand(volumeObject(pv),
			`{"metadata":{"annotations":{%s:null}},"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`, volume.AnnReclaim)
	}
	return patchCommand(volumeObject(pv), `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
}

// deletePodCommand does not wait for a pod that may come back under its name, because kubectl can then wait for ever
// (kubernetes/kubernetes#135562).
func deletePodCommand(pod *corev1.Pod) string {
	line := command("kubectl delete", podObject(pod))
	if metav1.GetControllerOfNoCopy(pod) != nil {
		line += " --wait=false"
	}
	return line
}

// offerRestart has a pod recreated. That is a last resort if a volume would go with the pod.
func (c *Checker) offerRestart(f *finding, pod *corev1.Pod) *finding {
	uses := c.Uses(pod)
	for _, use := range uses {
		if use.Claim != nil && use.Claim.DeletionTimestamp != nil {
			f.fix("Pod %q must be recreated, but its claim %q was deleted. First see how to keep the data: %s",
				pod.Name, use.Claim.Name, command("moorage explain", claimObject(use.Claim)))
			return f.lastResort(deletePodCommand(pod),
				"This deletes the pod. Claim %q then goes too, and its data may be erased", use.Claim.Name)
		}
	}
	for _, use := range uses {
		if use.Source.Ephemeral != nil {
			f.fix("Pod %q must be recreated. That erases its ephemeral volume %q. "+
				"To keep that data, first take a VolumeSnapshot of claim %q", pod.Name, use.Source.Name, use.ClaimName)
			return f.lastResort(deletePodCommand(pod), "This deletes the pod, and erases the data of its ephemeral volume")
		}
	}
	if hasController(pod) {
		return f.fix("Delete pod %q. Its controller recreates it with the same volumes", pod.Name).run(deletePodCommand(pod))
	}
	return f.fix("Delete pod %q, and create it again from its manifest. No controller does that for this pod", pod.Name)
}

// offerVolume offers a Released volume to a claim. It is safe only if a claim of the same name had the volume before.
func offerVolume(f *finding, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) *finding {
	line := command("moorage release", volumeObject(pv)) + " --to " + claim.Namespace + "/" + claim.Name
	if ref := pv.Spec.ClaimRef; ref.Namespace != claim.Namespace || ref.Name != claim.Name {
		return f.lastResort(line, "This gives volume %q to claim %q, whose pods can then read and overwrite "+
			"the data of claim %s/%s", pv.Name, claim.Name, ref.Namespace, ref.Name)
	}
	return f.fix("Give volume %q, with its data, to the new claim %q", pv.Name, claim.Name).run(line)
}

// offerRejoin fixes a volume and a claim that name each other, except for the claim's UID.
func (c *Checker) offerRejoin(f *finding, pv *corev1.PersistentVolume) *finding {
	for _, claim := range c.ClaimsNaming(pv.Name) {
		if f.State == diagnosis.Stuck && volume.StaleClaimRef(pv, claim) && !volume.BeingRecycled(pv) {
			return f.fix("If volume %q has the data of claim %q, put the claim's present UID into the volume's claimRef",
				pv.Name, claim.Name).run(volume.RejoinCommand(pv, claim))
		}
	}
	return f
}

func classObject(class *storagev1.StorageClass) diagnosis.Object {
	return diagnosis.Object{Kind: "storageclass", Name: class.Name}
}

func eventsCommand(on diagnosis.Object) string { return command("kubectl events --for", on) }

// askAdministrator is the advice where the user's permissions hide the cause.
func askAdministrator(on diagnosis.Object) string {
	return "You do not have the permission to see the cause. Ask a cluster administrator to run: " +
		command("moorage explain", on)
}
