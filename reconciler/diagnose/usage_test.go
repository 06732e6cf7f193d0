package diagnose

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/test/framework/golden"
)

// used returns the figures of a filesystem on a disk of 5Gi.
func used(percent int64) usage.Figures {
	const hundredth = 50 << 20
	return usage.Figures{
		At: ago(3 * time.Hour).Time, Capacity: 100 * hundredth,
		Bytes:  usage.Meter{Used: percent * hundredth, Free: (100 - percent) * hundredth},
		Inodes: usage.Meter{Used: 3300, Free: 324_380},
	}
}

func record(pv *corev1.PersistentVolume, figures usage.Figures) {
	usage.Record{Claim: pv.Spec.ClaimRef.UID, Figures: figures, Level: figures.Level(usage.Roomy)}.Write(pv)
}

// measure turns the duty on, and stores the figures of the scene's claim.
func (s *scene) measure(figures usage.Figures) {
	s.settings.Duties = []config.Duty{config.Bind, config.Grow}
	s.class.AllowVolumeExpansion, s.claim.Status.Capacity = new(true), size("5Gi")
	record(s.pv, figures)
}

func (s *scene) editRecord(edit func(*usage.Record)) {
	r := usage.Of(s.pv)
	edit(&r)
	r.Write(s.pv)
}

func (s *scene) setSize(text string) {
	s.claim.Status.Capacity, s.claim.Spec.Resources.Requests, s.pv.Spec.Capacity = size(text), size(text), size(text)
}

func (s *scene) markStale() { s.editRecord(func(r *usage.Record) { r.Stale = true }) }

func (s *scene) turnGrowOff() { s.settings.Duties = []config.Duty{config.Bind} }

func (s *scene) crashSilently() {
	s.measure(used(100))
	s.crash(corev1.ContainerStateTerminated{})
}

func (s *scene) unready(age time.Duration) {
	s.runContainer()
	s.pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: *ago(age)},
	}
}

func (s *scene) fail(age time.Duration) {
	s.crash(corev1.ContainerStateTerminated{FinishedAt: *ago(age)})
	s.pod.Status.Phase = corev1.PodFailed
}

// asReplica makes the scene's claim that of the first of three replicas.
func (s *scene) asReplica() *appsv1.StatefulSet {
	s.claim.Name, s.pv.Spec.ClaimRef.Name = "data-db-0", "data-db-0"
	s.pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = s.claim.Name
	ownBy(s.pod, "StatefulSet", "db")
	set := &appsv1.StatefulSet{ObjectMeta: meta("shop", "db")}
	set.Spec.Replicas, set.Status.Replicas = new(int32(3)), 3
	set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: meta("", "data")}}
	s.workloads, s.hasDetails = append(s.workloads, set), true
	// A question about one pod does not load the other replicas' claims.
	for _, name := range []string{"data-db-1", "data-db-2"} {
		other := s.claim.DeepCopy()
		other.ObjectMeta = meta("shop", name)
		s.detailsOnly = append(s.detailsOnly, other)
	}
	return set
}

func crashesAnd(change func(*scene)) func(*scene) {
	return func(s *scene) { s.crashSilently(); change(s) }
}

func limited(percent int64, change func(*scene)) func(*scene) {
	return func(s *scene) {
		s.measure(used(percent))
		s.class.Annotations[volume.AnnGrowLimit] = "50Gi"
		change(s)
	}
}

const (
	crashesOnFullDisk = "pod: crashes on a full disk"
	unreadyOnFullDisk = "pod: not ready on a full disk"
	quotaBlocks       = `claim "data" needs more room, but Moorage does not grow it, because ResourceQuota "team" ` +
		`allows no larger request. Raise the storage limit in ResourceQuota "team", in namespace "shop"`
)

var usageCases = []testCase{
	{"a claim with room", "pod/db-0", "pod: runs", isFine, func(s *scene) { s.measure(used(42)) }},
	{"the usage of a PV", "pv/pv-data", "pv: bound", isFine, func(s *scene) { s.measure(used(42)) }},
	{"a sample from the kubelet", "pvc/data", "pvc: bound", isFine, func(s *scene) {
		s.samples = map[types.UID]usage.Figures{s.claim.UID: used(42)}
	}},
	{"a claim that is filling", "pod/db-0", "pod: runs", isFine, func(s *scene) {
		figures := used(88)
		figures.Bytes.PerHour = 20 << 20
		s.measure(figures)
	}},
	{"a full disk under a Ready pod", "pod/db-0", "pod: runs", isFine, func(s *scene) { s.measure(used(100)) }},
	{"an event, for a restricted user", "pod/db-0", "pod: runs", isFine, func(s *scene) {
		s.measure(used(100))
		s.warn(s.claim, "DiskFull", "it is full")
		s.hide(facts.NeedStorage)
	}},

	{"a silent crash on a full disk", "pod/db-0", crashesOnFullDisk, stuck, (*scene).crashSilently},
	{"a silent crash without inodes", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		figures := used(20)
		figures.Inodes = usage.Meter{Used: 327_680}
		s.measure(figures)
	})},
	{"a crash, and a stale record", "pod/db-0", "pod: crashes", stuck, crashesAnd((*scene).markStale)},
	{"a crash, and a record without the duty", "pod/db-0", "pod: crashes", stuck, crashesAnd((*scene).turnGrowOff)},
	{"a crash, and a record without a leader", "pod/db-0", "pod: crashes", stuck,
		crashesAnd(func(s *scene) { s.abandon(own, config.LeaderLease) })},
	{"out of memory on a full disk", "pod/db-0", "pod: crashes", stuck,
		crashesAnd(func(s *scene) { s.crash(corev1.ContainerStateTerminated{Reason: "OOMKilled"}) })},
	{"a crash on a full disk that it only reads", "pod/db-0", "pod: crashes", stuck,
		crashesAnd(func(s *scene) { s.pod.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true })},
	{"a full share", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		s.measure(usage.Figures{At: now, Capacity: 1 << 40, Bytes: usage.Meter{Used: 1 << 40}})
	})},
	{"a full disk that Flux could delete", "pod/db-0", crashesOnFullDisk, stuck,
		crashesAnd(func(s *scene) { s.claim.Labels = map[string]string{"kustomize.toolkit.fluxcd.io/name": "shop"} })},
	{"a full disk of the largest size", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		s.measure(usage.Figures{At: now, Capacity: 63 << 40, Bytes: usage.Meter{Used: 63 << 40}})
		s.setSize("64Ti")
	})},
	{"a full filesystem on a disk that has grown", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		s.setSize("8Gi")
		s.claim.Annotations[growth.AnnResizedFrom] = "5Gi"
	})},
	{"a replica's full disk", "statefulset/db", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) { s.asReplica() })},
	{"another replica is already larger", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		s.asReplica()
		s.detailsOnly[0].(*corev1.PersistentVolumeClaim).Status.Capacity = size("20Gi")
	})},
	{"a full disk during a pause", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd((*scene).pause)},
	{"a quota for one replica", "pod/db-0", crashesOnFullDisk, stuck, crashesAnd(func(s *scene) {
		s.asReplica()
		quota := &corev1.ResourceQuota{ObjectMeta: meta("shop", "team")}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("20Gi")}
		quota.Status.Used = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("15Gi")}
		s.detailsOnly = append(s.detailsOnly, quota)
	})},

	{"no space, and the figures agree", "pod/db-0", crashesOnVolume + " (DiskFull)", stuck,
		func(s *scene) { s.fillDisk(); s.measure(used(100)) }},
	{"no space, but the claim has room", "pod/db-0", crashesOnVolume + " (claims have room)", stuck,
		func(s *scene) { s.fillDisk(); s.measure(used(40)) }},
	{"the figures tell which volume is full", "pod/db-0", crashesOnVolume + " (DiskFull)", stuck,
		func(s *scene) { s.fillDisk(); s.addLogVolume(); s.measure(used(100)) }},

	{"not ready on a full disk", "pod/db-0", unreadyOnFullDisk, stuck,
		func(s *scene) { s.measure(used(100)); s.unready(5 * time.Minute) }},
	{"not ready for a moment", "pod/db-0", unreadyOnFullDisk, waits,
		func(s *scene) { s.measure(used(100)); s.unready(time.Minute) }},
	{"not ready on a disk with room", "pod/db-0", "pod: runs", isFine,
		func(s *scene) { s.measure(used(60)); s.unready(5 * time.Minute) }},
	{"a pod that failed silently on a full disk", "pod/db-0", "pod: failed (DiskFull)", isIdle,
		func(s *scene) { s.measure(used(100)); s.markStale(); s.fail(3 * time.Hour) }},

	{"growth with room", "pvc/data", "pvc: bound", isFine, limited(42, func(*scene) {})},
	{"growth that the claim sets", "pvc/data", "pvc: bound", isFine, limited(42, func(s *scene) {
		s.claim.Annotations[volume.AnnGrowLimit], s.claim.Annotations[volume.AnnGrowAt] = "20Gi", "70%"
	})},
	{"growth that the claim turns off", "pvc/data", "pvc: bound", isFine,
		limited(42, func(s *scene) { s.claim.Annotations[volume.AnnGrowLimit] = "off" })},
	{"growth in progress", "pvc/data", "pvc: resize pending", waits,
		limited(85, func(s *scene) { s.resize(corev1.PersistentVolumeClaimControllerResizeInProgress) })},
	{"growth at its limit", "pod/db-0", "pod: runs", isFine,
		limited(96, func(s *scene) { s.class.Annotations[volume.AnnGrowLimit] = "5Gi" })},
	{"growth that is blocked", "pvc/data", "pvc: bound", isFine,
		limited(85, func(s *scene) { s.warn(s.claim, "GrowthBlocked", quotaBlocks) })},
	{"growth that the class forbids", "pvc/data", "pvc: bound", isFine,
		limited(42, func(s *scene) { s.class.AllowVolumeExpansion = nil })},
	{"growth that is paused", "pvc/data", "pvc: bound", isFine, limited(85, (*scene).pause)},
	{"growth without the duty", "pvc/data", "pvc: bound", isFine, limited(85, (*scene).turnGrowOff)},
	{"a malformed limit", "pvc/data", "pvc: bound", isFine,
		limited(42, func(s *scene) { s.class.Annotations[volume.AnnGrowLimit] = "500" })},
	{"a malformed size", "statefulset/db", "workload: has its pods", isFine,
		func(s *scene) { s.asReplica().Annotations[growth.AnnSize] = "data=big" }},
	{"a malformed threshold", "pod/db-0", "pod: runs", isFine,
		limited(42, func(s *scene) { s.claim.Annotations[volume.AnnGrowAt] = "eighty" })},
}

func TestAPodThatFailedLongBeforeItsDiskFilledIsNotBlamedOnIt(t *testing.T) {
	s := newScene()
	s.measure(used(100))
	s.fail(48 * time.Hour)
	if f := s.world(t).Verdict(diagnosis.ObjectOf(diagnosis.Pod, s.pod)); strings.Contains(f.Cause, "full") {
		t.Error(f.Cause)
	}
}

func TestOnlyACurrentEventSaysThatGrowthIsBlocked(t *testing.T) {
	for name, set := range map[string]func(*scene){
		"it is no longer repeated": func(s *scene) { s.events[0].LastTimestamp = *ago(50 * time.Minute) },
		"a raise has followed":     func(s *scene) { s.inform(s.claim, "Growing", "growing", time.Second) },
		"files were deleted":       func(s *scene) { s.measure(used(30)) },
		"the disk has changed": func(s *scene) {
			s.editRecord(func(r *usage.Record) { r.Disk.Changes = []time.Time{now} })
		},
	} {
		s := newScene()
		limited(78, func(s *scene) { s.warn(s.claim, "GrowthBlocked", quotaBlocks) })(s)
		before := s.world(t).check.Growth(s.claim).State
		set(s)
		if after := s.world(t).check.Growth(s.claim).State; before != diagnosis.Blocked || after != diagnosis.Watching {
			t.Errorf("%s: the state goes from %s to %s", name, before, after)
		}
	}
}

func TestStatusWithUsage(t *testing.T) {
	s := newScene()
	s.crashSilently()
	for i, percent := range []int64{100, 100, 100, 96, 10, 20, 30, -1} {
		claim, pv := s.pair(fmt.Sprint("files-", i), "", zoneA)
		pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle = "files.example.com", claim.Name
		pod := s.newPod(fmt.Sprint("web-", i), "n2", claim.Name)
		pod.Status.Phase = corev1.PodRunning
		if percent == 100 {
			pod.Status.ContainerStatuses = s.pod.Status.ContainerStatuses
		}
		figures := used(percent)
		if i == 1 { // Full disks of different sizes are one cause.
			figures.Bytes.Used, figures.Capacity = 6<<30, 6<<30
			pv.Spec.Capacity, claim.Spec.Resources.Requests = size("6Gi"), size("6Gi")
		}
		if percent >= 0 {
			record(pv, figures)
		}
	}
	s.add(&storagev1.CSIDriver{
		ObjectMeta: meta("", "files.example.com"), Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	status := s.world(t).Status("shop")
	if len(status.Stuck) != 4 || len(status.Causes) != 1 {
		t.Errorf("%d objects are stuck, with %d causes", len(status.Stuck), len(status.Causes))
	}
	golden.Check(t, "testdata/usage.txt", status.Text(terminal.Style{}))
}

// The names in this file are a promise to scripts.
func TestUsageAsJSON(t *testing.T) {
	s := newScene()
	limited(0, func(s *scene) { s.class.Annotations[volume.AnnGrowAt] = "90%" })(s)
	figures := used(88)
	figures.Bytes.PerHour = 20 << 20
	s.measure(figures)
	report, err := s.world(t).Explain(diagnosis.ObjectOf(diagnosis.Claim, s.claim))
	if err != nil {
		t.Fatal(err)
	}
	report.Chain.Links = nil
	text, err := json.MarshalIndent(struct {
		Chain  diagnosis.Link
		Status []diagnosis.ClaimUsage
	}{report.Chain, s.world(t).Status("").Usage}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/usage.json", string(text)+"\n")
}
