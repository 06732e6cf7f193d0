package waste

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// emptyDisk has 500Gi, is 300 days old, and is 4% full.
type emptyDisk struct {
	pv     *corev1.PersistentVolume
	class  *storagev1.StorageClass
	record usage.Record
	now    time.Time
}

func wasteOf(change func(*emptyDisk)) List {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	meta := metav1.ObjectMeta{Name: "data", UID: "uid", CreationTimestamp: metav1.NewTime(now.Add(-300 * usage.Day))}
	d := &emptyDisk{
		pv: &corev1.PersistentVolume{ObjectMeta: meta}, now: now,
		class: &storagev1.StorageClass{ObjectMeta: meta, Provisioner: string(cloud.EBS)},
		record: usage.Record{Claim: "uid", Figures: usage.Figures{
			At: now, Capacity: 500 * class.GiB, Bytes: usage.Meter{Used: 20 * class.GiB, Free: 480 * class.GiB},
			Inodes: usage.Meter{Used: 1, Free: 99},
		}},
	}
	d.pv.Spec.ClaimRef = volume.ClaimRef("shop", "data", "uid")
	d.pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("500Gi")}
	meta.Namespace = "shop"
	claim, pod := &corev1.PersistentVolumeClaim{ObjectMeta: meta}, &corev1.Pod{ObjectMeta: meta}
	claim.Spec.VolumeName, claim.Spec.StorageClassName, claim.Status.Phase = "data", new("data"), corev1.ClaimBound
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
	}}}
	change(d)
	d.record.Write(d.pv)
	f := facts.Of(cache.New(d.pv, d.class, claim, pod), facts.Extent{Now: now})
	f.Installed, f.Settings.Duties = true, []config.Duty{config.Grow}
	return findWaste(f, "shop")
}

func TestOversized(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*emptyDisk)
		// enoughGiB is 0 for a disk that is not listed.
		enoughGiB int64
	}{
		"mostly empty":    {func(*emptyDisk) {}, 44},
		"filling slowly":  {func(d *emptyDisk) { d.record.Bytes.PerHour = 64 << 20 }, 130},
		"a smallest size": {func(d *emptyDisk) { d.class.Parameters = map[string]string{"type": "st1"} }, 125},
		"filling quickly": {func(d *emptyDisk) { d.record.Bytes.PerHour = class.GiB }, 0},
		"many inodes":     {func(d *emptyDisk) { d.record.Inodes = usage.Meter{Used: 40, Free: 60} }, 0},
		"young":           {func(d *emptyDisk) { d.pv.CreationTimestamp.Time = d.now.Add(-6 * usage.Day) }, 0},
		"just grown":      {func(d *emptyDisk) { d.record.Disk.Changes = []time.Time{d.now} }, 0},
		"stale":           {func(d *emptyDisk) { d.record.Stale = true }, 0},
		"unknown":         {func(d *emptyDisk) { d.record = usage.Record{} }, 0},
		"a share":         {func(d *emptyDisk) { d.pv.Spec.NFS = &corev1.NFSVolumeSource{} }, 0},
		"ReadWriteMany": {func(d *emptyDisk) {
			d.pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
		}, 0},
	} {
		var enough int64
		l := wasteOf(c.change)
		for _, o := range l.Oversized {
			enough += o.EnoughBytes
		}
		if enough != c.enoughGiB*class.GiB || enough > 0 && l.OversizedSavingBytes != 500*class.GiB-enough {
			t.Errorf("%s: got %+v, want %dGi to be enough", name, l, c.enoughGiB)
		}
	}
}

// A script may pass the items, or the names that -o name prints, to kubectl delete.
func TestADiskInUseIsNeverAmongTheUnused(t *testing.T) {
	l := wasteOf(func(*emptyDisk) {})
	text := l.Text(terminal.Style{})
	t.Log("\n" + text)
	if len(l.Oversized) != 1 || len(l.Items)+len(l.Objects())+len(l.Namespaces) > 0 || l.TotalBytes > 0 ||
		strings.Contains(text, "before you delete") {
		t.Errorf("%+v", l)
	}
}
