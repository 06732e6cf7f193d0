package install_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/chart"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/guide"
	"moorage.dev/moorage/test/framework/promise"
)

func TestUninstallWithWorkHalfDone(t *testing.T) {
	t.Parallel()
	o := guide.Start(t, bed.Options{Beside: true, Cloud: ec2.New()})
	o.Helm("--set cloud=aws --set clusterID=test --set duties={bind,recycle,provision,attach}")
	o.Promises.Allow(promise.P7, "") // The doctor's own disk has no PV.
	o.Await(0, "doctor --probe", "a disk was created and deleted")

	// A scrub that is about to start, a disk that is being made, a failover's taint and an operator's, and a routed pod.
	held := o.Nodes.HoldStart(fakenode.IsScrub)
	pv, claim := o.NFSVolume("share", "1Gi", "shares"), o.Claim("data", "1Gi", "shares")
	pv.Annotations = map[string]string{volume.AnnReclaim: "recycle"}
	o.Create(pv, claim)
	o.WaitBound(claim)
	o.Delete(claim)
	o.Until("the scrub pod to reach its node", held.Reached)
	o.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Create}, Effect: fakecloud.Stall})
	class, routed := o.Class("ebs"), o.Pod("routed", "new")
	routed.Spec.SchedulerName = "moorage-scheduler"
	o.Create(class, o.Claim("new", "1Gi", class.Name), routed)
	o.Await(2, "uninstall --dry-run", "is still running", "only record of a disk")
	o.Stop()
	node := o.Node(bed.NodeB1)
	o.Update(node, func() {
		node.Spec.Taints = []corev1.Taint{
			{Key: corev1.TaintNodeOutOfService, Value: "moorage", Effect: corev1.TaintEffectNoExecute},
			{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoSchedule},
		}
	})

	const all = "kubectl get pv,pvc,configmaps,secrets,mutatingwebhookconfigurations -A -o yaml"
	before := o.Sh(all)
	o.Once(2, "uninstall --dry-run", "would be called off", "taint of nodes (b1) would be removed",
		o.Namespace+"/routed (waiting)")
	if o.Sh(all) != before {
		t.Error("the dry run changed something")
	}
	held.Release()
	o.Await(2, "uninstall", "only record of a disk")
	o.WaitVolume(pv, corev1.VolumeReleased)
	o.Get(node)
	if pv.Spec.ClaimRef.UID != claim.UID || len(node.Spec.Taints) != 1 || node.Spec.Taints[0].Value != "nodeshutdown" {
		t.Errorf("the volume is for %v, and the node has the taints %v", pv.Spec.ClaimRef, node.Spec.Taints)
	}
	if left := o.Sh("kubectl get pods,pvc,configmaps -n moorage-system -o name"); strings.Contains(left, "scrub") ||
		!strings.Contains(left, "provision-") {
		t.Errorf("Moorage's namespace has:\n%s", left)
	}

	t.Log("the API server takes all that the chart can make")
	o.Sh("kubectl apply --dry-run=server -f manifests/moorage.yaml")
	o.Sh("kubectl label namespace moorage-system pod-security.kubernetes.io/enforce=restricted")
	objects, err := chart.Objects(t.Context(), strings.Replace(chart.Everything, "v1.34.3", "v1.20.0", 1))
	o.Must(err)
	for _, obj := range objects {
		if group := obj.GroupVersionKind().Group; group != "cert-manager.io" && group != "monitoring.coreos.com" {
			o.Must(o.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("test"),
				client.ForceOwnership))
		}
	}
	o.Sh("kubectl -n moorage-system rollout status deployment/moorage-scheduler")
	o.Once(2, "doctor", "version 1.20.0 does not go with", "no replica holds its Lease")
}
