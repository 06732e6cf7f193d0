package volume_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

type modes = []corev1.PersistentVolumeAccessMode

const once, readers, writers = corev1.ReadWriteOnce, corev1.ReadOnlyMany, corev1.ReadWriteMany

func csi(driver cloud.Driver, fsType string, readOnly bool) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{
			Driver: string(driver), VolumeHandle: "vol-1", FSType: fsType, ReadOnly: readOnly,
		},
	}
}

func TestMultiAttach(t *testing.T) {
	ext4 := csi(cloud.EBS, "ext4", false)
	inTreeEBS := corev1.PersistentVolumeSource{
		AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"},
	}
	inTreeGCE := corev1.PersistentVolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: "disk"}}
	for name, c := range map[string]struct {
		source      corev1.PersistentVolumeSource
		modes       modes
		block, want bool
	}{
		"one node":                        {ext4, modes{once}, true, false},
		"a shared block device":           {ext4, modes{once, writers}, true, true},
		"a filesystem with writers":       {ext4, modes{once, writers}, false, false},
		"the same on Cinder":              {csi(cloud.Cinder, "", false), modes{writers}, false, false},
		"the same in-tree":                {inTreeEBS, modes{writers}, false, false},
		"a writer among readers":          {csi(cloud.EBS, "ext4", true), modes{once, readers}, false, false},
		"readers that may mount to write": {ext4, modes{readers}, false, false},
		"readers alone":                   {csi(cloud.Cinder, "ext4", true), modes{readers}, false, true},
		"a cluster filesystem":            {csi(cloud.Cinder, "GFS2", false), modes{writers}, false, true},
		"another driver decides itself":   {csi("files.example.com", "", false), modes{once, writers}, false, true},
		"translation takes the mode away": {inTreeGCE, modes{writers}, false, false},
		"translation keeps the mode":      {inTreeGCE, modes{readers}, false, true},
	} {
		pv := &corev1.PersistentVolume{
			Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: c.source, AccessModes: c.modes},
		}
		if c.block {
			pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
		}
		if got := volume.MultiAttach(pv); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAnInlineDisksIDCannotPassForAFullMachine(t *testing.T) {
	va := &storagev1.VolumeAttachment{
		Status: storagev1.VolumeAttachmentStatus{
			AttachError: &storagev1.VolumeError{Message: "disk " + volume.TextNodeFull + " is malformed"},
		},
	}
	va.Spec.Source.InlineVolumeSpec = &corev1.PersistentVolumeSpec{PersistentVolumeSource: csi(cloud.Cinder, "", false)}
	if !volume.RefusedAsFull(va) {
		t.Error("the attacher's own words do not count")
	}
	va.Spec.Source.InlineVolumeSpec.CSI.VolumeHandle = volume.TextNodeFull
	if volume.RefusedAsFull(va) {
		t.Error("a tenant's words count")
	}
}
