package rebind

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

const (
	own    = "moorage-system"
	tenant = "shop"
)

type (
	claim = corev1.PersistentVolumeClaim
	pv    = corev1.PersistentVolume
)

var (
	began   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	thisRun = moving.Run{Number: 2, ID: "b"}
	oneGiB  = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
)

// world takes a group to any point of the protocol, so that a table can say what Next decides there. Its Kubernetes
// answers at once. The simulation has the delays and the races.
type world struct {
	t       *testing.T
	group   *Group
	now     time.Time
	objects map[cache.Ref]cache.Object
	created int
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, now: began, objects: map[cache.Ref]cache.Object{}, group: &Group{
		Permissions: Permissions{Evict: true, Replace: true}, Settings: &config.Run{Duties: []config.Duty{config.Undelete}},
		Own: own, Run: thisRun, Stage: Deliver, Finished: map[string]bool{},
	}}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	csiNode := &storagev1.CSINode{ObjectMeta: node.ObjectMeta}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: string(cloud.EBS), NodeID: "i-1"}}
	w.add(node, csiNode, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: string(cloud.EBS),
	},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: own}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}})
	return w
}

func (w *world) add(objects ...cache.Object) {
	for _, obj := range objects {
		w.created++
		obj.SetUID(types.UID(fmt.Sprint("u", w.created)))
		obj.SetCreationTimestamp(metav1.NewTime(w.now))
		if c, isClaim := obj.(*claim); isClaim {
			c.Status.Phase, c.Finalizers = corev1.ClaimPending, append(c.Finalizers, volume.ClaimProtection)
		}
		w.objects[cache.RefOf(obj)] = obj
	}
}

func find[T cache.Object](w *world, namespace, name string) (obj T) {
	obj, _ = w.objects[cache.Ref{Kind: cache.KindOf(obj), Namespace: namespace, Name: name}].(T)
	return obj
}

func each[T cache.Object](w *world) (found []T) {
	for _, obj := range w.objects {
		if obj, is := obj.(T); is {
			found = append(found, obj)
		}
	}
	return found
}

func (w *world) pv(name string) *pv       { return find[*pv](w, "", name) }
func (w *world) claim(name string) *claim { return find[*claim](w, tenant, name) }
func (w *world) pod() *corev1.Pod         { return find[*corev1.Pod](w, tenant, "db-0") }

func (w *world) drop(obj cache.Object) { delete(w.objects, cache.RefOf(obj)) }

func (w *world) delete(obj cache.Object) { obj.SetDeletionTimestamp(new(metav1.NewTime(w.now))) }

// provision gives a claim a new volume, with policy Delete.
func (w *world) provision(c *claim, name string) *pv {
	v := &pv{ObjectMeta: metav1.ObjectMeta{
		Name: name, Annotations: map[string]string{storagehelpers.AnnDynamicallyProvisioned: string(cloud.EBS)},
	}, Spec: corev1.PersistentVolumeSpec{
		Capacity: oneGiB, StorageClassName: volume.ClassOf(c), ClaimRef: volume.ClaimRef(c.Namespace, c.Name, c.UID),
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
	v.Spec.CSI = &corev1.CSIPersistentVolumeSource{
		Driver: string(cloud.EBS), VolumeHandle: fmt.Sprintf("vol-%x", w.created),
	}
	w.add(v)
	c.Spec.VolumeName, c.Status.Phase = name, corev1.ClaimBound
	return v
}

func (w *world) addClaim(name string) *claim {
	c := &claim{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: name}}
	c.Spec.Resources.Requests = oneGiB
	w.add(c)
	return c
}

// runPod starts the pod db-0 on these claims.
func (w *world) runPod(claims ...string) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: tenant, Name: "db-0", OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}},
	}, Spec: corev1.PodSpec{NodeName: "n1"}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
	for _, name := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	w.add(pod)
}

func (w *world) attach(name string) {
	w.add(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "va"}, Spec: storagev1.VolumeAttachmentSpec{
		NodeName: "n1", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name},
	}})
}

// record stores a record of this run on a PV, through the protocol.
func (w *world) record(v *pv, r moving.Record) {
	r.ID, r.Operation, r.Run = v.Name, "op", thisRun
	w.apply(Next(GatherEntry(w.cluster(), own, Entry{Checked: v, Record: r}), w.now))
	w.group.Parts = append(w.group.Parts, Part{Volume: v.Name, Leaving: len(r.Leaving)})
}

func (w *world) amend(name string, change func(*moving.Record)) {
	r, _ := moving.Of(w.pv(name))
	change(r)
	r.Write(w.pv(name))
}

// undo reverses every record, as a later command does.
func (w *world) undo() {
	w.group.settled = nil
	for _, v := range each[*pv](w) {
		if r, _ := moving.Of(v); r != nil {
			Reverse(*r, v).Write(v)
		}
	}
}

func (w *world) cluster() *cache.Cluster { return cache.New(slices.Collect(maps.Values(w.objects))...) }

// next returns the next step that is not a read.
func (w *world) next() engine.Step {
	for c, fresh := w.cluster(), (cache.Live{}); ; {
		record := engine.NewRecord(func() time.Time { return began }, began)
		step := Next(GatherGroup(c, fresh, w.group, engine.Pass{Record: record}), w.now)
		if step.Verb != engine.VerbRead {
			return step
		}
		for _, ref := range step.Reads {
			fresh[ref] = ""
		}
	}
}

func (w *world) apply(step engine.Step) {
	w.group.Observe(step)
	switch step.Verb {
	case engine.VerbCreate:
		w.add(step.New.DeepCopyObject().(cache.Object))
	case engine.VerbPatch:
		w.objects[cache.RefOf(step.New)] = step.New.DeepCopyObject().(cache.Object)
	case engine.VerbDelete, engine.VerbEvict:
		w.delete(w.objects[cache.RefOf(step.Old)])
	default:
		w.t.Fatalf("cannot go on after %s: %s", step, step.Why.Message)
	}
}

// playUntil applies steps until the next one's message has a text, or with "" until the work is done. It returns the
// messages of the steps that it has applied.
func (w *world) playUntil(text string) (said []string) {
	for range 100 {
		step := w.next()
		if text == "" && step.Verb == engine.VerbDone || text != "" && strings.Contains(step.Why.Message, text) {
			return said
		}
		w.apply(step)
		said = append(said, step.Why.Message)
		for range 3 {
			w.letKubernetesAct()
		}
	}
	w.t.Fatalf("the steps do not end: %q", said)
	return nil
}

func (w *world) letKubernetesAct() {
	for _, obj := range w.objects {
		if isDeleted(obj) && len(obj.GetFinalizers()) == 0 {
			w.drop(obj)
		}
	}
	for _, s := range each[*snapshotv1.VolumeSnapshot](w) {
		s.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(true)}
	}
	for _, c := range each[*claim](w) {
		v := w.pv(c.Spec.VolumeName)
		switch ref := ClaimRefOf(v); {
		case isDeleted(c) && len(w.cluster().PodsNaming(c.Namespace, c.Name)) == 0:
			controllerutil.RemoveFinalizer(c, volume.ClaimProtection)
		case v == nil && c.Spec.DataSource != nil:
			w.provision(c, "copy-"+string(c.UID))
		case c.Status.Phase == corev1.ClaimPending && (ref == byName(keyOf(c)) || ref == moving.IDOf(c)):
			v.Spec.ClaimRef.UID, c.Status.Phase = c.UID, corev1.ClaimBound
		}
	}
	for _, v := range each[*pv](w) {
		switch ref := ClaimRefOf(v); {
		case ref.UID == "":
			v.Status.Phase = corev1.VolumeAvailable
		case volume.Paired(find[*claim](w, ref.Namespace, ref.Name), v):
			v.Status.Phase = corev1.VolumeBound
		default:
			v.Status.Phase = corev1.VolumeReleased
		}
	}
}

// keep returns the PV of a deleted claim that a holding claim keeps, and the record that restores it.
func (w *world) keep(name string) (*pv, moving.Record) {
	deleted := w.addClaim(name)
	v := w.provision(deleted, "old-"+name)
	held := holding.New(own, deleted, v, time.Hour, 1)
	w.drop(deleted)
	w.add(held)
	held.Status.Phase = corev1.ClaimBound
	volume.PointAt(v, held)
	owner := OwnerOf(deleted, v)
	return v, moving.Record{Kind: moving.Undelete, From: owner, To: owner, Holding: new(moving.IDOf(held))}
}

// The scenarios. Each ends with the operation recorded.

// replacing restores the claims data and log, while the pod runs on empty ones.
func replacing(w *world) {
	for _, name := range []string{"data", "log"} {
		v, r := w.keep(name)
		successor := w.addClaim(name)
		empty := w.provision(successor, "empty-"+name)
		r.Leaving = []moving.ClaimID{moving.IDOf(successor)}
		w.record(v, r)
		w.record(empty, DisplacedBy(r, successor, empty))
	}
	w.runPod("data", "log")
}

// restoring restores the claim data, whose name is free.
func restoring(w *world) { w.record(w.keep("data")) }

// restoringAside gives the volume of a deleted claim data to the claim other. Pod db-0 runs, and is older than the
// present claim data.
func restoringAside(w *world) {
	v, r := w.keep("data")
	w.drop(find[*claim](w, own, r.Holding.Name))
	v.Spec.ClaimRef, v.Status.Phase = volume.ClaimRef(tenant, "data", "deleted"), corev1.VolumeReleased
	volume.Retain(v)
	r.Holding, r.To.Claim.Name = nil, "other"
	w.runPod("data")
	w.now = w.now.Add(time.Minute)
	w.provision(w.addClaim("data"), "present-data")
	w.record(v, r)
}

// terminating restores the claim data, which was deleted under its pod.
func terminating(w *world) {
	c := w.addClaim("data")
	v := w.provision(c, "old-data")
	w.runPod("data")
	w.delete(c)
	owner := OwnerOf(c, v)
	w.record(v, moving.Record{Kind: moving.Undelete, From: owner, To: owner, Leaving: []moving.ClaimID{moving.IDOf(c)}})
}

func (w *world) move(change func(*pv, *moving.Record)) {
	c := w.addClaim("data")
	v := w.provision(c, "old-data")
	w.runPod("data")
	r := moving.Record{
		Kind: moving.Move, From: OwnerOf(c, v), To: OwnerOf(c, v), Leaving: []moving.ClaimID{moving.IDOf(c)},
	}
	change(v, &r)
	w.record(v, r)
}

func copying(w *world) {
	w.move(func(_ *pv, r *moving.Record) {
		r.Copy = &moving.Copy{Class: "fast", Size: oneGiB, SourceNamespace: tenant}
	})
}

func renaming(w *world) { w.move(func(_ *pv, r *moving.Record) { r.To.Claim.Name = "other" }) }

func converting(w *world) {
	w.move(func(v *pv, r *moving.Record) {
		v.Spec.CSI, v.Spec.AWSElasticBlockStore = nil, &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-abc"}
		v.Annotations[storagehelpers.AnnDynamicallyProvisioned], r.Converted = "kubernetes.io/aws-ebs", "csi-data"
	})
}
