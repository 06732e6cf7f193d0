package volumes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

const own = "moorage-system"

var now = time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

func bound(name, size string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	capacity := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: ago(24 * time.Hour),
		Finalizers: []string{holding.Finalizer},
	}}
	claim.Spec.VolumeName, claim.Spec.StorageClassName = "pv-"+name, new("fast")
	claim.Status.Phase, claim.Status.Capacity = corev1.ClaimBound, capacity
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}
	pv.Spec.ClaimRef, pv.Spec.StorageClassName = volume.ClaimRef("shop", name, claim.UID), "fast"
	pv.Spec.PersistentVolumeReclaimPolicy, pv.Spec.Capacity = corev1.PersistentVolumeReclaimDelete, capacity
	pv.Status.Phase = corev1.VolumeBound
	return claim, pv
}

func listShop(f *facts.Facts) List { return listClaims(f, "shop", labels.Everything()) }

func TestUndeleteSaysYesOnlyIfTheDataWouldBeKept(t *testing.T) {
	type scene struct {
		claim    *corev1.PersistentVolumeClaim
		pv       *corev1.PersistentVolume
		class    *storagev1.StorageClass
		settings *config.Run
		extent   facts.Extent
	}
	window := func(text string) func(*scene) {
		return func(s *scene) { s.class.Annotations = map[string]string{holding.AnnWindow: text} }
	}
	retain := func(s *scene) { s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain }
	for name, c := range map[string]struct {
		set       func(*scene)
		cell, why string
	}{
		"the duty":           {func(*scene) {}, "yes:24h", "keeps the volume"},
		"the class's window": {window("7d"), "yes:7d", ""},
		"an invalid window":  {window("soon"), "yes:24h", ""},
		"a window of 0":      {window("0"), "no", "is 0"},
		"no finalizer":       {func(s *scene) { s.claim.Finalizers = nil }, "no", "has not added the finalizer"},
		"the duty is off":    {func(s *scene) { s.settings.Duties = []config.Duty{config.Bind} }, "no", "have the duty"},
		"not installed":      {func(s *scene) { s.settings = nil }, "no", "not installed"},
		"Retain":             {func(s *scene) { retain(s); s.settings = nil }, "yes:Retain", ""},
		"Retain, but recycled": {func(s *scene) {
			retain(s)
			s.pv.Annotations = map[string]string{volume.AnnReclaim: "recycle"}
		}, "no", "erased for reuse"},
		"ephemeral": {func(s *scene) {
			s.claim.Finalizers = nil
			s.claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: "app", Controller: new(true)}}
		}, "no", "ephemeral"},
		"another claim's volume": {func(s *scene) { retain(s); s.pv.Spec.ClaimRef.UID = "other" }, "", "not bound"},
		"the PV is unreadable":   {func(s *scene) { s.extent.Limited = true }, "unknown", "could not be read"},
		"unreadable settings": {
			func(s *scene) { s.settings, s.extent.SettingsUnread = nil, true }, "unknown", "settings",
		},
		"unreadable settings and no finalizer": {
			func(s *scene) { s.settings, s.extent.SettingsUnread, s.claim.Finalizers = nil, true, nil }, "no", "finalizer",
		},
	} {
		s := scene{settings: config.Defaults(own), extent: facts.Extent{Own: own, Now: now}}
		s.claim, s.pv = bound("app-data", "1Gi")
		s.class = &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}}
		s.settings.Duties = []config.Duty{config.Bind, config.Undelete}
		c.set(&s)
		cluster := cache.New(s.claim, s.pv, s.class)
		if s.settings != nil {
			text, err := published.Encode(s.settings)
			if err != nil {
				t.Fatal(err)
			}
			cluster.Put(&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: published.ConfigMapName},
				Data:       map[string]string{published.Key: text},
			})
		}
		got := row{Item: Item{Undelete: protectionOf(facts.Of(cluster, s.extent), s.claim)}}
		if got.protection() != c.cell || !strings.Contains(got.Undelete.Why, c.why) {
			t.Errorf("%s: got %q because %s, want %q because of %q", name, got.protection(), got.Undelete.Why, c.cell, c.why)
		}
	}
}

func TestTheLastSnapshotIsOneThatRestoresThisClaim(t *testing.T) {
	snapshot := func(name, claim string, age time.Duration, ready bool) snapshotv1.VolumeSnapshot {
		s := snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
		s.Spec.Source.PersistentVolumeClaimName = &claim
		s.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: &ready, CreationTime: new(ago(age))}
		return s
	}
	deleted := snapshot("deleted", "a", time.Minute, true)
	deleted.DeletionTimestamp = new(ago(0))
	a, pvA := bound("a", "1Gi")
	b, pvB := bound("b", "1Gi")
	f := facts.Of(cache.New(a, pvA, b, pvB), facts.Extent{Own: own, Now: now})
	f.Snapshots.Set("shop", []snapshotv1.VolumeSnapshot{
		snapshot("older", "a", 3*time.Hour, true), snapshot("newest", "a", 2*time.Hour, true),
		snapshot("oldest", "a", 4*time.Hour, true), snapshot("failed", "a", time.Hour, false), deleted,
		snapshot("of-an-earlier-claim", "b", 48*time.Hour, true), {ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}},
	})
	for _, item := range listShop(f).Items {
		got, want := row{Item: item, now: now}.snapshot(), map[string]string{"a": "120m", "b": "none"}[item.Name]
		if got != want {
			t.Errorf("the snapshot of claim %s is %q, want %q", item.Name, got, want)
		}
	}
}

func TestWorkloads(t *testing.T) {
	workload := func(kind diagnosis.Kind, name string, claims, templates []string) facts.Workload {
		w := facts.Workload{Object: diagnosis.Object{Kind: kind, Namespace: "shop", Name: name}}
		w.Claims, w.ClaimTemplates = claims, templates
		return w
	}
	cluster := cache.New()
	use := func(claim, name, kind, owner string, phase corev1.PodPhase) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}}
		if pod.Status.Phase = phase; owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: owner, Controller: new(true)}}
		}
		cluster.Put(pod)
	}
	want := map[string]string{
		"my-data-my-db-3": "statefulset/my-db", "my-data-my-db-03": "", "files": "deployment/web", "old": "deployment/web",
		"shared": "daemonset/agent,pod/debug", "done": "",
	}
	for name := range want {
		claim, pv := bound(name, "1Gi")
		cluster.Put(claim)
		cluster.Put(pv)
	}
	use("files", "web-5d4f8-a", "ReplicaSet", "web-5d4f8", corev1.PodRunning)
	use("old", "web-77c9b-a", "ReplicaSet", "web-77c9b", corev1.PodRunning)
	use("shared", "agent-a", "DaemonSet", "agent", corev1.PodRunning)
	use("shared", "debug", "", "", corev1.PodPending)
	use("done", "once", "", "", corev1.PodSucceeded)
	f := facts.Of(cluster, facts.Extent{Own: own, Now: now})
	f.Workloads.Set("", []facts.Workload{
		workload(diagnosis.StatefulSet, "my-db", nil, []string{"my-data"}),
		workload(diagnosis.Deployment, "web", []string{"files"}, nil),
	})
	for _, item := range listShop(f).Items {
		if got := abbreviate(row{wide: true}, item.Workloads); got != want[item.Name] {
			t.Errorf("claim %s belongs to %q, want %q", item.Name, got, want[item.Name])
		}
	}
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	claim, _ := bound("data", "1536Mi")
	list := listShop(facts.Of(cache.New(claim), facts.Extent{Own: own, Now: now, Limited: true}))
	got := strings.Join(strings.Fields(list.Text(terminal.Style{})), " ")
	const want = "data unknown 1.5Gi fast unknown - idle unknown unknown unknown unknown unknown"
	if !strings.HasSuffix(got, want) {
		t.Errorf("got %q, want it to end with %q", got, want)
	}
}

func TestSortBy(t *testing.T) {
	list := List{Items: []Item{
		{Name: "a", Bytes: 9 << 30, State: diagnosis.Fine, Class: "z", LastSnapshot: &Snapshot{Taken: now},
			Undelete: Undelete{Protection: Retained}},
		{Name: "b", Bytes: 10 << 30, State: diagnosis.Waiting, Class: "y", Undelete: Undelete{Protection: ForWindow}},
		{Name: "c", Bytes: 1 << 30, State: diagnosis.Stuck, Class: "y", LastSnapshot: &Snapshot{Taken: ago(time.Hour).Time},
			Undelete: Undelete{Protection: Unprotected}},
	}}
	list.Items[1].Usage = &diagnosis.Usage{
		Bytes: diagnosis.Meter{Used: 1, Total: 10}, Inodes: diagnosis.Meter{Used: 9, Total: 10},
	}
	list.Items[2].Usage = &diagnosis.Usage{Bytes: diagnosis.Meter{Used: 2, Total: 10}, FullAt: now}
	for typed, want := range map[string]string{
		"used": "cba", "inodes": "bac", "Full-In": "cba",
		"namespace": "abc", " SIZE\r": "bac", "state": "cba", "class": "bca", "snapshot": "bca", "undelete": "cba",
	} {
		order, err := parseOrder(typed)
		if err != nil {
			t.Fatal(err)
		}
		slices.Reverse(list.Items)
		list.sort(order)
		if got := list.Items[0].Name + list.Items[1].Name + list.Items[2].Name; got != want {
			t.Errorf("--sort-by %q: got %s, want %s", typed, got, want)
		}
	}
	if _, err := parseOrder(".metadata.name"); !strings.Contains(fmt.Sprint(err), "Use one of namespace, name, workload") {
		t.Errorf("an unknown column gave %v", err)
	}
}

// BenchmarkList has all claims in one namespace, each with a StatefulSet of its own. Compare the time per claim.
func BenchmarkList(b *testing.B) {
	for _, claims := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(claims), func(b *testing.B) {
			cluster, sets := cache.New(), make([]facts.Workload, claims)
			for i := range claims {
				claim, pv := bound(fmt.Sprintf("data-db%d-0", i), "1Gi")
				cluster.Put(claim)
				cluster.Put(pv)
				sets[i].Object = diagnosis.Object{Kind: diagnosis.StatefulSet, Namespace: "shop", Name: fmt.Sprint("db", i)}
				sets[i].ClaimTemplates = []string{"data"}
			}
			f := facts.Of(cluster, facts.Extent{Own: own, Now: now})
			f.Workloads.Set("", sets)
			for b.Loop() {
				listClaims(f, "", labels.Everything())
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*claims), "µs/claim")
		})
	}
}
