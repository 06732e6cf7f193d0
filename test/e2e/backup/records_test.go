package backup_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/recycling"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

// holdingClaimWaitsForBinder restores a deleted claim's holding claim, which Moorage sees before any binder does.
func holdingClaimWaitsForBinder(s site) {
	held, pv := s.backedUpHolding("data")
	s.Cluster.StopControllers()
	s.restore(pv, held)
	s.Consistently("the holding claim to stay", 2*time.Second, func() error {
		if s.Get(held); held.DeletionTimestamp != nil {
			return fmt.Errorf("it was deleted at %v", held.DeletionTimestamp)
		}
		return nil
	})
	s.Must(s.Cluster.StartControllers(s.T().Context(), controllers))
	s.WaitBound(held)

	s.expect(0, "undelete pvc/data")
	if got := s.WaitBound(s.Claim("data", "1Gi", "")); got.UID != pv.UID {
		s.T().Errorf("the claim has volume %s", got.Name)
	}
	s.WaitGone(held)
}

// staleReservation restores a volume that an abandoned move had marked, and that an administrator later put back into
// service by hand.
func staleReservation(s site) {
	_, pv := s.backedUp("data")
	pv.Annotations[moving.AnnReservedIn] = moving.NoNamespace
	s.restore(pv)
	s.waitKept(pv)
}

// scrubWasUnderWay restores a share that another claim may have had since the backup.
func scrubWasUnderWay(s site) {
	pv := s.NFSVolume("share", "1Gi", s.Namespace)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	pv.Spec.ClaimRef = volume.ClaimRef(bed.SystemNamespace, "moorage-scrub-share-0123456789ab", uuid.NewUUID())
	recycling.Record{ScrubNamespace: bed.SystemNamespace, Namespace: s.Namespace, Claim: "old", UID: uuid.NewUUID()}.
		Write(pv)
	s.WriteFile(pv, "later", "data")
	s.restore(pv)
	s.WaitFor(pv, "to be left alone", func() bool {
		return !volume.ScrubInProgress(pv) && pv.Status.Phase == corev1.VolumeAvailable
	})
	if files := s.Files(pv); !slices.Equal(files, []string{"later"}) || pv.Spec.ClaimRef == nil {
		s.T().Errorf("the share has the files %q, and the claimRef %v", files, pv.Spec.ClaimRef)
	}
}

// backedUpMove interrupts the renaming of a claim, and then removes the claim and its volume from the cluster.
func (s site) backedUpMove() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, pv := s.restoreBound("data")
	proxy, err := apiproxy.Start(s.Cluster.Config)
	s.Must(err)
	defer proxy.Stop()
	proxy.Fail(apiproxy.Match{
		Verb: apiproxy.Delete, Resource: "persistentvolumeclaims", Namespace: s.Namespace,
		When: func(r apiproxy.Request) bool {
			options, decoded := r.Object.(*metav1.DeleteOptions)
			return decoded && len(options.DryRun) == 0
		},
	}, 403)
	s.expect(1, "move pvc/data --to "+s.Namespace+"/renamed "+s.Kubeconfig(proxy.Route(s.Cluster.Config)), "To carry on")
	s.Get(claim)
	s.Get(pv)
	if !slices.Contains(claim.Finalizers, moving.Finalizer) || pv.Annotations[moving.AnnMove] == "" {
		s.T().Fatalf("the move was to be under way: %+v\n%+v", claim, pv)
	}
	for _, obj := range []client.Object{s.Claim("renamed", "1Gi", ""), claim.DeepCopy(), pv.DeepCopy()} {
		if s.Refresh(obj) == nil {
			s.Update(obj, func() {
				obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(),
					func(finalizer string) bool { return strings.HasPrefix(finalizer, volume.Prefix) }))
			})
			s.Delete(obj)
			s.WaitGone(obj)
		}
	}
	return claim, pv
}

// moveWasUnderWay restores a move's record, in which every UID is stale. It follows explain, and starts over.
func moveWasUnderWay(s site) {
	claim, pv := s.backedUpMove()
	s.restore(pv, claim)
	s.WaitBound(claim)
	s.Must(s.shell(s.explainStuck("pvc/data", "cannot be finished", "its policy was Delete").Next))
	s.expect(0, "explain pvc/data", "is idle")

	s.expect(0, "move pvc/data --to "+s.Namespace+"/renamed")
	if got := s.WaitBound(s.Claim("renamed", "1Gi", "")); got.UID != pv.UID {
		s.T().Errorf("the renamed claim has the volume %+v", got)
	}
}

// uninstallEndsRestoredMove runs the command that moorage uninstall prints for a move that cannot be finished.
func uninstallEndsRestoredMove(s site) {
	claim, pv := s.backedUpMove()
	s.restore(pv, claim)
	s.WaitBound(claim)
	var report struct{ Items []struct{ Fix string } }
	s.Must(json.Unmarshal([]byte(s.Expect(2, []string{"uninstall", "-o", "json"}, "cannot be finished").Stdout), &report))
	for _, item := range report.Items {
		if _, command, found := strings.Cut(item.Fix, "finalizer and record: "); found {
			s.Must(s.shell(command))
		}
	}
	s.Must(s.shell("moorage uninstall"))
	s.Get(claim)
	if slices.Contains(claim.Finalizers, moving.Finalizer) || !volume.Retained(s.WaitBound(claim)) {
		s.T().Errorf("the claim has the finalizers %q, or its volume is not retained", claim.Finalizers)
	}
}
