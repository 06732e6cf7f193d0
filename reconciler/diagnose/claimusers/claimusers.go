// Package claimusers finds the workloads that a claim belongs to, in a time that does not grow with their number.
package claimusers

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Index has the StatefulSets, Deployments and Jobs of a namespace, or of the cluster.
type Index struct {
	byName  map[diagnosis.Object]facts.Workload
	byClaim map[types.NamespacedName][]facts.Workload
	// byTemplate has StatefulSets by the name of their claims without the ordinal, such as "data-db".
	byTemplate map[types.NamespacedName][]facts.Workload
}

// New indexes workloads.
func New(workloads []facts.Workload) Index {
	x := Index{
		byName:     map[diagnosis.Object]facts.Workload{},
		byClaim:    map[types.NamespacedName][]facts.Workload{},
		byTemplate: map[types.NamespacedName][]facts.Workload{},
	}
	for _, w := range workloads {
		x.byName[w.Object] = w
		for _, claim := range w.Claims {
			key := types.NamespacedName{Namespace: w.Namespace, Name: claim}
			x.byClaim[key] = append(x.byClaim[key], w)
		}
		for _, template := range w.ClaimTemplates {
			key := types.NamespacedName{Namespace: w.Namespace, Name: template + "-" + w.Name}
			x.byTemplate[key] = append(x.byTemplate[key], w)
		}
	}
	return x
}

// Find returns a workload by its name.
func (x Index) Find(name diagnosis.Object) (facts.Workload, bool) {
	w, known := x.byName[name]
	return w, known
}

// Owner returns the workload that a pod belongs to.
func (x Index) Owner(pod *corev1.Pod) (facts.Workload, bool) {
	if w, known := x.byName[x.workloadOf(pod)]; known && w.Owns(pod) {
		return w, true
	}
	return facts.Workload{}, false
}

// Stem returns a claim's name without its last word. The claims of one claim template have the same stem.
func Stem(claim *corev1.PersistentVolumeClaim) string { return withoutLastWord(claim.Name) }

// Naming returns the workloads whose pod template names a claim.
func (x Index) Naming(claim *corev1.PersistentVolumeClaim) []facts.Workload {
	return x.byClaim[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
}

// Replica is the pod of a StatefulSet that has, or would have, a claim.
type Replica struct {
	Set      facts.Workload
	Template string
	Ordinal  int32
}

// IsWanted reports whether the StatefulSet has this replica at its present scale.
func (r Replica) IsWanted() bool {
	return r.Ordinal >= r.Set.FirstOrdinal && r.Ordinal-r.Set.FirstOrdinal < r.Set.Wanted
}

// Replicas returns the replicas to which a claim template gives a claim's name.
func (x Index) Replicas(claim *corev1.PersistentVolumeClaim) (replicas []Replica) {
	stem := Stem(claim)
	for _, set := range x.byTemplate[types.NamespacedName{Namespace: claim.Namespace, Name: stem}] {
		template := strings.TrimSuffix(stem, "-"+set.Name)
		if ordinal, isReplica := volume.ReplicaOrdinal(claim.Name, template, set.Name); isReplica {
			replicas = append(replicas, Replica{set, template, ordinal})
		}
	}
	return replicas
}

// Users returns the workloads that name a claim, and those of the pods that use it, sorted.
func (x Index) Users(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) []diagnosis.Object {
	users := []diagnosis.Object{}
	for _, w := range x.Naming(claim) {
		users = append(users, w.Object)
	}
	for _, replica := range x.Replicas(claim) {
		users = append(users, replica.Set.Object)
	}
	for _, pod := range pods {
		users = append(users, x.workloadOf(pod))
	}
	slices.SortFunc(users, func(a, b diagnosis.Object) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(users)
}

// workloadOf returns a pod's controller, or the pod if it has none. For a ReplicaSet it returns the Deployment, if
// that is known.
func (x Index) workloadOf(pod *corev1.Pod) diagnosis.Object {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return diagnosis.Object{Kind: diagnosis.Pod, Namespace: pod.Namespace, Name: pod.Name}
	}
	deployment := diagnosis.Object{Kind: diagnosis.Deployment, Namespace: pod.Namespace, Name: withoutLastWord(owner.Name)}
	if w, known := x.byName[deployment]; known && w.Owns(pod) {
		return deployment
	}
	return diagnosis.Object{Kind: diagnosis.Kind(strings.ToLower(owner.Kind)), Namespace: pod.Namespace, Name: owner.Name}
}

func withoutLastWord(name string) string { return name[:max(strings.LastIndexByte(name, '-'), 0)] }
