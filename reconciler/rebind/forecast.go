package rebind

import (
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// This file says what an operation would create or use, for the checks that run before it.

// ReplicaPod returns a replica's pod as its StatefulSet would create it from the present template.
func ReplicaPod(set *appsv1.StatefulSet, ordinal int32) *corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = set.Namespace, fmt.Sprintf("%s-%d", set.Name, ordinal)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{
		appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: fmt.Sprint(ordinal),
		appsv1.StatefulSetRevisionLabel: set.Status.UpdateRevision,
	})
	for _, claim := range set.Spec.VolumeClaimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{
			ClaimName: volume.ReplicaClaimName(claim.Name, set.Name, ordinal),
		}
		pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes,
			func(v corev1.Volume) bool { return v.Name == claim.Name }),
			corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

// ExpectedCopy returns a PV that looks as the copy will.
func ExpectedCopy(source *corev1.PersistentVolume, c *moving.Copy) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "copy-of-" + source.Name}, Spec: *source.Spec.DeepCopy(),
	}
	pv.Spec.StorageClassName, pv.Spec.Capacity, pv.Spec.CSI.VolumeHandle, pv.Spec.ClaimRef = c.Class, c.Size, pv.Name, nil
	pv.Spec.NodeAffinity = nil
	if c.Zone != "" {
		rule := corev1.NodeSelectorRequirement{
			Key: ZoneKeyOf(source), Operator: corev1.NodeSelectorOpIn, Values: []string{string(c.Zone)},
		}
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
		}}
	}
	return pv
}

// CanCopyToZone reports whether a claim, its class and its cloud allow a move to another zone. It is for advice, so
// that no move is offered that would be refused. The move also needs exactly one of SnapshotClassesFor.
func CanCopyToZone(c *cache.Cluster, use cache.Use, snapshots []snapshotv1.VolumeSnapshotClass, zone cloud.Zone) bool {
	pv, claim := use.Volume, use.Claim
	if claim == nil || pv.Spec.CSI == nil || claim.DeletionTimestamp != nil || pv.DeletionTimestamp != nil ||
		volume.Resizing(claim) || volume.Modifying(claim) {
		return false
	}
	sc := c.Classes.Get("", storagehelpers.GetPersistentVolumeClass(pv))
	if sc == nil || sc.Provisioner != pv.Spec.CSI.Driver {
		return false
	}
	zoneLabels := map[string]string{}
	for _, key := range volume.ZoneKeys {
		zoneLabels[key] = string(zone)
	}
	request := cloud.CopyRequest{From: sc.Parameters, To: sc.Parameters, OtherZone: true, Attached: true}
	if usable := SnapshotClassesFor(snapshots, sc.Provisioner, ""); len(usable) == 1 {
		request.SnapshotParameters = usable[0].Parameters
	}
	traits := providers.Of(use.Disk.Driver)
	return (class.Class{Topologies: sc.AllowedTopologies}).Allows(zoneLabels) &&
		(traits == nil || traits.RefusesCopy == nil || traits.RefusesCopy(request) == "")
}

const annDefaultSnapshotClass = "snapshot.storage.kubernetes.io/is-default-class"

// SnapshotClassesFor returns the class that is named, or else the driver's default or only class. A copy needs exactly
// one.
func SnapshotClassesFor(all []snapshotv1.VolumeSnapshotClass, driver, named string) []snapshotv1.VolumeSnapshotClass {
	classes := slices.DeleteFunc(slices.Clone(all), func(c snapshotv1.VolumeSnapshotClass) bool {
		return c.Driver != driver || named != "" && c.Name != named
	})
	if len(classes) > 1 {
		classes = slices.DeleteFunc(classes,
			func(c snapshotv1.VolumeSnapshotClass) bool { return c.Annotations[annDefaultSnapshotClass] != "true" })
	}
	return classes
}
