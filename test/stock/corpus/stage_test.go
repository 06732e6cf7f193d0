//go:build real

package corpus_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/stock"
)

// served has an attacher and nothing else, and unserved not even that.
const served, unserved = "disks.example.com", "idle.example.com"

const pool = "test/pool"

// stage is a namespace with a node of its own, in which "developer" has the role view.
type stage struct {
	*bed.Bed
	t       *testing.T
	moorage bool
	node    string
}

func newStage(t *testing.T, b *bed.Bed, moorage bool) stage {
	s := stage{Bed: b, t: t, moorage: moorage}
	s.node = s.addNode("node")
	b.Create(&rbacv1.RoleBinding{
		ObjectMeta: s.meta("view"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "developer"}},
	})
	return s
}

func (s stage) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.Namespace, Name: name}
}

func (s stage) addNode(name string) string {
	return s.AddNode(fakenode.Spec{Name: s.Name(name), Zone: bed.ZoneA, Labels: map[string]string{pool: s.Namespace}}).Name
}

func (s stage) ec2() *ec2.Cloud { return s.Cloud.(*ec2.Cloud) }

func (s stage) fault(op fakecloud.Op, disk string, effect fakecloud.Effect) {
	s.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: op, Disk: disk}, Effect: effect})
}

// class is one of EBS that waits for a node. The webhook lets it be, whatever is wrong with it.
func (s stage) class(changes ...func(*storagev1.StorageClass)) string {
	class := s.DelayedClass("class")
	class.AllowVolumeExpansion = new(true)
	for _, change := range changes {
		change(class)
	}
	s.Create(unchecked(class))
	return class.Name
}

func unchecked[T client.Object](obj T) T {
	obj.SetLabels(map[string]string{"moorage.dev/admission": "skip"})
	return obj
}

func of(provisioner string) func(*storagev1.StorageClass) {
	return func(class *storagev1.StorageClass) { class.Provisioner = provisioner }
}

func with(key, value string) func(*storagev1.StorageClass) {
	return func(class *storagev1.StorageClass) { class.Parameters = map[string]string{key: value} }
}

func retaining(class *storagev1.StorageClass) {
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
}

type claimChange = func(*corev1.PersistentVolumeClaim)

func (s stage) claim(name, class string, changes ...claimChange) *corev1.PersistentVolumeClaim {
	claim := s.Claim(name, "10Gi", class)
	for _, change := range changes {
		change(claim)
	}
	s.Create(claim)
	return claim
}

func selected(node string) claimChange {
	return func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnSelectedNode, node)
	}
}

func sized(size string) claimChange {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
	}
}

func naming(pv string) claimChange {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Spec.VolumeName = pv }
}

func from(source *corev1.TypedLocalObjectReference) claimChange {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Spec.DataSource = source }
}

func raw(claim *corev1.PersistentVolumeClaim) {
	claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
}

func (s stage) change(claim *corev1.PersistentVolumeClaim, change claimChange) {
	s.Update(claim, func() { change(claim) })
}

// disk is the claim "data", on a disk that was provisioned for it.
func (s stage) disk(
	changes ...func(*storagev1.StorageClass),
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := s.claim("data", s.class(changes...), selected(s.node))
	return claim, s.WaitBound(claim)
}

// bind gives a volume a claim of that name.
func (s stage) bind(
	name string, pv *corev1.PersistentVolume, changes ...claimChange,
) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	s.Create(pv)
	claim := s.claim(name, pv.Spec.StorageClassName, append(changes, naming(pv.Name),
		func(claim *corev1.PersistentVolumeClaim) { claim.Spec.AccessModes = pv.Spec.AccessModes })...)
	return claim, s.WaitBound(claim)
}

func (s stage) share() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	return s.bind("data", s.NFSVolume("v", "10Gi", s.Namespace))
}

func (s stage) foreign(driver, class string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	return s.bind("data", s.CSIVolume("v", "10Gi", class, driver))
}

// released is a retained volume whose claim is gone.
func (s stage) released(name string, pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	claim, _ := s.bind(name, pv)
	s.Delete(claim)
	s.WaitVolume(pv, corev1.VolumeReleased)
	return pv
}

// pod is for the scheduler, and stays on the stage's nodes.
func (s stage) pod(name string, claims ...string) *corev1.Pod {
	pod := s.Pod(name, claims...)
	pod.Spec.NodeSelector = map[string]string{pool: s.Namespace}
	return pod
}

func (s stage) running(name string) *corev1.Pod {
	pod := s.PodOn(s.node, name, "data")
	s.Create(pod)
	s.WaitRunning(pod)
	return pod
}

// held is a pod on a share whose containers do not start. The test plays the kubelet's part from there on.
func (s stage) held() *corev1.Pod {
	s.share()
	pod := s.PodOn(s.node, "app", "data")
	s.Nodes.HoldStart(fakenode.Named(pod))
	s.Create(pod)
	return pod
}

func (s stage) event(on client.Object, kind, eventType, reason, message string) {
	s.Create(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, GenerateName: "event-"}, Type: eventType, Reason: reason,
		Message: message, LastTimestamp: metav1.Now(),
		InvolvedObject: corev1.ObjectReference{Kind: kind, Namespace: s.Namespace, Name: on.GetName(), UID: on.GetUID()},
	})
}

func (s stage) containerWaits(pod *corev1.Pod, reason, message string) {
	s.UpdateStatus(pod, func() {
		waits := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: pod.Spec.Containers[0].Name, Image: "app", State: waits},
		}
	})
}

func (s stage) quota(name corev1.ResourceName) {
	quota := &corev1.ResourceQuota{
		ObjectMeta: s.meta("limit"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{name: resource.MustParse("0")}},
	}
	s.Create(quota)
	s.WaitFor(quota, "to be counted", func() bool { return len(quota.Status.Used) > 0 })
}

func (s stage) ephemeral(class string) *corev1.Pod {
	pod := s.pod("app", "scratch")
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: s.Claim("", "1Gi", class).Spec},
	}}
	return pod
}

var app = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}

func (s stage) template(claims ...string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: app.MatchLabels}, Spec: s.pod("", claims...).Spec}
}

func (s stage) statefulSet(claims ...string) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		ObjectMeta: s.meta("db"), Spec: appsv1.StatefulSetSpec{Selector: app, Template: s.template(claims...)},
	}
}

// withTemplate is a StatefulSet that makes its own claims.
func (s stage) withTemplate(class string) *appsv1.StatefulSet {
	set := s.statefulSet("data")
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{
		*s.Claim(set.Spec.Template.Spec.Volumes[0].Name, "1Gi", class),
	}
	set.Spec.Template.Spec.Volumes = nil
	return set
}

func (s stage) deployment() *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: s.meta("web"), Spec: appsv1.DeploymentSpec{Selector: app, Template: s.template("data")},
	}
}

func (s stage) job() *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: s.meta("batch"), Spec: batchv1.JobSpec{Template: s.template("data")}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job.Spec.Template.Spec.Containers[0].Command = []string{"sleep", "0"}
	return job
}

func (s stage) twoZones() {
	s.bind("data", s.DiskVolume("a", "10Gi", s.Namespace, bed.ZoneA))
	s.bind("logs", s.DiskVolume("b", "10Gi", s.Namespace, bed.ZoneB))
}

func (s stage) snapshot(name string, claim *corev1.PersistentVolumeClaim, class string) *unstructured.Unstructured {
	snapshot := stock.Snapshot(name, claim)
	s.Must(unstructured.SetNestedField(snapshot.Object, class, "spec", "volumeSnapshotClassName"))
	s.Create(snapshot)
	return snapshot
}

// ready is the snapshot "nightly" of a new disk.
func (s stage) ready() (*corev1.PersistentVolumeClaim, *unstructured.Unstructured) {
	claim, _ := s.disk()
	snapshot := s.snapshot("nightly", claim, "default")
	stock.WaitReady(s.Bed, snapshot)
	return claim, snapshot
}

func (s stage) addFinalizer(obj client.Object, name string) {
	s.Update(obj, func() { obj.SetFinalizers(append(obj.GetFinalizers(), name)) })
}
