package provision_test

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
)

// remove takes an object away, whatever holds it.
func (s stage) remove(obj client.Object) {
	s.Delete(obj)
	if s.Refresh(obj) == nil {
		s.Update(obj, func() { obj.SetFinalizers(nil) })
	}
	s.WaitGone(obj)
}

var rejoinCommand = regexp.MustCompile(`kubectl patch pv \S+ -p '[^']+'`)

// exportedAndApplied creates what kubectl get -o yaml shows of a bound pair in another cluster, as if the webhook were
// down.
func exportedAndApplied(claimFirst bool) func(stage) {
	return func(s stage) {
		pv, claim := s.DiskVolume("data", "1Gi", "", bed.ZoneA), s.Claim("data", "1Gi", "")
		pv.Labels = map[string]string{"moorage.dev/admission": "skip"}
		pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": s.Cloud.Driver()}
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: s.Namespace, Name: claim.Name, UID: "of-another-cluster"}
		claim.Annotations, claim.Spec.VolumeName = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}, pv.Name
		if claimFirst {
			s.Create(claim, pv)
		} else {
			s.Create(pv)
			s.WaitEvent(pv, "DeletionWaits", "unless a claim names it")
			s.Create(claim)
		}
		command := rejoinCommand.FindString(s.WaitEvent(claim, "kubectl patch").Message)
		s.keeps(pv.Spec.CSI.VolumeHandle)
		if said := strings.Join(strings.Fields(s.Command("explain", "pvc/data", "-n", s.Namespace).Stdout),
			" "); !strings.Contains(said, command) {
			s.t.Errorf("explain does not give %s: %s", command, said)
		}

		s.Tool("kubectl", strings.Fields(strings.ReplaceAll(command, "'", ""))[1:]...)
		s.WaitBound(claim)
		s.keeps(pv.Spec.CSI.VolumeHandle)
		s.Delete(claim)
		s.WaitDisk(pv.Spec.CSI.VolumeHandle, "")
	}
}

func sourceDeleted(s stage) {
	original, source := s.boundClaim("data")
	claim := s.claimFrom(s.DelayedClass("clones"), "", "PersistentVolumeClaim", original.Name)
	finish := s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.Stall})
	defer finish()
	s.selectNode(claim, bed.NodeA1)
	s.Until("the copy to begin", func() bool { return len(s.disksOf(claim)) > 0 })

	s.Delete(original)
	s.WaitEvent(original, "DeletionWaits", `its clone "copy"`)
	s.remove(original) // Its tenant can.
	s.WaitEvent(source, "DeletionWaits", "being copied")
	s.keeps(source.Spec.CSI.VolumeHandle)

	finish()
	s.settled(claim)
	s.leavesNothing(original)
}

func deletedOutside(s stage) {
	pv, claim := s.CSIVolume("lost", "1Gi", s.Namespace, s.Cloud.Driver()), s.Claim("lost", "1Gi", s.Namespace)
	pv.Spec.CSI.VolumeHandle = "00000000-0000-4000-8000-000000000001"
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	if s.onEBS() {
		pv.Spec.CSI.VolumeHandle = "vol-00000000000000001"
	}
	s.Create(pv, claim)
	s.WaitBound(claim)
	s.Delete(claim)
	s.WaitGone(claim, pv)
}

func anotherAccount(other fakecloud.Cloud) func(stage) {
	return func(s stage) {
		defer other.Close()
		deleted, deletedVolume := s.boundClaim("deleted")
		moved, movedVolume := s.boundClaim("moved")
		first, fresh := s.PodOn(bed.NodeA1, "first", moved.Name), s.heldClaim("fresh")
		s.Create(first)
		s.WaitRunning(first)
		use := func(account fakecloud.Cloud) {
			s.Must(s.Moorage.Stop())
			s.Moorage.SetEnv(account.Env()...)
			s.Must(s.Moorage.Start(bed.QuickTakeover))
		}

		use(other)
		s.Delete(deleted, first)
		s.selectNode(fresh, bed.NodeA1)
		s.WaitGone(first)
		second := s.PodOn(bed.NodeA2, "second", moved.Name)
		s.Create(second)
		const why = "none of this cluster's machines"
		s.WaitEvent(deletedVolume, why)
		s.WaitEvent(fresh, why)
		s.Until("the detach to say why it waits", func() bool {
			// After a failed detach, stock may create the next node's VolumeAttachment. It must not be attached.
			held := slices.DeleteFunc(s.Attachments(movedVolume),
				func(va storagev1.VolumeAttachment) bool { return va.Spec.NodeName == bed.NodeA2 && !va.Status.Attached })
			return len(held) == 1 && held[0].Status.DetachError != nil &&
				strings.Contains(held[0].Status.DetachError.Message, why)
		})
		expect(s, "the number of disks in the other account", len(other.Disks()), 0)

		use(s.Cloud)
		s.leavesNothing(deleted)
		s.settled(fresh)
		s.WaitRunning(second)
	}
}

// namespaceDeleted runs Moorage as an administrator, since its service account goes with the namespace.
func namespaceDeleted(s stage) {
	s.Must(s.Moorage.Stop())
	s.Must(s.Moorage.Start("--kubeconfig="+s.Cluster.Kubeconfig, "--components=reconciler"))
	claim := s.heldClaim("data")
	finish := s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.Stall})
	defer finish()
	s.selectNode(claim, bed.NodeA1)
	s.Until("the disk to be begun", func() bool { return len(s.disksOf(claim)) > 0 })

	intent := intentOf(claim)
	s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: bed.SystemNamespace}})
	s.WaitFor(intent, "to be held", func() bool { return intent.DeletionTimestamp != nil })
	s.Delete(claim)
	s.WaitGone(claim)
	finish()
	s.leavesNothing(claim)
}
