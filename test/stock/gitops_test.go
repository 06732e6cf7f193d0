//go:build real

package stock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/stock"
)

// Flux applies the manifests this often while a command runs. Where commands are cut, it also does after each cut.
const applyOften, applySeldom = 500 * time.Millisecond, 10 * time.Second

var templateNames = []string{"data", "log"}

// shape is what differs between the StatefulSets of the tests.
type shape struct {
	replicas int
	policy   appsv1.PodManagementPolicyType
	inTree   bool
}

// managedSet is a StatefulSet that Flux manages. It has two claims for each replica, a hard zone spread, a budget of
// one pod, and a quota that has no room for a further claim.
type managedSet struct {
	*application
	shape
	flux       *stock.Flux
	slow, fast *storagev1.StorageClass
	// original has the disks that it began with.
	original sets.Set[string]
	// specVersion is the StatefulSet's generation after the last change to the manifests.
	specVersion int64
}

func deploy(b *bed.Bed, s shape) *managedSet {
	m := &managedSet{application: startApplication(newOperator(b)), shape: s, flux: stock.StartFlux(b)}
	m.slow, m.fast = m.taggedClass("slow", nil), m.taggedClass("fast", params{"encrypted": "true"})
	if s.inTree {
		m.slow.Provisioner = "kubernetes.io/aws-ebs"
	}
	b.Create(m.slow, m.fast)
	m.original = m.startFromNothing()
	return m
}

func (m *managedSet) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: m.Namespace, Name: name}
}

func (m *managedSet) quota() *corev1.ResourceQuota {
	claims := resource.NewQuantity(int64(m.replicas*len(templateNames)), resource.DecimalSI)
	return &corev1.ResourceQuota{ObjectMeta: m.named("storage"), Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: *claims},
	}}
}

func (m *managedSet) manifests(replicas int) []client.Object {
	selector := &metav1.LabelSelector{MatchLabels: appLabels}
	pod := m.Pod("", templateNames...).Spec
	pod.Volumes = nil
	pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector,
	}}
	set := &appsv1.StatefulSet{ObjectMeta: m.named("db"), Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(replicas)), Selector: selector, PodManagementPolicy: m.policy,
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabels}, Spec: pod},
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
			WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType,
		},
	}}
	for _, name := range templateNames {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates,
			corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: m.Claim(name, "1Gi", m.slow.Name).Spec,
			})
	}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: m.named("db"), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: selector, MaxUnavailable: new(intstr.FromInt32(1)),
	}}
	return []client.Object{m.quota(), set, budget}
}

func (m *managedSet) statefulSet() *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{ObjectMeta: m.named("db")}
	m.Get(set)
	return set
}

func (m *managedSet) claims() (claims []*corev1.PersistentVolumeClaim) {
	for replica := range m.replicas {
		for _, template := range templateNames {
			claims = append(claims, m.Claim(fmt.Sprintf("%s-db-%d", template, replica), "1Gi", ""))
		}
	}
	return claims
}

// startFromNothing applies the manifests, and returns the new disks.
func (m *managedSet) startFromNothing() sets.Set[string] {
	m.T().Helper()
	m.follow(rules{empty: true})
	// The scheduler can strand a pod whose neighbour takes its zone while only one of its two claims has a disk there. So
	// even a Parallel StatefulSet gets one new replica at a time.
	for replicas := 1; replicas <= m.replicas; replicas++ {
		_, err := m.flux.Reconcile(m.manifests(replicas)...)
		m.Must(err)
		pod := m.Pod(fmt.Sprint("db-", replicas-1))
		m.WaitFor(pod, "to be scheduled", func() bool { return pod.Spec.NodeName != "" })
	}
	m.specVersion = m.statefulSet().Generation
	return m.settles()
}

// prune removes the StatefulSet from the manifests, so that Flux deletes it, and Kubernetes its claims.
func (m *managedSet) prune() {
	m.T().Helper()
	m.follow(rules{})
	changes, err := m.flux.Reconcile(m.quota())
	m.Must(err)
	if !slices.Contains(changes, "StatefulSet/"+m.Namespace+"/db deleted") {
		m.T().Fatalf("Flux did not prune the StatefulSet: %q", changes)
	}
	for _, claim := range m.claims() {
		m.WaitGone(claim)
	}
	m.waitReady(0)
}

// checkNoDrift has Flux apply the same manifests again. It may report only these changes.
func (m *managedSet) checkNoDrift(allowed ...string) {
	changes, err := m.flux.Reconcile(m.manifests(m.replicas)...)
	if err != nil || !sets.New(allowed...).HasAll(changes...) {
		m.T().Errorf("Flux should change nothing, and reports %q and the error %v", changes, err)
	}
}

// keepApplying has Flux apply the manifests again and again, until stop is called or the test ends.
func (m *managedSet) keepApplying(interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(m.T().Context())
	var applying sync.WaitGroup
	// Flux reads an object and then applies it in a dry run. If an annotation changes in between, it reports the object
	// as configured. settles checks that the spec has stayed the same.
	apply := func() { m.checkNoDrift("StatefulSet/" + m.Namespace + "/db configured") }
	applying.Go(func() { wait.Until(apply, interval, ctx.Done()) })
	stop = func() {
		cancel()
		applying.Wait()
	}
	m.T().Cleanup(stop)
	return stop
}

// afterCut has Flux and the StatefulSet controller do at once what they would do before the operator is back. A change
// to the StatefulSet ends its controller's back-off.
func (m *managedSet) afterCut() {
	set := m.statefulSet()
	m.Update(set, func() { metav1.SetMetaDataAnnotation(&set.ObjectMeta, "woken", time.Now().String()) })
	m.checkNoDrift()
}

func (m *managedSet) waitForBudget() {
	m.T().Helper()
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: m.named("db")}
	m.WaitFor(budget, "to allow an eviction", func() bool { return budget.Status.DisruptionsAllowed == 1 })
}

// goOn runs a command after a cut. A budget's status lags behind a pod that has just become Ready, so a command that
// the budget refuses is run once more, when the budget has recovered by itself.
func (m *managedSet) goOn(line string, isLast isLastWrite) run {
	m.T().Helper()
	r := m.attempt(line, isLast)
	if r.exitCode == 1 && r.writes == 0 && strings.Contains(r.output, "allows 0 now") {
		m.waitForBudget()
		return m.attempt(line, isLast)
	}
	return r
}

// settles waits until the workload is healthy and nothing is left over, and returns the disks on which it runs. Any
// other disk must be one that the user's claims have had, and must be safe from deletion.
func (m *managedSet) settles() sets.Set[string] {
	m.T().Helper()
	mounted := m.waitReady(m.replicas)
	set := m.statefulSet()
	if set.Generation != m.specVersion {
		m.T().Errorf("the StatefulSet's spec has changed: %+v", set.Spec)
	}
	for _, claim := range m.claims() {
		m.WaitFor(claim, "to belong to the StatefulSet", func() bool { return metav1.IsControlledBy(claim, set) })
		if pv := m.WaitBound(claim); !mounted.Has(diskID(pv)) || claim.Labels["app"] != appLabels["app"] ||
			pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			m.T().Fatalf("the pods run on %q, and claim %+v has volume %+v", sets.List(mounted), claim, pv)
		}
	}
	m.waitForBudget()
	m.leavesOnly(func(pv *corev1.PersistentVolume) bool {
		isHeld := pv.Status.Phase == corev1.VolumeBound && pv.Spec.ClaimRef.Namespace == bed.SystemNamespace
		return mounted.Has(diskID(pv)) ||
			m.wasClaimed(pv) && (isHeld || pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain)
	})
	m.checkNoDrift()
	return mounted
}

func (m *managedSet) settlesOn(disks sets.Set[string]) {
	m.T().Helper()
	if mounted := m.settles(); !mounted.Equal(disks) {
		m.T().Fatalf("the pods run on %q, want %q", sets.List(mounted), sets.List(disks))
	}
}

// settlesOnCopies also checks that no replica has changed its zone, which the spread would forbid.
func (m *managedSet) settlesOnCopies() {
	m.T().Helper()
	m.settles()
	zones := sets.New[string]()
	for _, claim := range m.claims() {
		pv := m.WaitBound(claim)
		disk := m.diskOf(pv)
		zones.Insert(disk.Zone)
		if m.original.Has(disk.ID) || !m.fake.Settings(disk.ID).Encrypted || pv.Spec.StorageClassName != m.fast.Name {
			m.T().Errorf("claim %s has volume %s of class %s, on %+v", claim.Name, pv.Name, pv.Spec.StorageClassName, disk)
		}
		m.checkCreatedFor(disk, claim.Name)
	}
	if zones.Len() != m.replicas {
		m.T().Errorf("the disks are in the zones %q", sets.List(zones))
	}
}

func (o operator) checkCreatedFor(disk fakecloud.Disk, claim string) {
	o.T().Helper()
	const createdFor = "kubernetes.io/created-for/pvc/"
	if disk.Tags[createdFor+"namespace"] != o.Namespace || disk.Tags[createdFor+"name"] != claim {
		o.T().Errorf("the disk of claim %s has the tags %q", claim, disk.Tags)
	}
}

// deleteKept has remove delete the volumes that a command has kept, and waits until only the claims' disks are left.
func (m *managedSet) deleteKept(remove func(kept []*corev1.PersistentVolume)) {
	m.T().Helper()
	mounted := m.waitReady(m.replicas)
	var kept []*corev1.PersistentVolume
	for _, pv := range m.volumes() {
		if !mounted.Has(diskID(&pv)) {
			m.giveUp(diskID(&pv))
			kept = append(kept, &pv)
		}
	}
	remove(kept)
	m.leavesOnly(func(pv *corev1.PersistentVolume) bool { return mounted.Has(diskID(pv)) })
}
