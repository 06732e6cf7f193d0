package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

const own, zoneA, zoneB = "moorage-system", "us-east-1a", "us-east-1b"

var (
	now  = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	disk = volume.Disk{Driver: cloud.EBS, Handle: "vol-0a1b2c3d"}
)

func ago(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(-d))) }

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: types.UID("uid-" + name), CreationTimestamp: *ago(time.Hour),
		Annotations: map[string]string{},
	}
}

// scene starts as a healthy database on node n1, under Moorage in replace mode. Node n2 is in its zone, and n3 is not.
type scene struct {
	pod      *corev1.Pod
	claim    *corev1.PersistentVolumeClaim
	pv       *corev1.PersistentVolume
	va       *storagev1.VolumeAttachment
	class    *storagev1.StorageClass
	nodes    []*corev1.Node
	csiNodes []*storagev1.CSINode

	objects []cache.Object
	events  []corev1.Event
	// settings is nil where Moorage is not installed.
	settings *config.Run
	leases   map[types.NamespacedName]*coordinationv1.Lease

	workloads       []runtime.Object
	snapshots       []*snapshotv1.VolumeSnapshot
	snapshotClasses []snapshotv1.VolumeSnapshotClass
	namespace       *corev1.Namespace
	// unknown has the facts that the user may not read.
	unknown []facts.Need
	// samples has what the kubelets have answered.
	samples map[types.UID]usage.Figures
	// hasDetails lets the diagnosis read whole pods and nodes, as the command does.
	hasDetails bool
	// detailsOnly has objects that only Details can read.
	detailsOnly []client.Object
}

func newScene() *scene {
	s := &scene{settings: config.Defaults(own), leases: map[types.NamespacedName]*coordinationv1.Lease{}}
	s.settings.Mode, s.settings.Cloud = config.Replace, config.AWS
	s.hold(own, config.LeaderLease, "moorage-0")
	s.namespace = &corev1.Namespace{ObjectMeta: meta("", "shop")}
	s.namespace.Status.Phase = corev1.NamespaceActive
	s.snapshotClasses = []snapshotv1.VolumeSnapshotClass{{ObjectMeta: meta("", "ebs"), Driver: string(cloud.EBS)}}
	for i, name := range []string{"n1", "n2", "n3"} {
		node := &corev1.Node{ObjectMeta: meta("", name)}
		node.Labels = map[string]string{
			corev1.LabelTopologyZone: []string{zoneA, zoneA, zoneB}[i], corev1.LabelHostname: name,
		}
		node.Annotations[volume.AnnManagedAttach] = "true"
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		node.Status.Allocatable = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourcePods: resource.MustParse("110"),
		}
		csiNode := &storagev1.CSINode{ObjectMeta: meta("", name)}
		csiNode.Spec.Drivers = []storagev1.CSINodeDriver{
			{Name: string(cloud.EBS), NodeID: "i-" + name, Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(2))}},
		}
		s.nodes, s.csiNodes = append(s.nodes, node), append(s.csiNodes, csiNode)
		s.add(node, csiNode)
	}
	s.class = &storagev1.StorageClass{ObjectMeta: meta("", "gp3"), Provisioner: string(cloud.EBS)}
	s.claim, s.pv = s.pair("data", disk.Handle, zoneA)
	s.pod = s.newPod("db-0", "n1", "data")
	s.pod.Status.Phase = corev1.PodRunning
	s.va = &storagev1.VolumeAttachment{ObjectMeta: meta("", disk.AttachmentName("n1"))}
	s.va.Annotations[volume.AnnInstance], s.va.Status.Attached = "i-n1", true
	s.va.Spec = storagev1.VolumeAttachmentSpec{
		Attacher: string(cloud.EBS), NodeName: "n1",
		Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &s.pv.Name},
	}
	s.nodes[0].Status.VolumesInUse = []corev1.UniqueVolumeName{disk.UniqueName()}
	s.nodes[0].Status.VolumesAttached = []corev1.AttachedVolume{{Name: disk.UniqueName()}}
	s.add(s.class, s.va)
	return s
}

func (s *scene) add(objects ...cache.Object) { s.objects = append(s.objects, objects...) }

func (s *scene) remove(objects ...cache.Object) {
	s.objects = slices.DeleteFunc(s.objects, func(o cache.Object) bool { return slices.Contains(objects, o) })
}

func (s *scene) hold(namespace, name, holder string) {
	s.leases[types.NamespacedName{Namespace: namespace, Name: name}] = &coordinationv1.Lease{
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(now)),
		},
	}
}

// abandon leaves a Lease that nobody has renewed for a long time.
func (s *scene) abandon(namespace, name string) {
	s.hold(namespace, name, "ebs-csi-controller-7d9")
	s.leases[types.NamespacedName{Namespace: namespace, Name: name}].Spec.RenewTime.Time = ago(40 * time.Minute).Time
}

func (s *scene) hide(needs ...facts.Need) { s.unknown = append(s.unknown, needs...) }

func (s *scene) raise(on metav1.Object, kind, why, message string, age time.Duration) {
	s.events = append(s.events, corev1.Event{
		ObjectMeta: meta(cmp.Or(on.GetNamespace(), "default"), why), InvolvedObject: corev1.ObjectReference{UID: on.GetUID()},
		Type: kind, Reason: why, Message: message, FirstTimestamp: *ago(age), LastTimestamp: *ago(age),
	})
}

func (s *scene) warn(on metav1.Object, why, message string) {
	s.raise(on, corev1.EventTypeWarning, why, message, time.Minute)
}

func (s *scene) inform(on metav1.Object, why, message string, age time.Duration) {
	s.raise(on, corev1.EventTypeNormal, why, message, age)
}

func markDeleted(obj metav1.Object, finalizers ...string) {
	obj.SetDeletionTimestamp(ago(30 * time.Minute))
	obj.SetFinalizers(finalizers)
}

func ownBy(pod *corev1.Pod, kind, name string) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{
		{Kind: kind, Name: name, UID: types.UID("uid-" + name), Controller: new(true)},
	}
	return pod
}

func size(text string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(text)}
}

func (s *scene) newClaim(name string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: meta("shop", name)}
	claim.UID, claim.CreationTimestamp, claim.Status.Phase = claim.UID+"-new", *ago(10 * time.Minute), corev1.ClaimPending
	claim.Spec.StorageClassName = new("gp3")
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = size("5Gi")
	s.add(claim)
	return claim
}

func (s *scene) pair(name, handle, zone string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, pv := s.newClaim(name), &corev1.PersistentVolume{ObjectMeta: meta("", "pv-"+name)}
	claim.ObjectMeta = meta("shop", name)
	claim.Spec.VolumeName, claim.Status.Phase, claim.Status.AccessModes = pv.Name, corev1.ClaimBound,
		claim.Spec.AccessModes
	claim.Annotations["pv.kubernetes.io/bind-completed"] = "yes"
	pv.Labels, pv.Status.Phase = map[string]string{corev1.LabelTopologyZone: zone}, corev1.VolumeBound
	pv.Spec = corev1.PersistentVolumeSpec{
		StorageClassName: "gp3", Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes,
		ClaimRef:                      &corev1.ObjectReference{Namespace: "shop", Name: name, UID: claim.UID},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: handle},
		},
	}
	s.add(pv)
	return claim, pv
}

func (s *scene) newPod(name, node string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: meta("shop", name), Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	pod.CreationTimestamp = *ago(7 * time.Minute)
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	s.add(pod)
	return pod
}

// unused takes the pod and its attachment away.
func (s *scene) unused() {
	s.remove(s.pod, s.va)
	s.nodes[0].Status.VolumesInUse, s.nodes[0].Status.VolumesAttached = nil, nil
}

// released takes the claim away, from a class that provisions nothing.
func (s *scene) released(policy corev1.PersistentVolumeReclaimPolicy) {
	s.remove(s.claim)
	s.class.Provisioner = "kubernetes.io/no-provisioner"
	s.pv.Spec.PersistentVolumeReclaimPolicy = policy
	s.pv.Status.Phase = corev1.VolumeReleased
	s.pv.Status.LastPhaseTransitionTime = ago(20 * time.Minute)
}

// keep adds a deleted claim whose volume undelete keeps for a day.
func (s *scene) keep(name, volumeName string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	deleted, pv := s.pair(volumeName, "vol-"+volumeName, zoneA)
	s.remove(deleted)
	deleted.Name, pv.CreationTimestamp = name, *ago(30 * 24 * time.Hour)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	held := holding.New(own, deleted, pv, 24*time.Hour, 1)
	held.UID, held.CreationTimestamp, held.Status.Phase = "held-"+deleted.UID, *ago(2 * time.Hour), corev1.ClaimBound
	volume.PointAt(pv, held)
	s.add(held)
	return held, pv
}

func (s *scene) pause() {
	stored := pause.New(own, 0)
	stored.CreationTimestamp = *ago(15 * time.Minute)
	s.add(stored)
}

func (s *scene) knows(need facts.Need) bool { return !slices.Contains(s.unknown, need) }

// readable leaves out what the user may not read, as facts.Load does.
func (s *scene) readable() []cache.Object {
	return slices.DeleteFunc(slices.Clone(s.objects), func(obj cache.Object) bool {
		_, isClaim := obj.(*corev1.PersistentVolumeClaim)
		return obj.GetNamespace() == "" && !s.knows(facts.NeedStorage) ||
			isClaim && obj.GetNamespace() == own && !s.knows(facts.NeedDeletedClaims)
	})
}

func (s *scene) details(t testing.TB) *facts.Details {
	api := fake.NewClientBuilder().
		WithIndex(&corev1.Pod{}, "spec.nodeName",
			func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).
		WithIndex(&coordinationv1.Lease{}, "metadata.name",
			func(held client.Object) []string { return []string{held.GetName()} })
	for _, obj := range s.readable() {
		api.WithRuntimeObjects(obj.DeepCopyObject())
	}
	for key, held := range s.leases {
		api.WithObjects(&coordinationv1.Lease{ObjectMeta: meta(key.Namespace, key.Name), Spec: held.Spec})
	}
	return facts.NewDetails(t.Context(), api.WithObjects(s.detailsOnly...).Build())
}

func (s *scene) world(t testing.TB) *Explainer {
	c := cache.New(s.readable()...)
	if s.settings != nil {
		text, err := published.Encode(s.settings)
		if err != nil {
			t.Fatal(err)
		}
		c.Put(&corev1.ConfigMap{ObjectMeta: meta(own, published.ConfigMapName), Data: map[string]string{published.Key: text}})
	}
	extent := facts.Extent{Now: now, Own: own, Limited: !s.knows(facts.NeedStorage)}
	if !s.knows(facts.NeedDeletedClaims) {
		extent.Only = []string{"shop"}
	}
	f := facts.Of(c, extent)
	f.Samples = s.samples
	s.setLazyFacts(f)
	if s.hasDetails {
		f.Details = s.details(t)
	}
	for _, driver := range f.CloudDrivers() {
		f.Leases[f.Settings.SidecarLease(config.Provision, driver)] = nil
		f.Leases[f.Settings.SidecarLease(config.Attach, driver)] = nil
	}
	f.Leases[f.LeaderLease()] = nil
	maps.Copy(f.Leases, s.leases)
	return New(f)
}

func (s *scene) setLazyFacts(f *facts.Facts) {
	if s.knows(facts.NeedEvents) {
		f.Events.Set("", s.events)
	}
	if s.knows(facts.NeedWorkloads) {
		var workloads []facts.Workload
		for _, obj := range s.workloads {
			workloads = append(workloads, facts.WorkloadOf(obj))
		}
		f.Workloads.Set("", workloads)
	}
	if s.knows(facts.NeedSnapshots) {
		var snapshots []snapshotv1.VolumeSnapshot
		for _, snapshot := range s.snapshots {
			snapshots = append(snapshots, *snapshot)
		}
		f.Snapshots.Set("", snapshots)
	}
	if s.knows(facts.NeedSnapshotClasses) {
		f.SnapshotClasses.Set("", s.snapshotClasses)
	}
	if s.knows(facts.NeedNamespace) {
		f.Namespaces.Set("", []corev1.Namespace{*s.namespace})
	}
}
