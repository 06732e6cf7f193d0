package grow

import (
	"context"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

const gib = class.GiB

// scene is one EBS claim of a StatefulSet, with the duty's real gather and decide, on a virtual clock.
type scene struct {
	tb    testing.TB
	now   time.Time
	began time.Time
	seen  *readings

	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	class *storagev1.StorageClass
	// What a read of the terms finds.
	owner   growth.Owner
	ceiling growth.Ceiling

	record  *engine.Record
	version int
	// writes has every step that has changed an object.
	writes []engine.Step
}

func sized(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *growth.Quantity(bytes)}
}

func newScene(tb testing.TB, size int64, limit string) *scene {
	s := &scene{tb: tb, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), ceiling: growth.NoCeiling}
	s.changeLeader()
	s.class = &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "gp3", Annotations: map[string]string{volume.AnnGrowLimit: limit}},
		Provisioner: string(cloud.EBS), AllowVolumeExpansion: new(true),
	}
	s.claim = &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data-db-0", UID: "claim", Annotations: map[string]string{}},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &s.class.Name, VolumeName: "pv",
			Resources: corev1.VolumeResourceRequirements{Requests: sized(size)},
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: sized(size)},
	}
	s.pv = &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", Annotations: map[string]string{}}}
	s.pv.Spec.Capacity = sized(size)
	s.pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "vol-0a1b2c3d"}
	volume.PointAt(s.pv, s.claim)
	return s
}

func (s *scene) changeLeader() {
	s.began, s.seen = s.now, newReadings()
	s.record = engine.NewRecord(func() time.Time { return s.now }, s.now)
}

func (s *scene) request() int64 { return s.claim.Spec.Resources.Requests.Storage().Value() }

// fakeTerms has the name of the real request, so that the gather finds its result.
type fakeTerms struct {
	readTerms
	answer terms
}

func (f fakeTerms) Send(context.Context, engine.Clients) (terms, error) { return f.answer, nil }

// settle decides until the pass ends, and returns its last step.
func (s *scene) settle() engine.Step {
	s.tb.Helper()
	for range 10 {
		s.claim.ResourceVersion = strconv.Itoa(s.version)
		cluster := cache.New(s.claim, s.pv)
		if s.class != nil {
			cluster.Put(s.class)
		}
		pass := engine.Pass{Record: s.record, Live: cache.Live{cache.RefOf(s.claim): s.claim.UID}}
		snap := gather(cluster, s.seen, s.began, client.ObjectKeyFromObject(s.claim), pass, s.now)
		step := decide(snap, s.now)
		switch changed := step.New.(type) {
		case *corev1.PersistentVolume:
			s.pv, s.writes = changed, append(s.writes, step)
		case *corev1.PersistentVolumeClaim:
			s.claim, s.writes = changed, append(s.writes, step)
			s.version++
		default:
			if step.Ends() {
				return step
			}
			answer := fakeTerms{snap.readTerms, terms{s.claim.ResourceVersion, s.owner, s.ceiling}}
			_ = s.record.Send(s.tb.Context(), engine.Clients{}, engine.Query(answer, step.Why)) // It cannot fail.
		}
	}
	s.tb.Fatal("the decisions did not settle")
	return engine.Step{}
}

// report gives the duty a new sample.
func (s *scene) report(figures usage.Figures) engine.Step {
	s.tb.Helper()
	figures.At = s.now
	s.seen.add("n1", kubeletstats.Sample{Claim: s.claim, Figures: figures}, s.now)
	return s.settle()
}

// ext4 returns the figures of a filesystem on a disk of some size.
func ext4(size, used, files int64) usage.Figures {
	capacity, inodes := size/40*39, size/(16<<10)
	return usage.Figures{
		Capacity: capacity, Bytes: usage.Meter{Used: used, Free: capacity - used},
		Inodes: usage.Meter{Used: files, Free: inodes - files},
	}
}
