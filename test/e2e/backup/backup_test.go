// Package backup_test restores objects that have Moorage's finalizers and records, into a cluster without Moorage and
// into one with it. Velero itself is not run: restore changes each object as Velero's source does.
package backup_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/tools"
)

const driver = "disks.example.com"

var controllers = cluster.Controllers{Binder: true, AttachDetach: true, Unthrottled: true}

func TestRestore(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		Beside: true, NoMoorage: true, NoScheduler: true, Controllers: &controllers, Flags: []string{"--leader-elect=true"},
	})
	stage := func(_ *testing.T, b *bed.Bed) site { return site{b} }
	inTurn := func(name string, play func(site)) { t.Run(name, func(t *testing.T) { play(site{shared.For(t)}) }) }

	inTurn("without Moorage, uninstall cleans up", uninstallCleansUp)
	inTurn("without Moorage, uninstall ends a restored move", uninstallEndsRestoredMove)
	bed.AtOnce(t, shared, stage, map[string]func(site){
		"without Moorage, a claim is deleted":     claimIsDeleted,
		"without Moorage, the data is to go":      dataIsToGo,
		"without Moorage, a namespace is deleted": namespaceIsDeleted,
		"without Moorage, a tenant asks":          tenantAsks,
		"without Moorage, a move is unfinished":   namespaceGoesDuringMove,
	})

	shared.Must(shared.Moorage.Start("--duties=bind,recycle"))
	bed.AtOnce(t, shared, stage, map[string]func(site){
		"the duty undelete is off": undeleteIsOff, "the duty provision is off": provisionIsOff,
		"a move's finalizer has no move": finalizerOfNoMove, "a scrub was under way": scrubWasUnderWay,
		"a reservation is stale": staleReservation, "a move was under way": moveWasUnderWay,
	})

	shared.Must(shared.Moorage.Stop())
	shared.Must(shared.Moorage.Start("--duties=bind,undelete"))
	inTurn("a holding claim waits for its binder", holdingClaimWaitsForBinder)
	inTurn("Moorage's own namespace is deleted", ownNamespaceIsDeleted)
}

// site is the namespace into which a backup is restored.
type site struct{ *bed.Bed }

// backedUp returns a bound claim and its volume, as a backup of another cluster has them. The policy is Delete.
func (s site) backedUp(name string, finalizers ...string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, pv := s.Claim(name, "1Gi", s.Namespace), s.CSIVolume(name, "1Gi", s.Namespace, driver)
	claim.UID, claim.Spec.VolumeName = uuid.NewUUID(), pv.Name
	claim.Finalizers = append([]string{volume.ClaimProtection}, finalizers...)
	pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: driver}
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	volume.PointAt(pv, claim)
	return claim, pv
}

// backedUpHolding returns the holding claim of a deleted claim, and its volume.
func (s site) backedUpHolding(name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, pv := s.backedUp(name)
	held := holding.New(bed.SystemNamespace, claim, pv, 24*time.Hour, 1)
	volume.PointAt(pv, held)
	return held, pv
}

// restore creates objects with new UIDs, and unbinds claims and volumes. Finalizers and other annotations stay.
func (s site) restore(objects ...client.Object) {
	s.T().Helper()
	for _, obj := range objects {
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetDeletionTimestamp(nil)
		obj.SetDeletionGracePeriodSeconds(nil)
		obj.SetManagedFields(nil)
		delete(obj.GetAnnotations(), storagehelpers.AnnBindCompleted)
		delete(obj.GetAnnotations(), storagehelpers.AnnBoundByController)
		switch obj := obj.(type) {
		case *corev1.PersistentVolumeClaim:
			obj.Status = corev1.PersistentVolumeClaimStatus{}
		case *corev1.PersistentVolume:
			obj.Status = corev1.PersistentVolumeStatus{}
			obj.Spec.ClaimRef.UID, obj.Spec.ClaimRef.ResourceVersion = "", ""
		}
		s.Create(obj)
	}
}

func (s site) restoreBound(
	name string, finalizers ...string,
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	s.T().Helper()
	claim, pv := s.backedUp(name, finalizers...)
	s.restore(pv, claim)
	return claim, s.WaitBound(claim)
}

// deleteAndHang deletes an object, and waits until Kubernetes has removed its own finalizer from the claims.
func (s site) deleteAndHang(obj client.Object, claims ...*corev1.PersistentVolumeClaim) {
	s.T().Helper()
	s.Delete(obj)
	for _, claim := range claims {
		s.WaitFor(claim, "to be left to Moorage", func() bool {
			return claim.DeletionTimestamp != nil && !slices.Contains(claim.Finalizers, volume.ClaimProtection)
		})
	}
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (s site) expect(code int, line string, texts ...string) bed.Result {
	s.T().Helper()
	return s.Expect(code, append([]string{"-n", s.Namespace}, strings.Fields(line)...), texts...)
}

// explainStuck returns the verdict on something stuck. The printed text must have its commands, and these texts.
func (s site) explainStuck(subject string, texts ...string) diagnosis.Finding {
	s.T().Helper()
	var report diagnosis.Report
	s.Must(json.Unmarshal([]byte(s.expect(2, "explain -o json "+subject).Stdout), &report))
	printed := s.expect(2, "explain "+subject, append(texts, report.Verdict.Next, report.Verdict.LastResort)...)
	s.T().Logf("moorage explain %s:\n%s", subject, printed.Stdout)
	return report.Verdict
}

// shell runs a printed command as an administrator.
func (s site) shell(command string) error {
	s.T().Helper()
	if command == "" {
		s.T().Fatalf("no command was printed")
	}
	kubectl, err := tools.Kubernetes(s.T().Context(), "kubectl")
	s.Must(err)
	moorage, err := bed.Binary()
	s.Must(err)
	const programs = `kubectl() { "$KUBECTL" "$@"; }; moorage() { "$MOORAGE" "$@"; }; `
	cmd := exec.CommandContext(s.T().Context(), "sh", "-ec", programs+command)
	cmd.Env = []string{
		"HOME=" + s.Cluster.Dir, "KUBECONFIG=" + s.Cluster.Kubeconfig, "KUBECTL=" + kubectl, "MOORAGE=" + moorage,
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}

// waitKept waits until a volume has lost its claim, and fails the test unless it keeps its data.
func (s site) waitKept(pv *corev1.PersistentVolume) {
	s.T().Helper()
	s.WaitVolume(pv, corev1.VolumeReleased)
	if !volume.Retained(pv) {
		s.T().Errorf("volume %s is Released with the policy %s", pv.Name, pv.Spec.PersistentVolumeReclaimPolicy)
	}
}
