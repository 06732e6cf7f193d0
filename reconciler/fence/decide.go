package fence

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/reconciler/failover"
)

// pollInterval is how often a silent machine's power state is read, and how often a stopped machine's pods are checked.
const pollInterval = 4 * time.Second

var controlPlaneLabels = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

func decide(s snapshot, now time.Time) engine.Step {
	others := []engine.Step{s.followFailedStops(now), s.removeIntents()}
	for _, m := range s.silent {
		others = append(others, s.decideMachine(m, now))
	}
	return engine.Combine(s.followLastStop(now), others...)
}

// readAgain waits for a machine's next scheduled reading.
func readAgain(id cloud.InstanceID, now time.Time, why reason.Reason) engine.Step {
	step := engine.WaitUntil(now.Truncate(pollInterval).Add(pollInterval), why)
	if id == "" {
		return step
	}
	return step.Awaiting(engine.Await{Instance: id, After: now.Truncate(pollInterval).Add(pollInterval)})
}

func (s snapshot) decideMachine(m machine, now time.Time) engine.Step {
	failed, hasFailed := s.record.FailedStop(m.Machine.Node, m.Machine.Instance)
	switch wait, held := s.waitForConditions(m, now); {
	case held && s.hasTurn(m) && s.lastUnsent():
		return s.giveTurnBack()
	case held:
		return wait
	case s.hasTurn(m):
		return s.continueStop(m, now)
	case hasFailed:
		return s.retryFailedStop(m, failed, now)
	case s.lastUnsent(): // The cloud may refuse that stop in a moment, so it is too early to report a hold.
		return m.wait(now)
	case s.whyNotItsTurn(m, now) != "":
		return m.hold(s.whyNotItsTurn(m, now), now)
	default:
		return s.takeTurn(m, stops.Failure{}, now)
	}
}

// waitForConditions returns a wait unless everything but the turn allows a machine's stop.
func (s snapshot) waitForConditions(m machine, now time.Time) (wait engine.Step, held bool) {
	wait, due := m.wait(now), m.since.Add(s.settings.Fence.After)
	switch power := m.power.Value; {
	case now.Before(due) || !m.surveyed:
		return engine.Combine(wait, engine.WaitUntil(due, wait.Why)), true
	case m.power.Err != nil || m.power.At.Before(m.Heartbeat.MissedAt):
		return wait, true
	case power.Power != cloud.Running && (!power.Stopping || !s.wasSentStop(m)):
		return wait, true // The failover duty reports the machine's state in the cloud.
	}
	switch cause := s.whyNotStop(m, now); {
	case cause != "" && s.settings.Does(config.Fence):
		return m.hold(cause, now), true
	case cause != "":
		return wait, true
	case !m.cluster.mostRenewing() || !m.zone.mostRenewing():
		return wait, true // The next reads of the other nodes' Leases show whether they are silent.
	case !s.settings.Does(config.Fence):
		why := reason.FenceNotEnabled.Withf("%s. With fence among its --duties, Moorage would now stop it", m.silence())
		return readAgain(m.Machine.Instance, now, why).WithEvent(m.Node), true
	default:
		return engine.Step{}, false
	}
}

// Exempts reports whether a node's labels keep its machine from being stopped.
func Exempts(node *corev1.Node) bool { return optsOut(node) || isControlPlane(node) }

func optsOut(node *corev1.Node) bool {
	return failover.OptsOut(node, Label) || failover.OptsOut(node, failover.LabelFailover)
}

func isControlPlane(node *corev1.Node) bool {
	return slices.ContainsFunc(controlPlaneLabels,
		func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) })
}

// whyNotStop returns why a machine must not be stopped although --fence-after has passed, or "".
func (s snapshot) whyNotStop(m machine, now time.Time) string {
	node := m.Node
	hasDisk := slices.ContainsFunc(m.CloudDisks,
		func(d failover.CloudDisk) bool { return slices.Contains(m.power.Value.Disks, d.ID) })
	switch {
	case optsOut(node):
		return fmt.Sprintf("the node has the label %s or %s", Label, failover.LabelFailover)
	case node.Name == s.settings.Fence.OwnNode:
		return "Moorage itself runs on that node"
	case isControlPlane(node):
		return "it is a control-plane node"
	case m.Heartbeat.Outdated(now):
		return "Moorage cannot read the nodes' Leases. Its log has the error"
	case m.cluster.halfSilent():
		return "at least half of the other nodes are silent too, so the fault may lie with the control plane or the network"
	case m.zone.halfSilent():
		return "at least half of the other nodes in its zone are silent too, so the fault may lie with the zone"
	case m.localVolume != "":
		return fmt.Sprintf("volume %q is on the machine's own storage, which a stop may erase", m.localVolume)
	case m.power.Value.Manager != "":
		problem := s.advice.Foreseen(s.target(node.Name, m.power.Value))
		return problem.Cause + ". " + problem.Remedy
	case m.twin != "" || !hasDisk ||
		node.Spec.ProviderID != "" && !strings.EqualFold(path.Base(node.Spec.ProviderID), string(m.Machine.Instance)):
		return "its providerID, its CSI plugin and the cloud's list of its disks do not agree on which machine it is"
	case m.zone.nodes == 0:
		return "it is the only node in its zone, so the fault may lie with the zone. " +
			"If the zone is healthy, stop the machine yourself"
	case m.stranded != nil:
		return fmt.Sprintf("no Ready node could take pod %s/%s, or any other of its pods with disks",
			m.stranded.Namespace, m.stranded.Name)
	case s.damaged != nil:
		return fmt.Sprintf("the record of earlier stops cannot be read: %v. Delete it: kubectl delete configmap %s -n %s",
			s.damaged, stops.ConfigMapName, s.settings.Namespace)
	default:
		return ""
	}
}

// whyNotItsTurn returns why earlier stops hold a machine's stop back, or "".
func (s snapshot) whyNotItsTurn(m machine, now time.Time) string {
	switch last := s.last; {
	case last.Stage == stops.Stopping:
		return fmt.Sprintf("the machine of node %q is being stopped first. Moorage waits for that stop for up to %s",
			last.Node, s.longestTurn())
	case last.Stage != stops.Over:
		return fmt.Sprintf("the pods of node %q, which Moorage stopped last, are not Ready elsewhere yet. "+
			"To let Moorage stop the next machine without waiting for them, delete its record of the earlier stops: kubectl "+
			"delete configmap %s -n %s",
			last.Node, stops.ConfigMapName, s.settings.Namespace)
	case s.record.WithoutFailed(m.Machine.Node, m.Machine.Instance).SentInLastHour(now) >= s.settings.Fence.PerHour:
		return fmt.Sprintf("the limit of %d stops in an hour (--fence-per-hour) is reached", s.settings.Fence.PerHour)
	default:
		return ""
	}
}

func (s snapshot) target(node string, instance cloud.Instance) cloud.StopTarget {
	return cloud.StopTarget{Instance: instance, Node: node, ClusterID: s.settings.ClusterID}
}

func (m machine) wait(now time.Time) engine.Step {
	return readAgain(m.Machine.Instance, now, reason.NodeSilent.Withf("node %q is silent", m.Machine.Node))
}

func (m machine) hold(cause string, now time.Time) engine.Step {
	why := reason.FenceHeld.Withf("%s. Moorage does not stop it: %s", m.silence(), cause)
	return readAgain(m.Machine.Instance, now, why).WithEvent(m.Node)
}

func (m machine) silence() string {
	return m.title() + " has been silent for --fence-after, and the cloud says that it runs"
}

func (m machine) title() string {
	return fmt.Sprintf("machine %s of node %q", m.Machine.Instance, m.Machine.Node)
}
