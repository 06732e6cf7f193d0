package diagnose

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
)

// troubles add n stuck objects of one kind to a namespace.
var troubles = map[string]func(s *scene, n int){
	"kept claims, each with a waiting pod": func(s *scene, n int) {
		for i := range n {
			s.keep(fmt.Sprint("data-", i), fmt.Sprint("kept-", i))
			s.newPod(fmt.Sprint("app-", i), "", fmt.Sprint("data-", i))
		}
	},
	"kept claims, and a pod that names ten times as many missing ones": func(s *scene, n int) {
		var missing []string
		for i := range n {
			missing = append(missing, fmt.Sprint("missing-", i))
			if i%10 == 0 {
				s.keep(fmt.Sprint("data-", i), fmt.Sprint("kept-", i))
			}
		}
		s.newPod("app", "", missing...)
	},
	"Deployments that run on empty replacements": func(s *scene, n int) {
		for i := range n {
			name := fmt.Sprint("app", i)
			s.keep(name, "kept-"+name)
			s.pair(name, "vol-new"+name, zoneA)
			ownBy(s.newPod(name+"-7d9-x", "", name), "ReplicaSet", name+"-7d9")
			s.workloads = append(s.workloads, &appsv1.Deployment{ObjectMeta: meta("shop", name)})
		}
	},
	"StatefulSets that lack a pod": func(s *scene, n int) {
		for i := range n {
			set := &appsv1.StatefulSet{ObjectMeta: meta("shop", fmt.Sprint("db", i))}
			set.Spec.Replicas, set.Status.Replicas = new(int32(2)), 1
			set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: meta("", "data")}}
			ownBy(s.newPod(set.Name+"-0", "", "data-"+set.Name+"-0"), "StatefulSet", set.Name)
			s.workloads = append(s.workloads, set)
		}
	},
	"claims in an unfinished undelete": func(s *scene, n int) {
		for i := range n {
			name := fmt.Sprint("data-", i)
			_, pv := s.keep(name, fmt.Sprint("kept-", i))
			owner := moving.Owner{Claim: savedclaim.Claim{Namespace: "shop", Name: name}}
			moving.Record{
				Kind: moving.Undelete, Role: moving.Gives, ID: fmt.Sprint("id", i), From: owner, Began: *ago(time.Hour),
			}.Write(pv)
			s.newPod(fmt.Sprint("app-", i), "", name)
		}
	},
}

// costOfStatus returns what one status of the cluster allocates, and the least time that it takes in those runs.
func costOfStatus(t testing.TB, trouble func(*scene, int), n, runs int) (bytes float64, took time.Duration) {
	s := newScene()
	trouble(s, n)
	took = time.Hour
	for range runs {
		e := s.world(t)
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		began := time.Now()
		stuck := e.Status("").Stuck
		took = min(took, time.Since(began))
		runtime.ReadMemStats(&after)
		bytes = float64(after.TotalAlloc - before.TotalAlloc)
		if len(stuck) == 0 {
			t.Fatal("nothing is stuck")
		}
	}
	return bytes, took
}

// TestStatusGrowsWithTheTrouble counts allocated bytes, because they do not depend on the machine's load.
func TestStatusGrowsWithTheTrouble(t *testing.T) {
	for name, trouble := range troubles {
		small, _ := costOfStatus(t, trouble, 100, 1)
		large, _ := costOfStatus(t, trouble, 1000, 1)
		if large > 13*small { // Growing slices and maps take a little more than their share.
			t.Errorf("%s: ten times as many allocate %.1f times as much", name, large/small)
		}
	}
}

// BenchmarkStatus fails if the time for each object doubles. A scan for each object makes it ten times as long.
func BenchmarkStatus(b *testing.B) {
	for name, trouble := range troubles {
		b.Run(name, func(b *testing.B) {
			_, small := costOfStatus(b, trouble, 200, 5)
			_, large := costOfStatus(b, trouble, 2000, 5)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(large.Seconds(), "s-for-2000")
			b.ReportMetric(float64(large)/float64(small), "times-200")
			if large > 20*small {
				b.Errorf("2,000 take %s, and 200 take %s", large, small)
			}
		})
	}
}
