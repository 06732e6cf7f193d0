package volume

import (
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	csitranslation "k8s.io/csi-translation-lib"

	"moorage.dev/moorage/internal/cloud"
)

var translator = csitranslation.New()

// AsCSI translates a PV with a legacy in-tree source to CSI, as the kubelet does. It returns any other PV unchanged.
func AsCSI(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if pv.Spec.CSI != nil || !translator.IsPVMigratable(pv) {
		return pv, nil
	}
	translated, err := translator.TranslateInTreePVToCSI(logr.Discard(), pv)
	if err != nil {
		return nil, fmt.Errorf("volume %q: %w", pv.Name, err)
	}
	return translated, nil
}

// InlineAsCSI translates an inline in-tree disk in a pod's spec to a CSI PV. It returns nil for any other pod volume.
func InlineAsCSI(v *corev1.Volume, namespace string) (*corev1.PersistentVolume, error) {
	if !translator.IsInlineMigratable(v) {
		return nil, nil
	}
	translated, err := translator.TranslateInTreeInlineVolumeToCSI(logr.Discard(), v, namespace)
	if err != nil {
		return nil, fmt.Errorf("volume %q: %w", v.Name, err)
	}
	return translated, nil
}

// DiskOf returns the disk behind a PV. It returns the zero Disk for a nil PV, for sources such as NFS and hostPath, and
// for a malformed legacy ID.
func DiskOf(pv *corev1.PersistentVolume) Disk {
	if pv == nil {
		return Disk{}
	}
	translated, err := AsCSI(pv)
	if err != nil {
		return Disk{}
	}
	return DiskOfSpec(&translated.Spec)
}

// DiskOfSpec returns the disk of a spec that is already CSI, such as a VolumeAttachment's inline one.
func DiskOfSpec(spec *corev1.PersistentVolumeSpec) Disk {
	if spec == nil || spec.CSI == nil {
		return Disk{}
	}
	return Disk{Driver: cloud.Driver(spec.CSI.Driver), Handle: spec.CSI.VolumeHandle}
}

// MigratedTo returns the CSI driver that has replaced an in-tree plugin, or "" for any other provisioner.
func MigratedTo(provisioner string) cloud.Driver {
	if !translator.IsMigratableIntreePluginByName(provisioner) {
		return ""
	}
	name, err := translator.GetCSINameFromInTreeName(provisioner)
	if err != nil {
		return ""
	}
	return cloud.Driver(name)
}

// DriverOf returns the driver that serves a StorageClass's provisioner.
func DriverOf(provisioner string) cloud.Driver {
	if driver := MigratedTo(provisioner); driver != "" {
		return driver
	}
	return cloud.Driver(provisioner)
}
