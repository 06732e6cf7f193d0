package undelete_test

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

// deploy runs a Deployment on the claim data.
func (s tenant) deploy(node string) *appsv1.Deployment {
	labels := map[string]string{"app": "db"}
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "db"}, Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.PodOn(node, "", "data").Spec,
			},
		},
	}
	s.Create(deployment)
	s.waitRuns()
	return deployment
}

func (s tenant) waitRuns() {
	s.T().Helper()
	s.Until("a pod to run", func() bool {
		var pods corev1.PodList
		s.Must(s.Client.List(s.T().Context(), &pods, client.InNamespace(s.Namespace)))
		return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
		})
	})
}

func toAnotherNamespace(s tenant) {
	pv, other := s.protect(s.Claim("data", "1Gi", s.class.Name)), tenant{s.For(s.T()), s.class, s.kubeconfig}
	s.deploy("")
	move := "move pvc/data --to " + other.Namespace + "/data"
	s.run(1, move+" --dry-run", "Plan", "is evicted", "--evict", "Nothing was changed")
	s.run(0, move+" --evict --dry-run", "Plan", "is evicted", "Nothing was changed")
	s.run(1, move, "--evict", "Nothing was changed")
	s.run(0, move+" --evict", "Done")
	other.has("data", pv)
	s.run(0, move+" --evict", "there already")
	if len(s.holding()) > 0 {
		s.T().Errorf("the old claim is kept as a deleted one")
	}
	s.run(0, "move pvc/data --undo", "Done")
	s.has("data", pv)
	s.waitRuns()
}

func refusedMoves(s tenant) {
	claim := s.Claim("data", "1Gi", s.class.Name)
	pv := s.protect(claim)
	zone, elsewhere, node := bed.ZoneA, bed.ZoneB, bed.NodeA1
	if disk, _ := s.Cloud.Disk(pv.Spec.CSI.VolumeHandle); disk.Zone == bed.ZoneB {
		zone, elsewhere, node = elsewhere, zone, bed.NodeB1
	}
	xfs, foreign := s.Class("xfs"), s.Class("foreign")
	xfs.Parameters, foreign.Provisioner = map[string]string{"csi.storage.k8s.io/fstype": "xfs"}, "other.example.com"
	s.Create(xfs, foreign, s.Claim("taken", "1Gi", s.class.Name))
	s.run(0, "move pvc/data --to-zone "+strings.ToUpper(zone), "there already")
	for line, want := range map[string]string{
		"": "say where it goes", "--to-zone nowhere": "The cluster's zones are",
		"--to-zone " + elsewhere: "has no VolumeSnapshots",
		"--to-class none":        "no StorageClass", "--to-class " + xfs.Name: "does not mount",
		"--to-class " + foreign.Name: "a class of that driver",
		"--to absent/data":           "no namespace", "--to taken": "--replace",
	} {
		s.run(1, "move pvc/data "+line, want)
	}

	trapped := s.Pod("trapped", "data")
	trapped.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/test"}}
	s.Create(trapped)
	// The webhook refuses it outright.
	s.Update(trapped, func() { trapped.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: elsewhere} })
	explained := s.Expect(2, []string{"explain", "pod/trapped", "-n", s.Namespace}, "to allow a node in "+zone)
	if explained.Says("moorage move") {
		s.T().Errorf("explain offers a move that is refused without VolumeSnapshots:\n%s", explained.Stdout)
	}

	deployment := s.deploy(node)
	s.run(1, "move pvc/data --to other --evict", "has a nodeName")
	s.Update(deployment, func() {
		deployment.Spec.Template.Spec.NodeName = ""
		deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	})
	s.WaitFor(deployment, "to roll", func() bool {
		return deployment.Status.ObservedGeneration == deployment.Generation && deployment.Status.UpdatedReplicas == 1 &&
			deployment.Status.ReadyReplicas == 1
	})
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "db"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: deployment.Spec.Selector},
	}
	s.Create(budget)
	s.UpdateStatus(budget, func() { budget.Status.ObservedGeneration = budget.Generation })
	s.run(1, "move pvc/data --to other --evict", "cannot be evicted", "Nothing was changed")
	if s.has("data", pv).UID != claim.UID {
		s.T().Errorf("the claim was replaced")
	}
}

func namespaceGoesDuringMove(s tenant) {
	pv := s.deleted("data")
	successor := s.Claim("data", "1Gi", s.class.Name)
	s.protect(successor)
	proxy, err := apiproxy.Start(s.Cluster.Config)
	s.Must(err)
	defer proxy.Stop()
	proxy.Fail(apiproxy.Match{
		Verb: apiproxy.Patch, Resource: "persistentvolumeclaims", Namespace: s.Namespace,
		When: func(r apiproxy.Request) bool {
			return !strings.Contains(string(r.Body), "moorage.dev/moving")
		},
	}, 500)
	s.Expect(1, []string{"undelete", "pvc/data", "--replace", "-n", s.Namespace, s.Kubeconfig(proxy.Route(s.Operator()))},
		"reserving", "To carry on")
	s.diagnose(2, "status --stuck-after=0s", "has not finished", "moorage undelete pvc/data")

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.WaitGone(namespace)
	s.WaitVolume(pv, corev1.VolumeReleased)
	s.Must(s.Cluster.CreateNamespace(s.T().Context(), s.Namespace))
	namesake := s.Claim("data", "1Gi", s.class.Name)
	s.Create(namesake)
	if s.WaitBound(namesake).Name == pv.Name {
		s.T().Fatalf("a claim of the new namespace got the old one's data")
	}
	s.Expect(0, []string{"undelete", "pvc/data", "--replace", "-n", s.Namespace})
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	s.has("data", pv)
}
