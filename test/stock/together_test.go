//go:build real

package stock_test

import (
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/stock"
)

const restoringFinalizer = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"

// TestWithTheResizerAndTheSnapshotter has Moorage bind, provision and attach, and the stock sidecars do the rest.
func TestWithTheResizerAndTheSnapshotter(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, threeZones(bed.Options{Flags: []string{"--cloud-consistency-window=2s"}}))
	stack := stock.Install(shared, "{}")
	stack.StartSnapshots()
	stack.Start(stock.Resizer)
	startMoorage(shared, stack)
	play := func(cases map[string]func(tenant)) { bed.AtOnce(t, shared, newTenant, cases) }
	play(map[string]func(tenant){
		"expand": expand, "modify": modify, "deleted during a resize": deletedDuringResize,
		"restore after the source has gone":         restoreAfterSource,
		"the source is deleted during a snapshot":   sourceDeletedDuringSnapshot,
		"the snapshot is deleted during a restore":  snapshotDeleted(fakecloud.Stall),
		"the snapshot is deleted between two tries": snapshotDeleted(fakecloud.Throttle),
		"the claim is deleted during a restore":     claimDeletedDuringRestore,
		"the source is deleted during a clone":      sourceDeletedDuringClone(fakecloud.Stall),
		"the source is deleted between two tries":   sourceDeletedDuringClone(fakecloud.Throttle),
	})
	play(map[string]func(tenant){"a finalizer that stock has left": inheritedFinalizer})
}

// tenant has a raw disk of 10Gi in use.
type tenant struct {
	*bed.Bed
	class *storagev1.StorageClass
	claim *corev1.PersistentVolumeClaim
	pod   *corev1.Pod
	pv    *corev1.PersistentVolume
	disk  fakecloud.Disk
}

func newTenant(_ *testing.T, b *bed.Bed) tenant {
	s := tenant{Bed: b, class: b.DelayedClass("fast"), pod: b.Pod("app", "data")}
	s.class.AllowVolumeExpansion = new(true)
	s.class.Parameters = params{"type": "io2", "iopsPerGB": "20", "allowAutoIOPSIncreaseOnModify": "true"}
	s.claim = s.rawClaim("data")
	container := &s.pod.Spec.Containers[0]
	container.VolumeMounts = nil
	container.VolumeDevices = []corev1.VolumeDevice{{Name: s.pod.Spec.Volumes[0].Name, DevicePath: "/dev/data"}}
	b.Create(s.class, s.claim, s.pod)
	b.WaitRunning(s.pod)
	s.pv, s.disk = onlyDisk(b, s.claim)
	return s
}

// rawClaim needs no node plugin to finish a resize.
func (s tenant) rawClaim(name string) *corev1.PersistentVolumeClaim {
	claim := s.Claim(name, "10Gi", s.class.Name)
	claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	return claim
}

func (s tenant) ask(size string) {
	s.Update(s.claim, func() { s.claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size) })
}

func (s tenant) wantIOPS(want int) {
	if got := s.Cloud.(*ec2.Cloud).Settings(s.disk.ID).IOPS; got != want {
		s.T().Errorf("the disk has %d IOPS, want %d", got, want)
	}
}

func (s tenant) leave() {
	s.Delete(s.pod, s.claim)
	s.waitLeft()
}

func (s tenant) waitLeft() {
	s.WaitGone(s.claim, s.pv)
	s.WaitDisk(s.disk.ID, "")
}

// expand also shows that the stock driver reads the tags that Moorage wrote: the IOPS grow with the disk.
func expand(s tenant) {
	s.ask("20Gi")
	s.WaitFor(s.claim, "to have grown", func() bool { return s.claim.Status.Capacity.Storage().String() == "20Gi" })
	if disk, _ := s.Cloud.Disk(s.disk.ID); disk.SizeGiB != 20 {
		s.T().Errorf("the disk has %d GiB", disk.SizeGiB)
	}
	s.wantIOPS(400)
	s.leave()
}

func modify(s tenant) {
	gold := &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("gold")}, DriverName: s.Cloud.Driver(), Parameters: params{"iops": "700"},
	}
	s.Create(gold)
	s.Update(s.claim, func() { s.claim.Spec.VolumeAttributesClassName = &gold.Name })
	s.WaitFor(s.claim, "to have its attributes",
		func() bool { return s.claim.Status.CurrentVolumeAttributesClassName != nil })
	s.wantIOPS(700)
	s.leave()
}

func deletedDuringResize(s tenant) {
	s.ask("20Gi")
	s.WaitEvent(s.claim, "Resizing")
	s.leave()
}

func (s tenant) snapshot() *unstructured.Unstructured {
	snapshot := stock.Snapshot("nightly", s.claim)
	s.Create(snapshot)
	stock.WaitReady(s.Bed, snapshot)
	return snapshot
}

// beginCopy returns once the disk of a new claim has been asked for, with that effect.
func (s tenant) beginCopy(
	source *corev1.TypedLocalObjectReference, effect fakecloud.Effect,
) (claim *corev1.PersistentVolumeClaim, lift func()) {
	claim = s.rawClaim("copy")
	claim.Spec.DataSource = source
	s.Create(claim)
	call, asked := fakecloud.Call{Op: fakecloud.Create, Disk: "pvc-" + string(claim.UID)}, atomic.Bool{}
	s.Cloud.Observe(func(seen fakecloud.Call) { asked.CompareAndSwap(false, seen == call) })
	lift = s.Cloud.Inject(fakecloud.Fault{Call: call, Effect: effect})
	s.Update(claim, func() { selectNode(claim, s.pod.Spec.NodeName) })
	s.Until("the disk to be asked for", asked.Load)
	return claim, lift
}

func (s tenant) wantCopyOf(source string, claim *corev1.PersistentVolumeClaim) {
	if _, disk := onlyDisk(s.Bed, claim); disk.Source != source {
		s.T().Errorf("the copy is of %q, want %q", disk.Source, source)
	}
}

func (s tenant) snapshotID() string { return s.Cloud.(*ec2.Cloud).SnapshotsOf(s.disk.ID)[0] }

func restoreAfterSource(s tenant) {
	snapshot := s.snapshot()
	s.leave()
	claim, lift := s.beginCopy(stock.FromSnapshot(snapshot.GetName()), fakecloud.Stall)
	lift()
	s.wantCopyOf(s.snapshotID(), claim)
	s.Delete(snapshot)
	s.WaitGone(snapshot)
}

func sourceDeletedDuringSnapshot(s tenant) {
	lift := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Snapshot, Disk: s.disk.ID}, Effect: fakecloud.Stall,
	})
	snapshot := stock.Snapshot("nightly", s.claim)
	s.Create(snapshot)
	s.WaitEvent(snapshot, "SnapshotCreated")
	s.Delete(s.pod, s.claim)
	s.WaitDisk(s.disk.ID, "available")
	s.Get(s.claim)
	lift()
	stock.WaitReady(s.Bed, snapshot)
	s.waitLeft()
}

func snapshotDeleted(effect fakecloud.Effect) func(tenant) {
	return func(s tenant) {
		snapshot := s.snapshot()
		id := s.snapshotID()
		claim, lift := s.beginCopy(stock.FromSnapshot(snapshot.GetName()), effect)
		s.Delete(snapshot)
		s.WaitEvent(snapshot, "SnapshotDeletePending")
		lift()
		s.wantCopyOf(id, claim)
		s.WaitGone(snapshot)
	}
}

func claimDeletedDuringRestore(s tenant) {
	snapshot := s.snapshot()
	claim, lift := s.beginCopy(stock.FromSnapshot(snapshot.GetName()), fakecloud.Stall)
	s.Until("the disk", func() bool { return len(disksOf(s.Bed, claim)) > 0 })
	s.Delete(claim, snapshot)
	lift()
	s.WaitGone(claim, snapshot)
	s.Until("the disk to go", func() bool { return len(disksOf(s.Bed, claim)) == 0 })
}

func sourceDeletedDuringClone(effect fakecloud.Effect) func(tenant) {
	return func(s tenant) {
		claim, lift := s.beginCopy(stock.FromClaim(s.claim.Name), effect)
		s.Delete(s.pod, s.claim)
		s.WaitDisk(s.disk.ID, "available")
		lift()
		s.wantCopyOf(s.disk.ID, claim)
		s.waitLeft()
	}
}

func inheritedFinalizer(s tenant) {
	snapshot := s.snapshot()
	s.Must(s.Moorage.Stop())
	s.Update(snapshot, func() {
		snapshot.SetFinalizers(slices.Concat(snapshot.GetFinalizers(), []string{restoringFinalizer}))
	})
	s.Delete(snapshot)
	s.Must(s.Moorage.Start())
	s.WaitGone(snapshot)
}
