package workload_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

// TestNamespaceDeleted deletes the namespace when a move still holds a claim, and gives its PV the policy Delete again.
// It runs without the duty undelete, whose finalizer would keep the data too.
func TestNamespaceDeleted(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		Cloud: ec2.New(), Proxy: true, Nodes: []fakenode.Spec{{Name: "a1", Zone: bed.ZoneA}}, Flags: []string{baseDuties},
		Controllers: &cluster.Controllers{Unthrottled: true},
	})
	operator := shared.Operator()
	template := tenant{operator: operator, kubeconfig: shared.Kubeconfig(operator)}
	bed.AtOnce(t, shared, func(_ *testing.T, b *bed.Bed) tenant { return template.on(b) }, map[string]func(tenant){
		"after the policy is restored": namespaceDeletedAfterRestore,
		"while the policy is restored": namespaceDeletedDuringRestore,
	})
}

func restoresPolicy(r apiproxy.Request) bool {
	return changesCluster(r) && r.Resource == "persistentvolumes" && strings.Contains(string(r.Body), `"Delete"`)
}

// unholdsClaim matches the write that follows the restoring of the policy.
func unholdsClaim(r apiproxy.Request) bool {
	return r.Verb == apiproxy.Patch && r.Name == "renamed" && strings.Contains(string(r.Body), "finalizers")
}

func (s tenant) rename() string { return "move pvc/data --to " + s.Namespace + "/renamed" }

func (s tenant) deleteNamespace() {
	s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
}

func (s tenant) expectOutlivesNamespace(pv *corev1.PersistentVolume) {
	s.T().Helper()
	s.WaitGone(s.Claim("renamed", "1Gi", ""))
	s.waitPlace(pv.Spec.CSI.VolumeHandle, kept)
}

func namespaceDeletedAfterRestore(s tenant) {
	pv := s.provide(s.immediate, "data")["data"].pv
	result, _ := s.runUntil(s.rename(), unholdsClaim)
	if s.Get(pv); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		s.T().Fatalf("the command was cut before it had restored the policy: %+v", result)
	}
	s.deleteNamespace()
	s.expectOutlivesNamespace(pv)
}

// namespaceDeletedDuringRestore lets the command's write arrive after the leader has decided to let the claim go.
func namespaceDeletedDuringRestore(s tenant) {
	pv := s.provide(s.immediate, "data")["data"].pv
	proxy, kubeconfig := s.proxy()
	// The first attempt can rest on a read from before the bind. The second rests on the PV as it stays.
	first := proxy.Fail(apiproxy.Match{When: restoresPolicy, Times: 1}, http.StatusConflict)
	restore := proxy.Hold(apiproxy.Match{
		When: func(r apiproxy.Request) bool { return first.Reached() && restoresPolicy(r) },
	})
	var command sync.WaitGroup
	defer command.Wait()
	defer restore.Lift()
	command.Go(func() { s.Command(s.arguments(s.rename(), kubeconfig)...) })
	s.Until("the command to restore the policy", restore.Reached)
	proxy.Fail(apiproxy.Match{When: func(r apiproxy.Request) bool { return !restoresPolicy(r) }},
		http.StatusInternalServerError)

	release := s.Proxy.Hold(apiproxy.Match{
		Verb: apiproxy.Patch, Resource: "persistentvolumeclaims", Namespace: s.Namespace, Name: "renamed",
		When: func(r apiproxy.Request) bool { return strings.Contains(string(r.Body), `"finalizers":null`) },
	})
	defer release.Lift()
	// The claim's other finalizer goes first, so that the leader's write meets no conflict.
	claim := s.Claim("renamed", "1Gi", "")
	s.Delete(claim)
	s.WaitFor(claim, "to be held by the move alone", func() bool { return len(claim.Finalizers) == 1 })
	s.deleteNamespace()
	s.Until("the leader to let the claim go", release.Reached)
	restore.Lift()
	s.Until("the command's write to arrive",
		func() bool { return len(proxy.Writes(apiproxy.Match{When: restoresPolicy})) > 1 })
	if s.Get(pv); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		s.T().Errorf("the claim is about to go, and its volume has the policy %s", pv.Spec.PersistentVolumeReclaimPolicy)
	}
	release.Lift()
	s.expectOutlivesNamespace(pv)
}
