package rival

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
)

func claimFor(provisioner, volumeName string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "data", Annotations: map[string]string{storagehelpers.AnnStorageProvisioner: provisioner},
		},
		Spec: corev1.PersistentVolumeClaimSpec{VolumeName: volumeName},
	}
}

func releasedVolume(policy corev1.PersistentVolumeReclaimPolicy) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "vol-1"}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "gone"}
	pv.Spec.PersistentVolumeReclaimPolicy = policy
	pv.Status.Phase = corev1.VolumeReleased
	return pv
}

func attachment(attached bool) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "va"},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: string(cloud.EBS)},
		Status:     storagev1.VolumeAttachmentStatus{Attached: attached},
	}
}

func TestOnlyOverdueWorkGetsAnEvent(t *testing.T) {
	beta, deleted := claimFor("", ""), claimFor(string(cloud.EBS), "")
	beta.Annotations = map[string]string{storagehelpers.AnnBetaStorageProvisioner: string(cloud.EBS)}
	deleted.DeletionTimestamp = new(metav1.Now())
	for name, test := range map[string]struct {
		object cache.Object
		events int
	}{
		"a claim with no disk":    {claimFor(string(cloud.EBS), ""), 1},
		"the beta annotation":     {beta, 1},
		"a deleted claim":         {deleted, 0},
		"a bound claim":           {claimFor(string(cloud.EBS), "pv"), 0},
		"another driver's claim":  {claimFor("example.com/nfs", ""), 0},
		"a volume to delete":      {releasedVolume(corev1.PersistentVolumeReclaimDelete), 1},
		"a retained volume":       {releasedVolume(corev1.PersistentVolumeReclaimRetain), 0},
		"an attachment to make":   {attachment(false), 1},
		"an attachment that runs": {attachment(true), 0},
	} {
		s := snapshot{duty: config.Provision, reportAt: time.Now()}
		s.waiting = findWaiting(cache.New(test.object), cloud.EBS, cache.RefOf(test.object))
		if early := decide(s, s.reportAt.Add(-time.Second)); len(early.Events) > 0 {
			t.Errorf("%s: a sidecar was given no time", name)
		}
		if late := decide(s, s.reportAt); len(late.Events) != test.events {
			t.Errorf("%s: got %d events, want %d", name, len(late.Events), test.events)
		}
	}
}
