// Package install_test installs Moorage from its chart, and follows the guides.
package install_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/guide"
)

const otherDriver = "disks.example.com"

// stockController is the EBS driver's Deployment, as far as the patches and the doctor look at it.
func stockController() *appsv1.Deployment {
	labels := map[string]string{"app": "ebs-csi-controller"}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "ebs-csi-controller"}}
	d.Spec = appsv1.DeploymentSpec{Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels}}
	d.Spec.Template.Labels = labels
	d.Spec.Template.Spec.Containers = []corev1.Container{
		{
			Name: "ebs-plugin", Image: "aws-ebs-csi-driver", Args: []string{
				"--k8s-tag-cluster-id=$(ID)", "--extra-tags", "team=db",
			}, Env: []corev1.EnvVar{{Name: "ID", Value: "prod"}},
		},
		{Name: "csi-provisioner", Image: "csi-provisioner", Args: []string{"--leader-election=true"}},
		{Name: "csi-attacher", Image: "csi-attacher"},
		{Name: "csi-resizer", Image: "csi-resizer"},
	}
	return d
}

func TestStockToReplaceAndBack(t *testing.T) {
	t.Parallel()
	o := guide.Start(t, bed.Options{Beside: true, Cloud: ec2.New(), Drivers: []string{otherDriver}})
	o.Nodes.StartAttacher(otherDriver)
	w := watchWorkload(o)
	driver, good, bad := stockController(), o.DelayedClass("good"), o.DelayedClass("bad")
	bad.Parameters = map[string]string{"speed": "high"}
	o.Create(driver, good, bad)
	controllers := func(c cluster.Controllers) { o.Must(o.Cluster.StartControllers(t.Context(), c)) }

	t.Log("stock")
	w.addStatic("stock")
	o.Once(0, "doctor --probe", "binder-controller is on: it answered a probe")
	o.Once(2, "doctor --probe --mode=replace", "replace mode needs it off",
		"--controllers=*,-persistentvolume-binder-controller")
	o.Once(1, "doctor --duties=attach", "needs --cloud")

	t.Log("beside")
	o.Sh("kubectl label namespace moorage-system pod-security.kubernetes.io/enforce=restricted " +
		"pod-security.kubernetes.io/warn=restricted")
	o.Helm("--set image.repository=registry.example.com/moorage --set image.tag=v1")
	o.Sh("kubectl -n moorage-system rollout status deployment/moorage")
	w.addStatic("beside")
	o.Await(0, "doctor --probe", "the API server calls it", "leads")

	t.Log("the cloud's duties")
	const plan = "doctor --cloud=aws --duties=bind,recycle,provision,attach,failover "
	o.Once(2, plan+"--cluster-id=test", "Set --cluster-id=prod", "Set --extra-tags=team=db", "speed",
		"csi-attacher runs without --leader-election", "remove-csi-provisioner.yaml")
	o.Delete(bad)
	o.Sh(
		"kubectl -n kube-system patch deployment ebs-csi-controller --patch-file manifests/patches/remove-csi-attacher.yaml")
	o.Once(2, "doctor --cloud=aws --cluster-id=prod", "nobody has the duty attach")
	o.Sh("kubectl -n kube-system patch deployment ebs-csi-controller --patch-file " +
		"manifests/patches/remove-csi-provisioner.yaml")
	o.Get(driver)
	if len(driver.Spec.Template.Spec.Containers) != 2 {
		t.Errorf("the patches left %v", driver.Spec.Template.Spec.Containers)
	}
	lift := o.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.ReadMachines}, Effect: fakecloud.Deny})
	o.Once(2, plan+"--cluster-id=prod --extra-tags=team=db", "UnauthorizedOperation", "manifests/iam")
	lift()
	o.Helm("--set cloud=aws --set clusterID=prod --set aws.region=us-east-1 --set extraTags.team=db --set " +
		"duties={bind,recycle,provision,attach,failover}")
	w.add(o.Claim("ebs-beside", "1Gi", good.Name))
	o.Await(0, "status -A", "Duty provision:  Moorage", "Duty attach:     Moorage", "Nothing is stuck")

	t.Log("replace")
	controllers(cluster.Controllers{})
	o.Helm("--set mode=replace")
	w.addStatic("replace")
	w.add(o.Claim("ebs-replace", "1Gi", good.Name))
	o.Await(0, "doctor", "--mode=replace", "Moorage holds Lease", "tags agree")

	t.Log("back to stock")
	o.Helm("--set mode=beside")
	controllers(cluster.Stock())
	w.addStatic("beside-again")
	o.Once(1, "uninstall", "still running")
	o.Sh("helm uninstall moorage -n moorage-system")
	o.Process.Kill() // Its rights have gone, so it cannot give its Lease up.
	o.Await(0, "uninstall", "MutatingWebhookConfiguration: moorage was removed")
	w.addStatic("stock-again")
	w.check()
	o.Once(0, "uninstall", "nothing of Moorage's is left")
	left := o.Sh("kubectl get nodes,pv,volumeattachments," +
		"mutatingwebhookconfigurations,validatingwebhookconfigurations -o yaml")
	if strings.Contains(left, " moorage.dev/") {
		t.Errorf("Moorage has left:\n%s", left)
	}
}

// workload is pods that must never notice.
type workload struct {
	*guide.Operator
	volumes map[*corev1.PersistentVolumeClaim]string
	pods    []*corev1.Pod
	// The watches keep every change until check reads them.
	attachments, nodes watch.Interface
}

func watchWorkload(o *guide.Operator) *workload {
	w := &workload{Operator: o, volumes: map[*corev1.PersistentVolumeClaim]string{}}
	var err error
	w.attachments, err = o.Client.Watch(o.T().Context(), &storagev1.VolumeAttachmentList{})
	o.Must(err)
	w.nodes, err = o.Client.Watch(o.T().Context(), &corev1.NodeList{})
	o.Must(err)
	o.Cloud.Observe(func(call fakecloud.Call) {
		if call.Op == fakecloud.Detach || call.Op == fakecloud.Delete {
			o.T().Errorf("the cloud was asked to %s %s", call.Op, call.Disk)
		}
	})
	return w
}

func (w *workload) addStatic(name string) {
	pv := w.CSIVolume(name, "1Gi", name, otherDriver)
	w.Create(pv)
	w.WaitVolume(pv, corev1.VolumeAvailable)
	w.add(w.Claim(name, "1Gi", name))
}

func (w *workload) add(claim *corev1.PersistentVolumeClaim) {
	pod := w.Pod(claim.Name, claim.Name)
	w.Create(claim, pod)
	w.WaitRunning(pod)
	w.volumes[claim], w.pods = w.WaitBound(claim).Name, append(w.pods, pod)
}

func (w *workload) check() {
	for claim, name := range w.volumes {
		w.Get(claim)
		if claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName != name {
			w.T().Errorf("claim %q is %s, with volume %q", claim.Name, claim.Status.Phase, claim.Spec.VolumeName)
		}
	}
	// The last pod's disk was the last to come, so each watch has been read in full once it shows that.
	last := w.pods[len(w.pods)-1]
	newest := volume.Disk{Driver: otherDriver, Handle: w.Name(last.Name)}
	for change := range w.attachments.ResultChan() {
		va := change.Object.(*storagev1.VolumeAttachment)
		if change.Type == watch.Deleted || va.DeletionTimestamp != nil {
			w.T().Errorf("the attachment of %s was deleted", *va.Spec.Source.PersistentVolumeName)
		}
		if va.Name == newest.AttachmentName(last.Spec.NodeName) {
			break
		}
	}
	reported := map[string][]corev1.AttachedVolume{}
	for change := range w.nodes.ResultChan() {
		node := change.Object.(*corev1.Node)
		for _, before := range reported[node.Name] {
			if !slices.Contains(node.Status.VolumesAttached, before) {
				w.T().Errorf("node %q stopped reporting %s", node.Name, before.Name)
			}
		}
		reported[node.Name] = node.Status.VolumesAttached
		if newest.ReportedOn(node) {
			break
		}
	}
}
