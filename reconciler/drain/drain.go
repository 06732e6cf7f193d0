// Package drain predicts what "kubectl drain" would do to the pods of some nodes. Check is a pure function: nothing
// here reads the API server or a clock.
package drain

import (
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
)

// Cluster is all that Check reads. Its objects are whole, and are those of all namespaces.
type Cluster struct {
	// Storage has the claims, PVs, StorageClasses, attachments, CSINodes and CSIDrivers.
	Storage         *cache.Cluster
	Nodes           []*corev1.Node
	Pods            []*corev1.Pod
	Namespaces      []*corev1.Namespace
	Budgets         []*policyv1.PodDisruptionBudget
	StatefulSets    []*appsv1.StatefulSet
	ReplicaSets     []*appsv1.ReplicaSet
	Jobs            []*batchv1.Job
	SnapshotClasses []snapshotv1.VolumeSnapshotClass
	// HasClusterAutoscaler is set if Cluster Autoscaler has published its status.
	HasClusterAutoscaler bool
	Options              placement.Options
}

// Request says what is to be drained.
type Request struct {
	// Nodes are drained by one command, which cordons them all before it evicts a pod. Each must exist.
	Nodes []string
	// Zone is set if the purpose is to empty a zone. A new node in that zone is then no help.
	Zone cloud.Zone
}

// check is one run of Check.
type check struct {
	*Cluster
	zone    cloud.Zone
	drained sets.Set[string]
	nodes   map[string]*corev1.Node
	pods    map[types.NamespacedName]*corev1.Pod
	owners  owners
	// subjects are the pods on the drained nodes, by namespace and name.
	subjects []*subject
}

// subject is a pod on a drained node.
type subject struct {
	*corev1.Pod
	fate fate
	// successor is the pod that replaces this pod, or nil. prospect is what becomes of the successor.
	successor *corev1.Pod
	prospect  placement.Prospect
	problems  []Problem
}

// Check says what the drain would do to each pod.
func Check(cluster *Cluster, request Request) Report {
	c := &check{
		Cluster: cluster, zone: request.Zone, drained: sets.New(request.Nodes...), owners: indexOwners(cluster),
		nodes: map[string]*corev1.Node{}, pods: map[types.NamespacedName]*corev1.Pod{},
	}
	for _, node := range c.Nodes {
		c.nodes[node.Name] = node
	}
	for _, pod := range c.Pods {
		c.pods[nameOf(pod)] = pod
		if c.drained.Has(pod.Spec.NodeName) {
			c.subjects = append(c.subjects, &subject{Pod: pod})
		}
	}
	slices.SortFunc(c.subjects, func(a, b *subject) int { return cache.CompareNames(a.Pod, b.Pod) })

	for _, s := range c.subjects {
		c.findSuccessor(s)
	}
	for s, prospect := range c.rehearse(change{}) {
		s.prospect = prospect
	}
	// Each step reads the problems that the earlier steps found.
	c.checkPlacement()
	c.checkJobs()
	c.checkData()
	c.checkPreemption()
	c.checkOrder()
	c.checkEvictions()
	return c.report()
}

func (s *subject) add(verdict Verdict, cause string, fix fix) {
	s.problems = append(s.problems, Problem{Verdict: verdict, Cause: cause, Fix: fix.text, Command: fix.command})
}

// fix is an instruction, and the command that carries it out if there is one.
type fix struct{ text, command string }

func (s *subject) verdict() Verdict {
	verdict := Safe
	for _, problem := range s.problems {
		verdict = worse(verdict, problem.Verdict)
	}
	return verdict
}

func nameOf(obj cache.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}
