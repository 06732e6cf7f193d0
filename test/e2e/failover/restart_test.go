package failover_test

import (
	"bytes"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// In these cases one of Moorage's writes is held on the wire while the machine comes back. That write may land, and no
// later forced step may follow it.

func (s site) holdNodeWrite(node *fakenode.Node, containing string) *apiproxy.Rule {
	return s.Proxy.Hold(apiproxy.Match{
		Verb: apiproxy.Patch, Resource: "nodes", Name: node.Name, When: func(r apiproxy.Request) bool {
			return bytes.Contains(r.Body, []byte(containing))
		},
	})
}

func (s site) restart(node *fakenode.Node) {
	s.Cloud.SetPower(node.Instance, fakecloud.Running)
	s.Must(node.Resume(s.t.Context()))
}

// restartAtTaint has only the cloud to go by: the kubelet is not up yet.
func restartAtTaint(s site) {
	node := s.Machine("node")
	db := s.Run(node, "db")
	taint := s.holdNodeWrite(node, corev1.TaintNodeOutOfService)
	s.Kill(node)
	s.Until("the taint to be sent", taint.Reached)
	s.Cloud.SetPower(node.Instance, fakecloud.Running)
	taint.Lift()
	s.WaitEvent(s.Node(node.Name), "FailoverCalledOff")
	s.WaitEvent(db.Pod, "FailoverHeld", node.Instance+" runs")
	s.Consistently("the node to be left alone", settle, func() error { return s.untouched(node, db) })
}

// staleCloudRead has only the Lease to go by: the cloud goes on saying "stopped" of a machine whose kubelet is back.
func staleCloudRead(s site) {
	node := s.Machine("node")
	db := s.Run(node, "db")
	taint := s.holdNodeWrite(node, corev1.TaintNodeOutOfService)
	s.Kill(node)
	s.Until("the taint to be sent", taint.Reached)
	s.renew(node, time.Now())
	taint.Lift()
	s.WaitFor(s.Node(node.Name), "to have its failover called off", func() bool {
		s.renew(node, time.Now())
		return s.said(s.Node(node.Name), "FailoverCalledOff")
	})
	s.Consistently("the node to be left alone", settle, func() error {
		s.renew(node, time.Now())
		return s.untouched(node, db)
	})
}

// restartAtDeletion also leaves Moorage's taint on a running machine whose pod is gone and whose disk is mounted.
func restartAtDeletion(s site) {
	node := s.Machine("node")
	first, second := s.Run(node, "a"), s.Run(node, "b")
	mounted := s.Nodes.HoldUnmount(fakenode.Named(first.Pod))
	deletion := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Delete, Resource: "pods", Namespace: s.Namespace})
	s.Kill(node)
	s.Until("the deletion to be sent", deletion.Reached)
	untaint := s.holdNodeWrite(node, `"taints"`)
	s.restart(node)
	deletion.Lift()
	s.WaitGone(first.Pod)
	s.Until("the taint's removal to be sent", untaint.Reached)
	if s.beside {
		s.Until("stock to act on the taint", func() bool { return s.Attachments(first.Volume)[0].DeletionTimestamp != nil })
	}
	s.Consistently("the mounted disk to stay", settle,
		func() error { return errors.Join(s.Holds(node, first), s.exists(second.Pod)) })

	untaint.Lift()
	s.waitUntainted(node)
	mounted.Release()
	s.WaitDetached(first.Volume)
	s.Must(s.untouched(node, second))
}

func restartAtClearing(s site) {
	node := s.Machine("node")
	db := s.Run(node, "db")
	mounted := s.Nodes.HoldUnmount(fakenode.Named(db.Pod))
	clearing := s.holdNodeWrite(node, "volumesInUse")
	s.Kill(node)
	s.Until("the clearing to be sent", clearing.Reached)
	if s.beside {
		s.WaitDetached(db.Volume) // Stock needs only the taint, and takes the disk while the machine is still off.
	}
	s.restart(node)
	clearing.Lift()
	s.waitUntainted(node)
	if s.said(s.Node(node.Name), "VolumesInUseCleared") {
		s.t.Error("the report of a kubelet that is back was cleared")
	}
	if !s.beside {
		s.Consistently("the mounted disk to stay", settle, func() error { return s.Holds(node, db) })
	}
	mounted.Release()
	s.WaitDetached(db.Volume)
}

func restartDuringDetach(s site) {
	node := s.Machine("node")
	db := s.RunStatefulSet("db")
	spare := s.Machine("spare")
	finish := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Detach, Disk: db.Disk}, Effect: fakecloud.Stall,
	})
	s.Kill(node)
	s.Until("the detach to begin", func() bool { return s.Holds(node, db) != nil })
	s.restart(node)
	finish()
	s.WaitMoved(db, spare)
	s.waitUntainted(node)
	s.Run(node, "later")
}
