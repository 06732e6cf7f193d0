package backup_test

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/test/framework/bed"
)

const foreignFinalizer = "backup.example.com/keep"

func claimIsDeleted(s site) {
	claim, pv := s.restoreBound("data", holding.Finalizer, foreignFinalizer, moving.Finalizer)
	s.expect(0, "explain pvc/data", "cannot be deleted", "moorage uninstall")
	s.deleteAndHang(claim, claim)
	verdict := s.explainStuck("pvc/data", holding.Finalizer, moving.Finalizer, "not installed", "keeps the data")
	s.expect(2, "status", "pvc/data", verdict.Next)
	s.expect(2, "explain pv/"+pv.Name, verdict.Next)

	s.Must(s.shell(verdict.Next))
	if s.Get(claim); !slices.Equal(claim.Finalizers, []string{foreignFinalizer}) {
		s.T().Fatalf("the command has left the finalizers %q", claim.Finalizers)
	}
	s.Must(s.shell(s.explainStuck("pvc/data --stuck-after=0s", foreignFinalizer).LastResort))
	s.WaitGone(claim)
	s.waitKept(pv)
}

func dataIsToGo(s site) {
	claim, pv := s.restoreBound("data", holding.Finalizer)
	s.deleteAndHang(claim, claim)
	erase := s.explainStuck("pvc/data", "is erased").LastResort
	s.Must(s.shell(erase))
	s.WaitVolume(pv, corev1.VolumeReleased)
	if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		s.T().Errorf("the volume has the policy %s", pv.Spec.PersistentVolumeReclaimPolicy)
	}

	// The command stays in a shell's history, and must not work on a later claim of the same name.
	later := s.Claim("data", "1Gi", s.Namespace)
	later.Finalizers = []string{holding.Finalizer}
	s.Create(later)
	err := s.shell(erase)
	if s.Get(later); err == nil || !slices.Contains(later.Finalizers, holding.Finalizer) {
		s.T().Errorf("the old command gave %v, and has left the finalizers %q", err, later.Finalizers)
	}
}

// backedUpIntent returns the record of a disk that the other cluster was creating.
func (s site) backedUpIntent(namespace string) *corev1.ConfigMap {
	in := intent.Intent{
		Version: intent.Version, Claim: intent.Claim{Namespace: s.Namespace, Name: "new", UID: uuid.NewUUID()},
		Calls: []intent.Call{{Generation: 1}},
	}
	in.Plan.Disk.Name, in.Plan.Volume.CSI = "pvc-"+string(in.Claim.UID), &corev1.CSIPersistentVolumeSource{Driver: driver}
	stored := in.ConfigMap(namespace)
	stored.Finalizers = []string{intent.Finalizer}
	return stored
}

// freeNamespace runs the commands that explain prints for a deleted namespace, until the namespace is gone.
func (s site) freeNamespace(name string, commands int) {
	s.T().Helper()
	for range commands {
		s.Must(s.shell(s.explainStuck("ns/"+name, "namespace/"+name+"  Terminating").Next))
	}
	s.WaitGone(namespace(name))
}

// namespaceIsDeleted has every finalizer, as if Moorage's namespace had been restored into this one too.
func namespaceIsDeleted(s site) {
	claim, pv := s.restoreBound("data", holding.Finalizer)
	held, heldVolume := s.backedUpHolding("deleted")
	held.Namespace, heldVolume.Spec.ClaimRef.Namespace = s.Namespace, s.Namespace
	unbound := s.Claim("unbound", "1Gi", "none")
	unbound.Finalizers = []string{moving.Finalizer}
	stored := s.backedUpIntent(s.Namespace)
	s.restore(heldVolume, held, unbound, stored)
	s.WaitBound(held)

	s.deleteAndHang(namespace(s.Namespace), claim, held, unbound)
	s.WaitFor(stored, "to be deleted", func() bool { return stored.DeletionTimestamp != nil })
	s.expect(2, "status -o wide", "namespace/"+s.Namespace, holding.Finalizer, holding.KeptFinalizer, moving.Finalizer)
	s.freeNamespace(s.Namespace, 4)
	s.waitKept(pv)
	s.waitKept(heldVolume)
}

// tenantAsks can read neither the volume nor whether Moorage is installed.
func tenantAsks(s site) {
	meta := metav1.ObjectMeta{Namespace: s.Namespace, Name: "tenant"}
	s.Create(
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"pods", "persistentvolumeclaims", "events"}, Verbs: []string{"list"},
		}}},
		&rbacv1.RoleBinding{
			ObjectMeta: meta, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "tenant"}},
			RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "tenant"},
		})
	claim, _ := s.restoreBound("data", holding.Finalizer)
	s.deleteAndHang(claim, claim)
	verdict := s.explainStuck("pvc/data --as=tenant --stuck-after=0s", holding.Finalizer, "unless its policy is Retain")
	if verdict.Next != "" {
		s.T().Errorf("without the volume, no command is known to keep the data: %s", verdict.Next)
	}
	s.Must(s.shell(verdict.LastResort))
	s.WaitGone(claim)
}

func namespaceGoesDuringMove(s site) {
	claim, pv := s.backedUpMove()
	s.restore(pv, claim)
	s.WaitBound(claim)
	s.deleteAndHang(namespace(s.Namespace), claim)
	s.freeNamespace(s.Namespace, 1)
	s.waitKept(pv)
}

func uninstallCleansUp(s site) {
	claim, _ := s.restoreBound("data", holding.Finalizer)
	s.expect(0, "status", "moorage uninstall")
	s.Must(s.shell("moorage uninstall"))
	if said := s.expect(0, "status").Stdout; bed.Says(said, "moorage uninstall") {
		s.T().Errorf("status still says:\n%s", said)
	}
	s.Delete(claim)
	s.WaitGone(claim)
}

func undeleteIsOff(s site) {
	claim, _ := s.restoreBound("data", holding.Finalizer)
	s.WaitFor(claim, "to lose the finalizer", func() bool { return !slices.Contains(claim.Finalizers, holding.Finalizer) })
}

func provisionIsOff(s site) {
	stored := s.backedUpIntent(bed.SystemNamespace)
	s.restore(stored)
	s.Delete(stored)
	s.expect(2, "status -A --stuck-after=0s", "configmap/"+stored.Name, intent.Finalizer)
	verdict := s.explainStuck("ns/"+bed.SystemNamespace+" --stuck-after=0s", "without the duty provision",
		"pvc-"+string(intent.ClaimUID(stored)))
	s.Must(s.shell(verdict.Next))
	s.WaitGone(stored)
}

// finalizerOfNoMove restores a claim from a snapshot, so its new volume has no record of the move.
func finalizerOfNoMove(s site) {
	claim, pv := s.restoreBound("data", moving.Finalizer)
	s.deleteAndHang(claim, claim)
	s.Must(s.shell(s.explainStuck("pvc/data --stuck-after=0s", moving.Finalizer, "No move or undelete").Next))
	s.WaitGone(claim)
	s.waitKept(pv)
}

// ownNamespaceIsDeleted has one holding claim with its volume, and one whose volume was not restored.
func ownNamespaceIsDeleted(s site) {
	s.Must(s.Moorage.Stop())
	held, pv := s.backedUpHolding("kept")
	alone, _ := s.backedUpHolding("alone")
	s.restore(pv, held, alone)
	s.WaitBound(held)
	s.explainStuck("pvc/"+alone.Name+" -n "+bed.SystemNamespace+" --stuck-after=0s", "keeps no volume")

	s.deleteAndHang(namespace(bed.SystemNamespace), held, alone)
	s.Until("Moorage's settings to go", func() bool {
		return strings.Contains(s.Command("status", "-A").Stdout, "Moorage is not installed")
	})
	s.expect(2, "status -A", "namespace/"+bed.SystemNamespace, "moorage undelete pvc/kept")
	s.freeNamespace(bed.SystemNamespace, 2)
	s.waitKept(pv)
}
