package diagnose

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
)

func (s *scene) silenceNode() {
	s.nodes[0].Status.Conditions[0] = corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: *ago(12 * time.Minute),
	}
}

func deadNode(s *scene) {
	s.silenceNode()
	s.runContainer()
	s.pod.DeletionTimestamp = ago(7 * time.Minute)
	s.newPod("db-1", "n2", "data")
}

func failoverSays(why reason.Code, message string) func(*scene) {
	return func(s *scene) {
		deadNode(s)
		s.settings.Duties, s.nodes[0].Spec.ProviderID = config.Duties, "aws:///us-east-1a/i-n1"
		s.warn(s.nodes[0], why.Name, message)
	}
}

func failedOver(s *scene) {
	s.unused()
	s.remove(s.nodes[0])
	var entries []history.Entry
	for i := range 9 {
		entries = append(entries, history.Entry{
			At: ago(time.Duration(20-i) * time.Minute).Time, Reason: "ForceDetach", Message: fmt.Sprint("detached disk ", i),
			Objects: []string{"Node n1", fmt.Sprint("PersistentVolumeClaim shop/data-", i)},
		})
	}
	text, _ := history.Append("", append(entries, history.Entry{At: now, Reason: "Other", Objects: []string{"Node n10"}}))
	s.add(&corev1.ConfigMap{ObjectMeta: meta(own, history.ConfigMapName), Data: map[string]string{history.Key: text}})
}

var nodeCases = []testCase{
	{"a healthy node", "node/n1", "node: Ready", isFine, func(*scene) {}},
	{"an empty node", "node/n2", "node: has no disks", isIdle, func(*scene) {}},
	{"a node that was failed over", "node/n1", "node: has no disks", isIdle, failedOver},
	{"a gone node's disk is being detached", "node/n1", "node: gone", isFine, func(s *scene) {
		s.removeNode()
		s.va.DeletionTimestamp = ago(15 * time.Second)
	}},
	{"out of service", "node/n1", "node: failing over", waits, func(s *scene) {
		s.silenceNode()
		s.nodes[0].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		s.remove(s.pod)
		s.va.DeletionTimestamp = ago(15 * time.Second)
	}},
	{"a dead node, on stock", "pod/db-1", "node: not Ready", stuck, func(s *scene) { deadNode(s); s.settings = nil }},
	{"a dead node itself", "node/n1", "node: not Ready", stuck, deadNode},
	{"a hung node", "pod/db-1", "node: failover held", stuck,
		failoverSays(reason.FailoverHeld, "the cloud says that machine i-n1 runs")},
	{"too many nodes are failing over", "pod/db-1", "node: failover held", stuck,
		failoverSays(reason.FailoverCapped, "machine i-n1 is off, and waits its turn")},
	{"a node that opted out", "pod/db-1", "node: failover held", stuck,
		failoverSays(reason.FailoverOptedOut, "machine i-n1 is off, but its node has opted out of failover")},
	{"a machine that cannot be stopped", "pod/db-1", "node: failover held", stuck,
		failoverSays(reason.FenceHeld, "machine i-n1 is a Spot Instance, which can only be terminated")},
	{"a pause holds a failover", "pod/db-1", "node: paused", stuck, func(s *scene) {
		failoverSays(reason.Paused, "Moorage is paused, and does not fail the node over")(s)
		s.pause()
	}},
	{"a DaemonSet keeps a disk", "node/n1", "node: drained but for DaemonSets", waits, func(s *scene) {
		ownBy(s.pod, "DaemonSet", "logs")
		s.nodes[0].Spec.Unschedulable = true
	}},
	{"a DaemonSet keeps a deleted node", "node/n1", "node: drained but for DaemonSets", stuck, func(s *scene) {
		ownBy(s.pod, "DaemonSet", "logs")
		s.nodes[0].Spec.Unschedulable = true
		markDeleted(s.nodes[0], "karpenter.sh/termination")
	}},
}
