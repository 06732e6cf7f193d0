package webhook_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const staleUID = "of-another-cluster"

// exportedPair is what kubectl get -o yaml shows of a provisioned volume and its claim in another cluster.
func exportedPair(b *bed.Bed) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	pv, claim := b.DiskVolume("data", "1Gi", "", bed.ZoneA), b.Claim("data", "1Gi", "")
	pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: b.Cloud.Driver()}
	pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumeBound
	pv.Spec.ClaimRef = &corev1.ObjectReference{
		Namespace: b.Namespace, Name: claim.Name, UID: staleUID, ResourceVersion: "7",
	}
	claim.Annotations = map[string]string{
		storagehelpers.AnnBindCompleted: "yes", storagehelpers.AnnBoundByController: "yes",
	}
	claim.Spec.VolumeName, claim.Status.Phase = pv.Name, corev1.ClaimBound
	return pv, claim
}

// manifest writes an object to a file.
func manifest(t *testing.T, b *bed.Bed, object client.Object) string {
	kind, err := b.Client.GroupVersionKindFor(object)
	b.Must(err)
	object.GetObjectKind().SetGroupVersionKind(kind)
	text, err := json.Marshal(object)
	b.Must(err)
	file := filepath.Join(t.TempDir(), "export.json")
	b.Must(os.WriteFile(file, text, 0o600))
	return file
}

func wantRejoined(t *testing.T, b *bed.Bed, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	t.Helper()
	b.WaitFor(claim, "to be Bound", func() bool { return claim.Status.Phase == corev1.ClaimBound })
	b.WaitVolume(pv, corev1.VolumeBound)
	if pv.Spec.ClaimRef.UID != claim.UID {
		t.Errorf("the volume's claimRef is %+v, and the claim has the UID %s", pv.Spec.ClaimRef, claim.UID)
	}
}

// exports are run with stock's binder and with Moorage's.
var exports = bed.Cases{
	"TheVolumeFirst": func(t *testing.T, b *bed.Bed) {
		pv, claim := exportedPair(b)
		wantWarned(b, pv, "reserved for claim")
		b.Create(pv)
		b.WaitVolume(pv, corev1.VolumeAvailable)

		other := b.For(t)
		thief := other.Claim(claim.Name, "1Gi", "")
		thief.Annotations, thief.Spec.VolumeName = map[string]string{storagehelpers.AnnBindCompleted: "yes"}, pv.Name
		other.Create(thief)
		other.WaitFor(thief, "to be Lost", func() bool { return thief.Status.Phase == corev1.ClaimLost })

		b.Create(claim)
		wantRejoined(t, b, pv, claim)
		other.Delete(thief)
		b.Delete(claim)
		b.WaitDisk(pv.Spec.CSI.VolumeHandle, "")
	},
	"TheClaimFirst": func(t *testing.T, b *bed.Bed) {
		pv, claim := exportedPair(b)
		b.Create(claim)
		b.WaitFor(claim, "to be Lost", func() bool { return claim.Status.Phase == corev1.ClaimLost })
		b.Create(pv)
		wantRejoined(t, b, pv, claim)
	},
	// Two that are created at the same moment end like this too: neither review can see the other object.
	"TheClaimMissesTheWebhook": func(t *testing.T, b *bed.Bed) {
		pv, claim := exportedPair(b)
		claim.Labels = map[string]string{"moorage.dev/admission": "skip"}
		b.Create(pv, claim)
		wantRejoined(t, b, pv, claim)
	},
	"AppliedTwiceWithNoStatus":            appliedTwice("apply"),
	"AppliedTwiceOnTheServerWithNoStatus": appliedTwice("apply", "--server-side", "--force-conflicts"),
	"Recycled": func(t *testing.T, b *bed.Bed) {
		exported, claim := exportedPair(b)
		pv := b.NFSVolume("data", "1Gi", "")
		pv.Annotations = map[string]string{"moorage.dev/reclaim": "recycle", storagehelpers.AnnBoundByController: "yes"}
		pv.Spec.ClaimRef, pv.Status = exported.Spec.ClaimRef, exported.Status
		b.WriteFile(pv, "table", "rows")
		b.Create(pv)
		b.WaitVolume(pv, corev1.VolumeAvailable)
		b.Create(claim)
		wantRejoined(t, b, pv, claim)
		if len(b.Files(pv)) != 1 {
			t.Errorf("the volume has the files %q", b.Files(pv))
		}
	},
	"AProvisionersVolumeIsStillReleased": func(_ *testing.T, b *bed.Bed) {
		pv, _ := exportedPair(b)
		pv.Status, pv.Finalizers = corev1.PersistentVolumeStatus{}, []string{storagehelpers.PVDeletionProtectionFinalizer}
		wantWarned(b, pv, "due to be erased")
		b.Create(pv)
		b.WaitVolume(pv, corev1.VolumeReleased)
	},
}

// appliedTwice is what a GitOps tool does: each run would write the stale UID again.
func appliedTwice(command ...string) func(*testing.T, *bed.Bed) {
	return func(t *testing.T, b *bed.Bed) {
		pv, claim := exportedPair(b)
		pv.Status = corev1.PersistentVolumeStatus{}
		volumeFile, claimFile := manifest(t, b, pv), manifest(t, b, claim)
		apply := func(file string) { b.Tool("kubectl", append([]string{"-f", file}, command...)...) }
		apply(volumeFile)
		apply(volumeFile)
		b.WaitVolume(pv, corev1.VolumeAvailable)
		apply(claimFile)
		wantRejoined(t, b, pv, claim)
		apply(volumeFile)
		apply(claimFile)
		wantRejoined(t, b, pv, claim)
	}
}

func TestExportsInReplaceMode(t *testing.T) {
	t.Parallel()
	bed.RunCases(t, bed.Start(t, bed.Options{Cloud: ec2.New(), NoScheduler: true}), exports)
}
