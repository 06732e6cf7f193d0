package main

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/framework/outage"
)

// exitStuck is how moorage explain ends for an object that is stuck.
const exitStuck = 2

var finale = story{"failover", "A machine powered off, and its database's disk never left it", failover}

func failover(stage founding.Stage) {
	s, note := outage.Site{Bed: stage.Bed, Zone: "us-east-1c"}, stage.Note
	first := s.Machine("c1")
	db := s.RunStatefulSet("postgres")
	second := s.Machine("c2")
	note("pod %s runs on %s with disk %s. That machine is now powered off, and nobody tells Kubernetes",
		db.Pod.Name, first.Name, db.Disk)
	s.Cloud.SetPower(first.Instance, fakecloud.Stopped)
	died := time.Now()
	note("%s", s.WaitEvent(s.Node(first.Name), "FailoverStarted").Message)
	db.Pod = s.WaitMoved(db, second)
	note("the pod runs on %s with its disk, %.0f s after the power-off", second.Name, time.Since(died).Seconds())

	s.Cloud.SetPower(first.Instance, fakecloud.Running)
	// The failover ends as finished or as called off, depending on whether the kubelet reports its old mount first.
	back := s.Node(first.Name)
	s.WaitFor(back, "to lose its taint", func() bool { return len(back.Spec.Taints) == 0 })
	s.Cut(second)
	s.Delete(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "postgres"}})
	s.WaitFor(db.Pod, "to be Terminating", func() bool { return db.Pod.DeletionTimestamp != nil })
	stuck := s.Replace(db, first)
	note("%s is back. Now %s is cut off while its machine runs on, and pod %s wants the disk. Moorage must not move it",
		first.Name, second.Name, stuck.Name)
	s.WaitEvent(stuck, "FailoverHeld")
	s.Must(s.Holds(second, db))
	result := s.Command("explain", "pod/"+stuck.Name, "-n", s.Namespace)
	note("$ moorage explain pod/%s -n %s\n%s", stuck.Name, s.Namespace, strings.TrimSpace(result.Stdout+result.Stderr))
	if result.ExitCode != exitStuck || !strings.Contains(result.Stdout, second.Name) {
		s.T().Errorf("moorage explain should name node %s and exit with %d, but exited with %d",
			second.Name, exitStuck, result.ExitCode)
	}

	// A cluster that is kept must not offer the examples a node that is cut off.
	s.Must(second.Resume(s.T().Context()))
	s.Delete(stuck)
	s.WaitGone(stuck, db.Pod)
	s.WaitDetached(db.Volume)
	s.Delete(s.Node(first.Name), s.Node(second.Name))
}
