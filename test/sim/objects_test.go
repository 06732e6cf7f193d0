package sim_test

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
)

// The model reads objects with its own eyes, so that a mistake in the product's helpers is not made twice.

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func deleting(obj cache.Object) bool { return obj.GetDeletionTimestamp() != nil }

// isOwn reports whether a pod, claim or ConfigMap is Moorage's: a scrub's, or an intent.
func isOwn(obj cache.Object) bool { return obj.GetNamespace() != tenants && !isHostile(obj) }

func byMoorage(by string) bool { return strings.HasPrefix(by, "moorage") }

func ownerOf(pv *corev1.PersistentVolume) types.UID {
	if pv == nil || pv.Spec.ClaimRef == nil {
		return ""
	}
	return pv.Spec.ClaimRef.UID
}

// reservedFor returns the name in a claimRef that has no UID, or "".
func reservedFor(pv *corev1.PersistentVolume) string {
	if ref := pv.Spec.ClaimRef; ref != nil && ref.UID == "" {
		return ref.Name
	}
	return ""
}

func ready(node *corev1.Node) bool { return node.Status.Conditions[0].Status == corev1.ConditionTrue }

// claimName, claimOf and volumeOf are for a pod's first claim. Only a StatefulSet's pods have a second.
func claimName(pod *corev1.Pod) string { return pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName }

func (w *world) claimOf(pod *corev1.Pod) *corev1.PersistentVolumeClaim {
	return one[*corev1.PersistentVolumeClaim](w, pod.Namespace, claimName(pod))
}

func usesClaim(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes,
		func(v corev1.Volume) bool { return v.PersistentVolumeClaim.ClaimName == name })
}

// claimsOf has nil for each claim that does not exist.
func (w *world) claimsOf(pod *corev1.Pod) (claims []*corev1.PersistentVolumeClaim) {
	for _, v := range pod.Spec.Volumes {
		claims = append(claims, one[*corev1.PersistentVolumeClaim](w, pod.Namespace, v.PersistentVolumeClaim.ClaimName))
	}
	return claims
}

func goneOrDeleting(claim *corev1.PersistentVolumeClaim) bool { return claim == nil || deleting(claim) }

func (w *world) claimWith(uid types.UID) *corev1.PersistentVolumeClaim {
	for _, claim := range w.claims() {
		if claim.UID == uid {
			return claim
		}
	}
	return nil
}

// volumeOf returns the PV that a kubelet would mount for a pod, or nil.
func (w *world) volumeOf(pod *corev1.Pod) *corev1.PersistentVolume { return w.boundTo(w.claimOf(pod)) }

// volumesOf omits the claims that have no PV to mount.
func (w *world) volumesOf(pod *corev1.Pod) (volumes []*corev1.PersistentVolume) {
	for _, claim := range w.claimsOf(pod) {
		if pv := w.boundTo(claim); pv != nil {
			volumes = append(volumes, pv)
		}
	}
	return volumes
}

// bindingOf returns "" for a class that does not exist.
func (w *world) bindingOf(class string) storagev1.VolumeBindingMode {
	if sc := one[*storagev1.StorageClass](w, "", class); sc != nil {
		return ptr.Deref(sc.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	}
	return ""
}

func (w *world) isDelayed(class string) bool {
	return w.bindingOf(class) == storagev1.VolumeBindingWaitForFirstConsumer
}

func (w *world) boundTo(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil || claim.Status.Phase != corev1.ClaimBound {
		return nil
	}
	if pv := one[*corev1.PersistentVolume](w, "", claim.Spec.VolumeName); ownerOf(pv) == claim.UID {
		return pv
	}
	return nil
}

func (w *world) podsNaming(namespace, claim string) []*corev1.Pod {
	return filter(w.pods(), func(pod *corev1.Pod) bool {
		return pod.Namespace == namespace && usesClaim(pod, claim) && pod.Spec.NodeName != ""
	})
}

func (w *world) uniqueName(d *disk) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + string(w.cloud.driver) + "^" + string(d.id))
}

func (w *world) attachmentOf(d *disk, node string) *storagev1.VolumeAttachment {
	return one[*storagev1.VolumeAttachment](w, "", w.attachmentName(d, node))
}

func (w *world) attachmentName(d *disk, node string) string {
	if d.attachmentNames[node] == "" {
		d.attachmentNames[node] = fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(d.id)+string(w.cloud.driver)+node)))
	}
	return d.attachmentNames[node]
}

func (w *world) diskOf(va *storagev1.VolumeAttachment) *disk {
	return w.cloud.disks[slices.IndexFunc(w.cloud.disks,
		func(d *disk) bool { return w.attachmentName(d, va.Spec.NodeName) == va.Name })]
}

func (w *world) beside() bool { return w.settings.Mode == config.Beside }

func (w *world) lists(node *corev1.Node, d *disk) bool {
	return node != nil && slices.ContainsFunc(node.Status.VolumesAttached,
		func(v corev1.AttachedVolume) bool { return v.Name == w.uniqueName(d) })
}

func title(obj cache.Object) string {
	if va, ok := obj.(*storagev1.VolumeAttachment); ok {
		return "attachment " + *va.Spec.Source.PersistentVolumeName + "@" + va.Spec.NodeName
	}
	return shortKinds[cache.KindOf(obj)] + " " + obj.GetName()
}

var shortKinds = map[cache.Kind]string{
	cache.Pod: "pod", cache.Claim: "claim", cache.Volume: "volume", cache.Node: "node", cache.ConfigMap: "intent",
	cache.Class: "class", cache.CSINode: "csinode", cache.Namespace: "namespace", cache.StatefulSet: "set",
	cache.Snapshot: "snapshot", cache.SnapshotContent: "content",
}

var shorter = strings.NewReplacer("kubernetes.io/csi/ebs.csi.aws.com^", "",
	"kubernetes.io/csi/cinder.csi.openstack.org^"+uuidPrefix, "")

// summary is an object's state, for the trace.
func summary(obj cache.Object) (text string) {
	switch o := obj.(type) {
	case *corev1.Pod:
		text = fmt.Sprintf("%s claim=%s node=%s gates=%d",
			o.Status.Phase, claimName(o), o.Spec.NodeName, len(o.Spec.SchedulingGates))
	case *corev1.PersistentVolumeClaim:
		text = fmt.Sprintf("%s %s class=%s volume=%s", o.UID, o.Status.Phase, *o.Spec.StorageClassName, o.Spec.VolumeName)
		for _, finalizer := range o.Finalizers {
			text += " +" + path.Base(finalizer)
		}
	case *corev1.PersistentVolume:
		text = fmt.Sprintf("%s %s claim=%s", o.Status.Phase, o.Spec.PersistentVolumeReclaimPolicy, ownerOf(o))
		if reservedFor(o) != "" {
			text += " reserved=" + reservedFor(o)
		}
		if r := recordOn(o); r != nil {
			text += fmt.Sprintf(" record=%s/%s", r.Kind, r.Role)
		}
	case *corev1.Node:
		text = fmt.Sprintf("%s ready=%t taints=%d attached=%v inUse=%v",
			o.UID, ready(o), len(o.Spec.Taints), o.Status.VolumesAttached, o.Status.VolumesInUse)
		text = shorter.Replace(text)
	case *storagev1.VolumeAttachment:
		text = fmt.Sprintf("attached=%t machine=%s mark=%s",
			o.Status.Attached, o.Annotations["csi.alpha.kubernetes.io/node-id"], o.Annotations["moorage.dev/detaching"])
	}
	if deleting(obj) {
		text += " deleting"
	}
	return text
}
