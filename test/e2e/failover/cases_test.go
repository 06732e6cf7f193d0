package failover_test

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

func deadNode(s site) {
	dead, spare := s.Machine("dead"), s.Machine("spare")
	db, other := s.Run(dead, "db"), s.Run(dead, "other")
	shareVolume, shareClaim := s.NFSVolume("share", "1Gi", s.Namespace), s.Claim("share", "1Gi", s.Namespace)
	s.Create(shareVolume, shareClaim)
	s.WaitBound(shareClaim)
	diskless := s.PodOn(dead.Name, "diskless", shareClaim.Name)
	s.Create(diskless)
	node := s.Node(dead.Name)
	foreign := corev1.Taint{Key: "example.com/pool", Value: "db", Effect: corev1.TaintEffectNoSchedule}
	s.Update(node, func() { node.Spec.Taints = append(node.Spec.Taints, foreign) })

	s.Cut(dead)
	s.Delete(db.Pod)
	next := s.Replace(db, spare)
	for _, pod := range []*corev1.Pod{db.Pod, next} {
		s.WaitEvent(pod, "FailoverHeld", dead.Instance+" runs", "stop it in the cloud")
	}
	s.Cloud.SetPower(dead.Instance, fakecloud.Stopping)
	s.WaitEvent(next, "FailoverHeld", "is stopping")
	s.Must(s.untouched(dead, db))
	explainNode := []string{"explain", "node/" + dead.Name}
	if said := s.Command(explainNode...).Stdout; !bed.Says(said, "pod "+s.Namespace+"/other with claim") {
		s.t.Errorf("explain does not name the node's pods and claims:\n%s", said)
	}

	s.Cloud.SetPower(dead.Instance, fakecloud.Stopped)
	s.WaitRunning(next)
	s.Must(s.Holds(spare, db))
	s.WaitGone(db.Pod)
	// Stock's pod GC also deletes a Terminating pod under the taint, and can be first. Only Moorage deletes the other.
	s.WaitGone(other.Pod)
	s.WaitEvent(other.Pod, "PodForceDeleted", dead.Instance, "stopped")
	s.WaitEvent(node, "FailoverFinished")
	s.Get(node)
	if !slices.Equal(node.Spec.Taints, []corev1.Taint{foreign}) || len(node.Status.VolumesInUse) > 0 {
		s.t.Errorf("the node is left with the taints %v and the volumes in use %v",
			node.Spec.Taints, node.Status.VolumesInUse)
	}
	if s.exists(diskless) == nil {
		s.t.Error("the taint went before the pod without a disk")
	}
	s.Until("explain to say what Moorage did", func() bool {
		said := s.Command(explainNode...).Stdout
		return bed.Says(said, "Moorage took the step PodForceDeleted") && bed.Says(said, "Its claims: "+s.Namespace+"/")
	})
	s.waitMetric(s.Moorage, "moorage_failovers_total", `stage="finished"`, positive)
	s.waitMetric(s.Moorage, "moorage_failover_forced_steps_total", `step="delete_pod"`, positive)
}

// consolidation passes only by skipping the six-minute timers, which outlast any wait of the bed.
func consolidation(s site) {
	gone, spare := s.Machine("gone"), s.Machine("spare")
	db := s.Run(gone, "db")
	gone.StopHeartbeat()
	s.ForceDelete(db.Pod)
	s.Delete(s.Node(gone.Name))
	next := s.Replace(db, spare)
	s.WaitEvent(next, "FailoverHeld", "is gone", gone.Instance+" runs")
	s.Must(s.Holds(gone, db))

	s.Cloud.SetPower(gone.Instance, fakecloud.Terminated)
	s.WaitRunning(next)
	s.Must(s.Holds(spare, db))
	s.Until("one VolumeAttachment to be left", func() bool { return len(s.Attachments(db.Volume)) == 1 })
}

// halfDoneByAnEarlierRelease begins with the taint that release 3ed667b set.
func halfDoneByAnEarlierRelease(s site) {
	dead := s.Machine("dead")
	db := s.RunStatefulSet("db")
	spare := s.Machine("spare")
	finish := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Detach, Disk: db.Disk}, Effect: fakecloud.Stall,
	})
	own := s.holdNodeWrite(dead, corev1.TaintNodeOutOfService)
	s.Kill(dead)
	s.Until("the taint to be sent", own.Reached)
	node := s.Node(dead.Name)
	s.Update(node, func() {
		node.Spec.Taints = []corev1.Taint{
			{
				Key: corev1.TaintNodeOutOfService, Value: "moorage", Effect: corev1.TaintEffectNoExecute,
				TimeAdded: new(metav1.Now()),
			},
		}
	})
	own.Lift()
	s.WaitFor(node, "to evict no more", func() bool {
		return len(node.Spec.Taints) == 1 && node.Spec.Taints[0].Effect == corev1.TaintEffectNoSchedule
	})
	finish()
	s.WaitMoved(db, spare)
	s.waitUntainted(dead)
}

func tolerantPod(s site) {
	dead := s.Machine("dead")
	db := s.RunStatefulSet("db", corev1.Toleration{Operator: corev1.TolerationOpExists})
	spare := s.Machine("spare")
	s.Kill(dead)
	s.WaitMoved(db, spare)
	s.waitUntainted(dead)
}

func podWithFinalizer(s site) {
	dead, spare := s.Machine("dead"), s.Machine("spare")
	db := s.Run(dead, "db")
	s.Update(db.Pod, func() { db.Pod.Finalizers = []string{"example.com/keep"} })
	s.Kill(dead)
	s.WaitPod(db.Pod, corev1.PodFailed)
	s.WaitRunning(s.Replace(db, spare))
	s.waitUntainted(dead)
}

func zoneDies(s site) {
	const size, limit = 4, 1
	var (
		nodes []*fakenode.Node
		dbs   []outage.Database
		lifts []func()
	)
	for i := range size {
		nodes = append(nodes, s.Machine(fmt.Sprint("n", i)))
		dbs = append(dbs, s.Run(nodes[i], fmt.Sprint("db", i)))
		lifts = append(lifts, s.Cloud.Inject(fakecloud.Fault{
			Call: fakecloud.Call{Op: fakecloud.Detach, Disk: dbs[i].Disk}, Effect: fakecloud.Stall,
		}))
	}
	changes, err := s.Clientset.CoreV1().Nodes().Watch(s.t.Context(),
		metav1.ListOptions{LabelSelector: corev1.LabelTopologyZone + "=" + s.Zone})
	s.Must(err)
	mostAtOnce := make(chan int, 1)
	go func() {
		most, tainted := 0, map[string]bool{}
		for change := range changes.ResultChan() {
			if node, isNode := change.Object.(*corev1.Node); isNode {
				delete(tainted, node.Name)
				if len(outage.OutOfService(node)) > 0 {
					tainted[node.Name] = true
				}
				most = max(most, len(tainted))
			}
		}
		mostAtOnce <- most
	}()

	for _, node := range nodes {
		s.Kill(node)
	}
	s.Until("all nodes but the cap to wait their turn", func() bool {
		waiting := slices.DeleteFunc(slices.Clone(dbs), func(db outage.Database) bool {
			return !s.said(db.Pod, "FailoverCapped") || s.exists(db.Pod) != nil
		})
		return len(waiting) == size-limit
	})
	for _, lift := range lifts {
		lift()
	}
	for i, db := range dbs {
		s.WaitGone(db.Pod)
		s.WaitDisk(db.Disk, "available")
		s.waitUntainted(nodes[i])
	}
	changes.Stop()
	if most := <-mostAtOnce; most != limit {
		s.t.Errorf("%d nodes of the zone were tainted at once, want %d", most, limit)
	}
}

func optOut(s site) {
	const label = "moorage.dev/failover"
	dead := s.AddNode(fakenode.Spec{Name: s.Name("dead"), Zone: s.Zone, Labels: map[string]string{label: "False"}})
	db := s.Run(dead, "db")
	s.Kill(dead)
	s.WaitEvent(db.Pod, "FailoverOptedOut", label, "kubectl taint node "+dead.Name)
	s.Consistently("the node to be left alone", settle, func() error { return s.untouched(dead, db) })

	// The operator's taint takes the place of Moorage's, and is not Moorage's to remove.
	node := s.Node(dead.Name)
	s.Update(node, func() {
		delete(node.Labels, label)
		node.Spec.Taints = []corev1.Taint{
			{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute},
		}
	})
	s.WaitGone(db.Pod)
	s.WaitDetached(db.Volume)
	s.Consistently("the operator's taint to stay", settle/2, func() error {
		if taints := outage.OutOfService(s.Node(dead.Name)); !slices.Equal(taints, []string{"nodeshutdown"}) {
			return fmt.Errorf("the taints are %q", taints)
		}
		return nil
	})
}

func hibernated(s site) {
	asleep := s.Machine("asleep")
	db := s.Run(asleep, "db")
	s.Cloud.(*ec2.Cloud).Hibernate(asleep.Instance)
	s.Cut(asleep)
	s.WaitEvent(db.Pod, "FailoverHeld", "hibernated")
	s.Consistently("the node to be left alone", settle, func() error { return s.untouched(asleep, db) })
}

func notFound(s site) {
	cloud := s.Cloud.(*ec2.Cloud)
	deleted, hidden := s.Machine("deleted"), s.Machine("hidden")
	freed, kept := s.Run(deleted, "freed"), s.Run(hidden, "kept")
	// This is how a machine and its disk look to the credentials of another account.
	cloud.RemoveDisk(kept.Disk)
	for _, node := range []*fakenode.Node{hidden, deleted} {
		cloud.RemoveInstance(node.Instance)
		s.Cut(node)
	}
	s.WaitEvent(kept.Pod, "FailoverHeld", "none of the node's disks", "credentials")
	s.WaitGone(freed.Pod)
	s.WaitDetached(freed.Volume)
	s.waitUntainted(deleted)
	s.Consistently("the pod of the hidden machine to stay", settle, func() error { return s.exists(kept.Pod) })
}
