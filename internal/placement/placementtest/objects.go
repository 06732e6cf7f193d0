// Package placementtest builds the plain objects that tests and benchmarks of placement are made of.
package placementtest

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// The zones, and the namespace of every claim and pod.
const (
	ZoneA     = "us-east-1a"
	ZoneB     = "us-east-1b"
	Namespace = "shop"
)

// Objects is a part of a cluster.
type Objects = []cache.Object

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name)}
}

// With changes an object, and returns it.
func With[T any](obj T, change func(T)) T {
	change(obj)
	return obj
}

// BareNode is a node on which no driver has registered. Its zone may be "".
func BareNode(name, zone string) *corev1.Node {
	node := &corev1.Node{ObjectMeta: meta("", name)}
	node.Labels = map[string]string{corev1.LabelHostname: name}
	if zone != "" {
		node.Labels[corev1.LabelTopologyZone] = zone
	}
	return node
}

// CSINode returns a CSINode with the EBS and Cinder drivers registered, each with the given number of slots.
func CSINode(name string, slots int32) *storagev1.CSINode {
	csiNode := &storagev1.CSINode{ObjectMeta: meta("", name)}
	for _, driver := range []cloud.Driver{cloud.EBS, cloud.Cinder} {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{
			Name: string(driver), NodeID: name, TopologyKeys: []string{corev1.LabelTopologyZone},
			Allocatable: &storagev1.VolumeNodeResources{Count: &slots},
		})
	}
	return csiNode
}

// Node is a BareNode and its CSINode.
func Node(name, zone string, slots int32) Objects {
	return Objects{BareNode(name, zone), CSINode(name, slots)}
}

// Disk is the disk of the Volume of that name.
func Disk(name string) volume.Disk { return volume.Disk{Driver: cloud.EBS, Handle: "vol-" + name} }

// Volume is a free ReadWriteOnce EBS volume, with an affinity for the zones if there are any.
func Volume(name string, zones ...string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: meta("", name)}
	pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: Disk(name).Handle}
	if len(zones) > 0 {
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: Selector(In(corev1.LabelTopologyZone, zones...))}
	}
	return pv
}

// In returns a requirement that a label has one of these values.
func In(label string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpIn, Values: values}
}

// Selector returns a node selector with one term for each requirement.
func Selector(alternatives ...corev1.NodeSelectorRequirement) *corev1.NodeSelector {
	selector := &corev1.NodeSelector{}
	for _, r := range alternatives {
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms,
			corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{r}})
	}
	return selector
}

// Claim is an unbound ReadWriteOnce claim.
func Claim(name, class string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta(Namespace, name)}
	claim.Spec.StorageClassName, claim.Spec.AccessModes = &class, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	return claim
}

// Bound returns a volume, and a claim of the same name that is bound to it.
func Bound(pv *corev1.PersistentVolume) Objects {
	claim := Claim(pv.Name, "")
	claim.Spec.VolumeName, claim.Status.Phase = pv.Name, corev1.ClaimBound
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: Namespace, Name: claim.Name, UID: claim.UID}
	return Objects{pv, claim}
}

// Class is a WaitForFirstConsumer class.
func Class(name string, provisioner cloud.Driver) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: meta("", name), Provisioner: string(provisioner),
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
}

// Pod is an unscheduled pod that uses these claims.
func Pod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta(Namespace, name)}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	return pod
}

// PodOn is a Pod that is on a node.
func PodOn(node, name string, claims ...string) *corev1.Pod {
	return With(Pod(name, claims...), func(pod *corev1.Pod) { pod.Spec.NodeName = node })
}

// Attached is the finished attachment of the Volume of that name.
func Attached(pv, node string) *storagev1.VolumeAttachment {
	va := &storagev1.VolumeAttachment{ObjectMeta: meta("", Disk(pv).AttachmentName(node))}
	va.Spec.Attacher, va.Spec.NodeName, va.Spec.Source.PersistentVolumeName = string(cloud.EBS), node, &pv
	va.Status.Attached = true
	return va
}

// Deleted marks an object as being deleted.
func Deleted[T cache.Object](obj T) T {
	obj.SetDeletionTimestamp(new(metav1.Unix(1, 0)))
	return obj
}
