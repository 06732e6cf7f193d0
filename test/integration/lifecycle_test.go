// Package integration_test takes claims through their whole life under the built binary. Each mode has one control
// plane, which all its cases share. Faults and races are tested under test/e2e.
package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

func TestLifecycle(t *testing.T) {
	for mode, beside := range map[string]bool{"replace": false, "beside": true} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			shared := bed.Start(t, bed.Options{
				Cloud: ec2.New(), Beside: beside,
				Controllers: &cluster.Controllers{Binder: beside, AttachDetach: beside, Unthrottled: true},
				Flags:       []string{"--duties=bind,recycle,provision,attach,undelete"},
			})
			bed.RunCases(t, shared, bed.Cases{
				"a disk is provisioned, follows its pods and is deleted": diskLifecycle,
				"a share is scrubbed for its next claim":                 shareIsRecycled,
				"a retained volume is released with its data":            retainedVolumeIsReleased,
				"a deleted claim is undeleted, and then purged":          claimIsUndeletedAndPurged,
				"a pod in the wrong zone is refused":                     wrongZoneIsRefused,
				"a stuck claim is diagnosed":                             stuckClaimIsDiagnosed,
				"the commands accept kubectl's flags":                    kubectlFlagsWork,
			})
			// These affect the whole cluster.
			t.Run("a pause holds a deletion across a restart", func(t *testing.T) { pauseHoldsDeletion(t, shared.For(t)) })
		})
	}
}

const dataFile = "orders.db"

// createClaim returns a Bound claim on a new disk that has dataFile. Window is the class's undelete window.
func createClaim(b *bed.Bed, window string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	class := b.Class("disks")
	class.Annotations = map[string]string{holding.AnnWindow: window}
	claim := b.Claim("data", "1Gi", class.Name)
	b.Create(class, claim)
	pv := b.WaitBound(claim)
	b.WriteFile(pv, dataFile, "a year of orders")
	return claim, pv
}

func runPod(b *bed.Bed, pod *corev1.Pod) *corev1.Pod {
	b.Create(pod)
	b.WaitRunning(pod)
	return pod
}

func deleteAndWait(b *bed.Bed, objects ...client.Object) {
	b.Delete(objects...)
	b.WaitGone(objects...)
}

// expectFiles waits for a claim to be Bound, and checks its volume and that volume's files.
func expectFiles(b *bed.Bed, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, files ...string) {
	b.T().Helper()
	if got := b.WaitBound(claim); got.UID != pv.UID || !slices.Equal(b.Files(got), files) {
		b.T().Fatalf("claim %s has volume %s with %q, want %s with %q", claim.Name, got.Name, b.Files(got), pv.Name, files)
	}
}

func waitErased(b *bed.Bed, pv *corev1.PersistentVolume) {
	b.WaitGone(pv)
	b.WaitDisk(pv.Spec.CSI.VolumeHandle, "")
}

func diskLifecycle(t *testing.T, b *bed.Bed) {
	class := b.DelayedClass("disks")
	class.Annotations = map[string]string{holding.AnnWindow: "0"}
	claim, first := b.Claim("data", "1Gi", class.Name), b.Pod("first", "data")
	first.Spec.NodeSelector = map[string]string{corev1.LabelHostname: bed.NodeA1}
	b.Create(class, claim)
	runPod(b, first)
	pv := b.WaitBound(claim)
	b.WriteFile(pv, dataFile, "a year of orders")
	deleteAndWait(b, first)
	b.WaitDetached(pv)

	second := runPod(b, b.PodOn(bed.NodeA2, "second", "data"))
	expectFiles(b, claim, pv, dataFile)
	if attached := b.Attachments(pv); len(attached) != 1 || attached[0].Spec.NodeName != bed.NodeA2 {
		t.Errorf("the disk should be attached to %s alone: %+v", bed.NodeA2, attached)
	}
	deleteAndWait(b, second, claim)
	waitErased(b, pv)
}

func shareIsRecycled(_ *testing.T, b *bed.Bed) {
	class := b.Class("shares")
	class.Provisioner, class.Annotations = "kubernetes.io/no-provisioner", map[string]string{holding.AnnWindow: "0"}
	pv, claim := b.NFSVolume("share", "1Gi", class.Name), b.Claim("data", "1Gi", class.Name)
	pv.Annotations = map[string]string{volume.AnnReclaim: "recycle"}
	b.Create(class, pv, claim)
	pod := runPod(b, b.Pod("app", claim.Name))
	b.WriteFile(pv, dataFile, "a year of orders")
	deleteAndWait(b, pod, claim)

	next := b.Claim("next", "1Gi", class.Name)
	b.Create(next)
	expectFiles(b, next, pv)
}

func retainedVolumeIsReleased(_ *testing.T, b *bed.Bed) {
	pv, claim := b.DiskVolume("archive", "1Gi", b.Namespace, bed.ZoneB), b.Claim("data", "1Gi", b.Namespace)
	b.Create(pv, claim)
	b.WaitBound(claim)
	b.WriteFile(pv, dataFile, "a year of orders")
	deleteAndWait(b, claim)
	b.WaitVolume(pv, corev1.VolumeReleased)

	b.Expect(0, []string{"release", "pv/" + pv.Name, "--to", b.Namespace + "/restored"})
	restored := b.Claim("restored", "1Gi", b.Namespace)
	b.Create(restored)
	runPod(b, b.Pod("app", restored.Name))
	expectFiles(b, restored, pv, dataFile)
}

func claimIsUndeletedAndPurged(_ *testing.T, b *bed.Bed) {
	claim, pv := createClaim(b, "1h")
	b.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, holding.Finalizer) })
	deleteAndWait(b, claim)
	b.Expect(0, []string{"undelete", "-n", b.Namespace, "-o", "name"}, "persistentvolumeclaim/data\n")

	b.Expect(0, []string{"undelete", "pvc/data", "-n", b.Namespace})
	claim = b.Claim("data", "1Gi", "")
	pod := runPod(b, b.Pod("app", claim.Name))
	expectFiles(b, claim, pv, dataFile)

	deleteAndWait(b, pod, claim)
	b.Expect(0, []string{"purge", "pvc/data", "-n", b.Namespace, "--volume", "pv/" + pv.Name})
	waitErased(b, pv)
}

func wrongZoneIsRefused(t *testing.T, b *bed.Bed) {
	pv, claim := b.DiskVolume("disk", "1Gi", b.Namespace, bed.ZoneA), b.Claim("data", "1Gi", b.Namespace)
	b.Create(pv, claim)
	b.WaitBound(claim)
	b.Eventually("the webhook to refuse the pod", func() error {
		err := b.Client.Create(t.Context(), b.PodOn(bed.NodeB1, "app", claim.Name), client.DryRunAll)
		if err == nil || !strings.Contains(err.Error(), bed.ZoneA) {
			return fmt.Errorf("the answer does not name the disk's zone: %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

func pauseHoldsDeletion(t *testing.T, b *bed.Bed) {
	b.Expect(0, []string{"pause"})
	b.Must(b.Moorage.Restart(bed.QuickTakeover))
	claim, pv := createClaim(b, "0")
	deleteAndWait(b, claim)
	b.WaitEvent(pv, "Paused")
	if files := b.Files(pv); !slices.Contains(files, dataFile) {
		t.Fatalf("during the pause, the volume has the files %q", files)
	}
	b.Expect(0, []string{"resume"})
	waitErased(b, pv)
	b.Until("the history to show the deletion", func() bool {
		return strings.Contains(b.Command("history", "pv/"+pv.Name).Stdout, "delete-disk")
	})
}
