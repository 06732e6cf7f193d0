package cache

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

func keys(value string) []string {
	if value == "" {
		return nil
	}
	return []string{value}
}

func namespaceKeys[T Pointer](obj T) []string { return keys(obj.GetNamespace()) }

func diskKey(disk volume.Disk) string { return string(disk.Canonical().UniqueName()) }

func diskKeys(disks ...volume.Disk) []string {
	var all []string
	for _, disk := range disks {
		if !disk.IsZero() {
			all = append(all, diskKey(disk))
		}
	}
	return all
}

func podClaimKeys(pod *corev1.Pod) []string {
	names := volume.ClaimNames(pod)
	for i, name := range names {
		names[i] = key(pod.Namespace, name)
	}
	return names
}

func podDiskKeys(pod *corev1.Pod) []string {
	return diskKeys(slices.Collect(maps.Keys(volumesOf(pod).byDisk))...)
}

func podNodeKeys(pod *corev1.Pod) []string {
	if len(pod.Spec.Volumes) == 0 {
		return nil
	}
	return keys(pod.Spec.NodeName)
}

func unboundClassKeys(claim *corev1.PersistentVolumeClaim) []string {
	if claim.Spec.VolumeName != "" {
		return nil
	}
	return []string{volume.ClassOf(claim)}
}

func volumeClaimKeys(pv *corev1.PersistentVolume) []string {
	if pv.Spec.ClaimRef == nil {
		return nil
	}
	return []string{key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)}
}

func copyKeys(pv *corev1.PersistentVolume) []string {
	if record, _ := moving.Of(pv); record != nil && record.Copy != nil {
		return keys(record.Copy.Volume)
	}
	return nil
}

func recordKeys(pv *corev1.PersistentVolume) []string {
	if pv.Annotations[moving.AnnMove] == "" {
		return nil
	}
	names := []string{pv.Name}
	if record, _ := moving.Of(pv); record != nil {
		names = slices.Concat(names, keys(record.Converted), keys(ptr.Deref(record.Copy, moving.Copy{}).Volume))
	}
	return names
}

func reservedByMoveKeys(pv *corev1.PersistentVolume) []string {
	if !moving.Reserves(pv) {
		return nil
	}
	return keys(pv.Spec.ClaimRef.Namespace)
}

func heldByMoveKeys(claim *corev1.PersistentVolumeClaim) []string {
	if !moving.Holds(claim) {
		return nil
	}
	return keys(claim.Namespace)
}

func protectionKeys(claim *corev1.PersistentVolumeClaim) []string {
	if claim.Status.Phase == corev1.ClaimPending || !slices.Contains(claim.Finalizers, volume.UndeleteFinalizer) {
		return nil
	}
	return keys(claim.Namespace)
}

func dataSourceKeys(claim *corev1.PersistentVolumeClaim) (names []string) {
	if claim.Spec.VolumeName != "" {
		return nil
	}
	if source := claim.Spec.DataSource; source != nil {
		names = append(names, key(claim.Namespace, source.Name))
	}
	if source := claim.Spec.DataSourceRef; source != nil {
		names = append(names, key(claim.Namespace, source.Name))
	}
	return names
}

func clonedDiskKeys(stored *corev1.ConfigMap) []string {
	if !intent.Is(stored) {
		return nil
	}
	in, err := intent.Decode(stored)
	if err != nil {
		return nil
	}
	return keys(string(in.Plan.Disk.CloneOf))
}

func freeClassKeys(pv *corev1.PersistentVolume) []string {
	if pv.Spec.ClaimRef != nil {
		return nil
	}
	return []string{storagehelpers.GetPersistentVolumeClass(pv)}
}

func nodeZoneKeys(node *corev1.Node) []string {
	var zones []string
	for _, label := range volume.ZoneKeys {
		zones = append(zones, keys(node.Labels[label])...)
	}
	return zones
}

func driverKeys(csiNode *storagev1.CSINode) []string {
	var names []string
	for _, driver := range csiNode.Spec.Drivers {
		names = append(names, driver.Name)
	}
	return names
}

func topologyKeys(csiNode *storagev1.CSINode) []string {
	var names []string
	for _, driver := range csiNode.Spec.Drivers {
		if len(driver.TopologyKeys) > 0 {
			names = append(names, driver.Name)
		}
	}
	return names
}

func attachmentVolumeKeys(va *storagev1.VolumeAttachment) []string {
	if va.Spec.Source.PersistentVolumeName == nil {
		return nil
	}
	return keys(*va.Spec.Source.PersistentVolumeName)
}

// declaredDisk returns the disk that a VolumeAttachment itself names, in its inline spec or in its annotation.
func declaredDisk(va *storagev1.VolumeAttachment) volume.Disk {
	if spec := va.Spec.Source.InlineVolumeSpec; spec != nil {
		return volume.DiskOfSpec(spec)
	}
	disk := volume.Disk{Driver: cloud.Driver(va.Spec.Attacher), Handle: va.Annotations[volume.AnnHandle]}
	if disk.Handle == "" || disk.AttachmentName(va.Spec.NodeName) != va.Name {
		return volume.Disk{}
	}
	return disk
}
