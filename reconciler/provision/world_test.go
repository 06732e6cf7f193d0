package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

const window = 5 * time.Minute

var provisioning = config.Provisioning{Window: window, Settings: config.Defaults("moorage").Provision.Settings}

var drivers = []cloud.Driver{cloud.EBS, cloud.Cinder}

// world plays decisions out on a hand-filled cluster, a toy cloud and a clock of its own.
type world struct {
	*cache.Cluster
	cloud.Provider
	t   *testing.T
	set setup
	now time.Time

	class *storagev1.StorageClass
	claim *corev1.PersistentVolumeClaim

	version   int
	live      cache.Live
	records   map[intent.Claim]*engine.Record
	termBegan time.Time
	readings  *polltest.Readings
	pvMayLand time.Time
	// onRead stands for the API server knowing better than the cache.
	onRead  func(cache.Ref)
	events  []string
	changes int

	disks  map[cloud.DiskID]*cloud.Disk
	tokens map[string]cloud.DiskID
	// lag is how long reads miss a new disk.
	lag time.Duration
	// answers spoil the next creates. An Unclear one is carried out all the same.
	answers []cloud.Kind
	made    int
}

func newWorld(t *testing.T, driver cloud.Driver) *world {
	w := &world{
		Cluster: cache.New(), t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), onRead: func(cache.Ref) {},
		disks: map[cloud.DiskID]*cloud.Disk{}, tokens: map[string]cloud.DiskID{},
		set: setup{
			traits: providers.Of(driver), cluster: "cluster",
			Run: &config.Run{Namespace: "moorage", ClusterID: "prod", Provision: provisioning},
		},
	}
	w.crash()
	w.class = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: string(driver)}
	w.put(w.class, node("a1", "a"), node("b1", "b"), node("c1", "c"))
	w.claim = w.newClaim("data")
	return w
}

func node(name, zone string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone}},
	}
}

func (w *world) newClaim(name string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name,
			Annotations: map[string]string{storagehelpers.AnnStorageProvisioner: string(w.set.traits.Driver)},
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("fast"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")},
			},
		},
	}
	w.put(claim)
	return claim
}

func (w *world) newPod(node string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"}, Spec: corev1.PodSpec{NodeName: node}}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
	w.put(pod)
	return pod
}

func (w *world) selectNode(name string) {
	w.class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	w.claim.Annotations[storagehelpers.AnnSelectedNode] = name
	w.put(w.class, w.claim)
}

func (w *world) put(objects ...cache.Object) {
	for _, obj := range objects {
		w.version++
		obj.SetResourceVersion(strconv.Itoa(w.version))
		if obj.GetUID() == "" {
			obj.SetUID(types.UID(fmt.Sprint("uid-", w.version)))
			obj.SetCreationTimestamp(metav1.NewTime(w.now))
		}
		w.Put(obj)
	}
}

// crash begins a new term, which remembers nothing.
func (w *world) crash() {
	w.set.term += "I"
	w.now = w.now.Add(time.Millisecond)
	w.live, w.records, w.readings, w.termBegan = cache.Live{}, map[intent.Claim]*engine.Record{},
		&polltest.Readings{}, w.now
}

func (w *world) record(claim *corev1.PersistentVolumeClaim) *engine.Record {
	if w.records[intent.ClaimOf(claim)] == nil {
		w.records[intent.ClaimOf(claim)] = engine.NewRecord(func() time.Time { return w.now }, w.termBegan)
	}
	return w.records[intent.ClaimOf(claim)]
}

func (w *world) explain() reason.Reason {
	return ExplainClaim(w.Cluster, w.set.Run, w.set.traits, w.claim, w.now)
}

func (w *world) snapshot(claim *corev1.PersistentVolumeClaim) snapshot {
	s := gather(w.Cluster, w.set, intent.ClaimOf(claim),
		engine.Pass{Live: w.live, Record: w.record(claim), Readings: w.readings})
	s.pvMayLand = w.pvMayLand
	return s
}

func (w *world) pv() *corev1.PersistentVolume {
	return w.Volumes.Get("", w.set.Classes().VolumeName(w.claim.UID))
}

// step applies one decision, and reports whether any other can follow without a change from outside.
func (w *world) step(claim *corev1.PersistentVolumeClaim) bool {
	w.now = w.now.Add(time.Millisecond)
	step, err := decide(w.snapshot(claim), w.now).Confirm(w.live)
	if err != nil {
		w.t.Fatal(err)
	}
	for _, note := range step.Events {
		w.events = append(w.events, note.Why.Name+": "+note.Why.Message)
	}
	if step.Verb != engine.VerbRead {
		clear(w.live)
	}
	switch step.Verb {
	case engine.VerbRead:
		for _, ref := range step.Reads {
			w.onRead(ref)
			w.live[ref] = w.uidOf(ref)
		}
	case engine.VerbCall:
		_ = w.record(claim).Send(w.t.Context(), engine.Clients{Cloud: w}, step)
	case engine.VerbDelete:
		w.ConfigMaps.Forget(step.Old.(*corev1.ConfigMap))
	case engine.VerbCreate, engine.VerbPatch:
		w.put(step.New)
	default:
		return w.wait(step)
	}
	if !strings.HasPrefix(step.String(), "call find") && step.Verb != engine.VerbRead {
		w.changes++
	}
	return true
}

func (w *world) wait(step engine.Step) bool {
	var moments []time.Time
	for _, awaited := range step.Awaits {
		moments = append(moments, awaited.After)
	}
	if !step.Until.IsZero() {
		moments = append(moments, step.Until)
	}
	if len(moments) == 0 {
		return false
	}
	w.now = engine.Latest(w.now, slices.MinFunc(moments, time.Time.Compare)).Add(500 * time.Millisecond)
	for _, awaited := range step.Awaits {
		r := reading{At: w.now}
		if disk := w.disks[awaited.Disk]; disk != nil && w.now.Sub(disk.Created) >= w.lag {
			r.Found, r.Value = true, *disk
		}
		w.readings.SetDisk(awaited.Disk, r)
	}
	return true
}

func (w *world) uidOf(ref cache.Ref) types.UID {
	if claim := w.Claims.Get(ref.Namespace, ref.Name); claim != nil && ref.Kind == cache.Claim {
		return claim.UID
	}
	if pv := w.Volumes.Get("", ref.Name); pv != nil && ref.Kind == cache.Volume {
		return pv.UID
	}
	if node := w.Nodes.Get("", ref.Name); node != nil && ref.Kind == cache.Node {
		return node.UID
	}
	return ""
}

// runUntil steps the world's own claim until a condition holds.
func (w *world) runUntil(condition func() bool) {
	w.t.Helper()
	for steps := 0; !condition(); steps++ {
		if more := w.step(w.claim); !more && !condition() || steps > 5000 {
			w.t.Fatalf("it never came to that, and ended with %+v", decide(w.snapshot(w.claim), w.now))
		}
	}
}

func (w *world) settle(claim *corev1.PersistentVolumeClaim) {
	w.t.Helper()
	for steps := 0; w.step(claim); steps++ {
		if steps > 5000 {
			w.t.Fatalf("it does not settle: %+v", decide(w.snapshot(claim), w.now))
		}
	}
}

// expectDisks settles, and checks that the intent is gone and which disks are left.
func (w *world) expectDisks(want ...cloud.DiskID) {
	w.t.Helper()
	w.settle(w.claim)
	if got := slices.Sorted(maps.Keys(w.disks)); !slices.Equal(got, want) || len(w.ConfigMaps.List()) > 0 {
		w.t.Errorf("the disks are %v, want %v; intents: %v", got, want, w.ConfigMaps.List())
	}
}

// expectDelivered checks that the claim's PV names the only disk.
func (w *world) expectDelivered() {
	w.t.Helper()
	w.settle(w.claim)
	if w.pv() == nil {
		w.t.Fatalf("there is no PV: %q", w.events)
	}
	w.expectDisks(volume.DiskOf(w.pv()).CloudID())
}

func (w *world) hasEvent(text string) bool {
	return slices.ContainsFunc(w.events, func(line string) bool { return strings.Contains(line, text) })
}

func (w *world) addDisk(change func(*cloud.Disk)) cloud.DiskID {
	w.made++
	disk := &cloud.Disk{
		ID: cloud.DiskID(fmt.Sprint("vol-", w.made)), State: cloud.DiskReady, Zone: "a", SizeGiB: 2, Created: w.now,
	}
	disk.Tags = map[string]string{"name": w.set.Classes().VolumeName(w.claim.UID)}
	change(disk)
	w.disks[disk.ID] = disk
	return disk.ID
}

func (w *world) CreateDisk(_ context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	var answer cloud.Kind
	if len(w.answers) > 0 {
		answer, w.answers = w.answers[0], w.answers[1:]
	}
	id, replayed := w.tokens[spec.Token]
	switch {
	case answer != "" && answer != cloud.Unclear:
	case replayed && w.set.traits.Driver == cloud.EBS && w.disks[id] == nil:
		answer = cloud.TokenSpent
	case !replayed || w.set.traits.Driver != cloud.EBS:
		id = w.addDisk(func(d *cloud.Disk) { // A zone's ID is its name after "az-".
			d.Tags["name"] = spec.Name
			d.Zone = cloud.Zone(strings.TrimPrefix(string(spec.Zone), "az-"))
			d.Source = intent.Plan{Disk: spec}.Source()
		})
		w.tokens[spec.Token] = id
	}
	if answer != "" {
		return "", &cloud.Error{Kind: answer, Op: "create", Message: string(answer), RequestID: "r1"}
	}
	return id, nil
}

func (w *world) FindDisks(_ context.Context, name string) (found []cloud.Disk, _ error) {
	for _, disk := range w.disks {
		if disk.Tags["name"] == name && w.now.Sub(disk.Created) >= w.lag {
			found = append(found, *disk)
		}
	}
	return found, nil
}

func (w *world) DeleteDisk(_ context.Context, id cloud.DiskID) error {
	if len(w.VolumesOf(volume.Disk{Driver: w.set.traits.Driver, Handle: string(id)})) > 0 {
		w.t.Errorf("disk %s is deleted, though a PV names it", id)
	}
	if disk := w.disks[id]; disk == nil || w.now.Sub(disk.Created) < w.lag {
		return &cloud.Error{Kind: cloud.DiskNotFound}
	}
	delete(w.disks, id)
	return nil
}

func onBothClouds(t *testing.T, test func(*world)) {
	for _, driver := range drivers {
		t.Run(string(driver), func(t *testing.T) { test(newWorld(t, driver)) })
	}
}
