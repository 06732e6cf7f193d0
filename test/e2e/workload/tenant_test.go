package workload_test

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/test/framework/bed"
)

// tenant has a namespace and its classes. Its commands run with the chart's role for operators.
type tenant struct {
	*bed.Bed
	operator   *rest.Config
	kubeconfig string
	// hasDuty says that Moorage has the duty undelete.
	hasDuty bool
	// The names of its classes. Only delayed waits for a pod, and only retained keeps its volumes.
	immediate, delayed, retained string
}

func (s tenant) on(b *bed.Bed) tenant {
	immediate, delayed, retained := b.Class("immediate"), b.DelayedClass("delayed"), b.Class("retained")
	retained.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	b.Create(immediate, delayed, retained)
	s.Bed, s.immediate, s.delayed, s.retained = b, immediate.Name, delayed.Name, retained.Name
	return s
}

func (s tenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.Namespace, Name: name}
}

// pair is a claim and its PV, as they were read.
type pair struct {
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
}

// pairs are indexed by the claim's name.
type pairs map[string]pair

func (all pairs) claims() (claims []client.Object) {
	for _, p := range all {
		claims = append(claims, p.claim)
	}
	return claims
}

// bound waits until claims are Bound, and until the duty undelete could bring them back.
func (s tenant) bound(names ...string) pairs {
	s.T().Helper()
	all := pairs{}
	for _, name := range names {
		claim := s.Claim(name, "1Gi", "")
		pv := s.WaitBound(claim)
		switch {
		case !s.hasDuty:
		case pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain:
			s.WaitFor(pv, "to have its claim saved", func() bool { return moving.LastClaimOf(pv) != nil })
		default:
			s.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, holding.Finalizer) })
		}
		all[name] = pair{claim, pv}
	}
	return all
}

// provide creates claims of 1Gi.
func (s tenant) provide(class string, names ...string) pairs {
	s.T().Helper()
	for _, name := range names {
		s.Create(s.Claim(name, "1Gi", class))
	}
	return s.bound(names...)
}

// remove deletes claims, and waits until their PVs have come to rest.
func (s tenant) remove(all pairs) pairs {
	s.T().Helper()
	s.Delete(all.claims()...)
	s.WaitGone(all.claims()...)
	for _, p := range all {
		s.waitPlace(p.pv.Spec.CSI.VolumeHandle, kept)
	}
	return all
}

// statefulSet returns db, whose pods have the claims data and log.
func (s tenant) statefulSet(replicas int32, policy appsv1.PodManagementPolicyType) *appsv1.StatefulSet {
	labels := map[string]string{"app": "db"}
	set := &appsv1.StatefulSet{ObjectMeta: s.meta("db"), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, PodManagementPolicy: policy, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.Pod("").Spec},
	}}
	for _, name := range []string{"data", "log"} {
		template := s.Claim(name, "1Gi", s.delayed)
		template.Namespace = ""
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *template)
	}
	return set
}

func spreadOverZones(set *appsv1.StatefulSet) *appsv1.StatefulSet {
	set.Spec.Template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: set.Spec.Selector,
	}}
	return set
}

// apply creates a StatefulSet from a manifest, and returns its claims once all its pods are Ready.
func (s tenant) apply(manifest *appsv1.StatefulSet) pairs {
	s.T().Helper()
	set := manifest.DeepCopy()
	s.Create(set)
	s.deleteAtEnd(set)
	s.waitReady(int(*set.Spec.Replicas))
	var names []string
	for ordinal := range *set.Spec.Replicas {
		for _, template := range set.Spec.VolumeClaimTemplates {
			names = append(names, fmt.Sprintf("%s-%s-%d", template.Name, set.Name, ordinal))
		}
	}
	return s.bound(names...)
}

// deleteAtEnd frees the nodes' attachment slots for the later cases.
func (s tenant) deleteAtEnd(workload client.Object) {
	s.T().Cleanup(func() {
		if !s.T().Failed() {
			s.Must(client.IgnoreNotFound(s.Client.Delete(context.WithoutCancel(s.T().Context()), workload)))
		}
	})
}

// prune deletes a workload and its claims, as a GitOps tool does.
func (s tenant) prune(workload client.Object, all pairs) {
	s.T().Helper()
	s.Delete(workload)
	s.remove(all)
}

// deploy runs the Deployment web on claims. All its pods are on one node, as they share the disks.
func (s tenant) deploy(replicas int32, claims ...string) *appsv1.Deployment {
	s.T().Helper()
	labels := map[string]string{"app": "web"}
	deployment := &appsv1.Deployment{ObjectMeta: s.meta("web"), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.Pod("", claims...).Spec},
	}}
	deployment.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: bed.NodeB1}
	s.Create(deployment)
	s.deleteAtEnd(deployment)
	s.waitReady(int(replicas))
	return deployment
}

// allowOneDisruption creates a budget, and waits until the disruption controller has counted its pods.
func (s tenant) allowOneDisruption(selector *metav1.LabelSelector) {
	s.T().Helper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: s.meta("one"),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromInt32(1))},
	}
	s.Create(budget)
	s.WaitFor(budget, "to allow a disruption", func() bool { return budget.Status.DisruptionsAllowed == 1 })
}

// readyPods returns the pods that run and are not being deleted.
func (s tenant) readyPods() []corev1.Pod {
	s.T().Helper()
	var pods corev1.PodList
	s.Must(s.Client.List(s.T().Context(), &pods, client.InNamespace(s.Namespace)))
	return slices.DeleteFunc(pods.Items,
		func(pod corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
}

func (s tenant) waitReady(n int) {
	s.T().Helper()
	s.Until(fmt.Sprint(n, " pods to be Ready"), func() bool { return len(s.readyPods()) == n })
}
