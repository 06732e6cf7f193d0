package waste

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func TestADisksTypeIsShownOnlyIfItsClassDescribesIt(t *testing.T) {
	type (
		pv         = corev1.PersistentVolume
		class      = storagev1.StorageClass
		parameters = map[string]string
	)
	asking := func(p parameters) func(*pv, *class) { return func(_ *pv, sc *class) { sc.Parameters = p } }
	for name, c := range map[string]struct {
		set  func(*pv, *class)
		want Disk
	}{
		"the default":   {asking(nil), Disk{"gp3", 3000}},
		"fixed IOPS":    {asking(parameters{"type": "io2", "iops": "4000"}), Disk{"io2", 4000}},
		"IOPS per GiB":  {asking(parameters{"type": "io1", "iopsPerGB": "10"}), Disk{"io1", 1000}},
		"a hard disk":   {asking(parameters{"type": "sc1"}), Disk{"sc1", 0}},
		"a wrong class": {asking(parameters{"type": "gp9"}), Disk{}},
		"Cinder": {func(v *pv, sc *class) {
			v.Spec.CSI.Driver, sc.Provisioner = string(cloud.Cinder), string(cloud.Cinder)
			sc.Parameters = parameters{"type": "ssd"}
		}, Disk{"ssd", 0}},
		"a static volume":     {func(v *pv, _ *class) { v.Annotations = nil }, Disk{}},
		"a modified volume":   {func(v *pv, _ *class) { v.Spec.VolumeAttributesClassName = new("faster") }, Disk{}},
		"a recreated class":   {func(_ *pv, sc *class) { sc.CreationTimestamp = metav1.Now() }, Disk{}},
		"a deleted class":     {func(_ *pv, sc *class) { sc.Name = "other" }, Disk{}},
		"another provisioner": {func(_ *pv, sc *class) { sc.Provisioner = "example.com/disks" }, Disk{}},
	} {
		v := &pv{ObjectMeta: metav1.ObjectMeta{Annotations: parameters{storagehelpers.AnnDynamicallyProvisioned: "x"}}}
		v.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "vol-1"}
		v.Spec.StorageClassName = "fast"
		v.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("100Gi")}
		sc := &class{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: string(cloud.EBS)}
		c.set(v, sc)
		if got := diskOf(facts.Of(cache.New(sc), facts.Extent{}), v); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestOrphansCountForTheNamespaceOfTheirClaim(t *testing.T) {
	// The first two orphans have only the fields of the first release's report.
	report, err := drift.Decode(`{"version":1,"totalOrphans":4,"orphans":[
		{"disk":"vol-1","name":"pvc-gone","zone":"a","sizeGiB":1,"created":"2030-01-01T00:00:00Z"},
		{"disk":"vol-2","name":"pvc-1234","zone":"a","sizeGiB":2,"created":"2030-01-01T00:00:00Z"},
		{"disk":"vol-3","sizeGiB":4,"claimNamespace":"shop","claimName":"logs","type":"io2","iops":500},
		{"disk":"vol-4","sizeGiB":8,"claimNamespace":"blog","claimName":"db"}]}`)
	if err != nil {
		t.Fatal(err)
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "1234"}}
	f := facts.Of(cache.New(claim), facts.Extent{})
	f.Drift = &report
	l := findWaste(f, "")
	if want := []Total{{"blog", 1, 8 << 30}, {"shop", 2, 6 << 30}, {"", 1, 1 << 30}}; !slices.Equal(l.Namespaces, want) {
		t.Errorf("the totals are %v, want %v", l.Namespaces, want)
	}
	for i, want := range []string{"claim blog/db", "claim shop/logs", "claim shop/data", `as "pvc-gone"`} {
		if !strings.Contains(l.Items[i].Why, want) {
			t.Errorf("got %q, want %q", l.Items[i].Why, want)
		}
	}
	if got := l.Items[1].Disk; got != (Disk{"io2", 500}) {
		t.Errorf("the disk is %v", got)
	}
}

func TestOnlyATrueUnusedConditionGivesTheIdleTime(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for status, want := range map[corev1.ConditionStatus]time.Time{corev1.ConditionTrue: at, corev1.ConditionFalse: {}} {
		claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}}
		claim.Status.Phase = corev1.ClaimBound
		claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
			{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
			{Type: "Unused", Status: status, LastTransitionTime: metav1.NewTime(at)},
		}
		if got := findWaste(facts.Of(cache.New(claim), facts.Extent{}), "shop").Items[0].IdleSince; !got.Equal(want) {
			t.Errorf("with Unused=%s the claim is idle since %v, want %v", status, got, want)
		}
	}
}
