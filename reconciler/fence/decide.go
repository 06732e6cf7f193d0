package fence

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/failover"
)

const (
	// pollInterval is how often a silent machine's power state is read, and how often a stopped machine's pods are
	// checked.
	pollInterval = 4 * time.Second
	// maxCheckAge is how long a read of the Lease and the power state counts as proof.
	maxCheckAge = 10 * time.Second
)

var controlPlaneLabels = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

func decide(s snapshot, now time.Time) engine.Step {
	step := engine.Combine(s.followLastStop(now), s.removeIntents())
	for _, m := range s.silent {
		step = engine.Combine(step, s.decideMachine(m, now))
	}
	return step
}

// followLastStop records the progress of the most recent stop.
func (s snapshot) followLastStop(now time.Time) engine.Step {
	last, power := s.record.Last(), s.lastPower
	off := power.Err == nil && power.At.After(last.At) &&
		(power.Value.Power == cloud.Off || power.Value.Power == cloud.Terminated)
	switch {
	case last.Stage == stops.Over:
		return engine.Done(reason.Settled.Withf("no machine is being stopped"))
	case last.Stage == stops.Stopping && (off || !s.lastSilent):
		return s.advanceLastStop(stops.Stopped,
			reason.FenceFinished.Withf("machine %s of node %q is off, or its node is back", last.Instance, last.Node))
	case last.Stage == stops.Stopped && s.unready == "":
		return s.advanceLastStop(stops.Over, reason.FenceFinished.Withf("the pods of node %q are Ready again", last.Node))
	case last.Stage == stops.Stopping:
		return readAgain(last.Instance, now, reason.NodeSilent.Withf("waiting for machine %s to stop", last.Instance))
	default:
		return engine.WaitUntil(now.Add(pollInterval),
			reason.NodeSilent.Withf("waiting for the pod of claim %q to be Ready", s.unready))
	}
}

func (s snapshot) removeIntents() engine.Step {
	for _, node := range s.marked {
		if last := s.record.Last(); last.Stage != stops.Stopping || last.Node != node.Name {
			why := reason.FenceFinished.Withf(
				"Moorage is no longer stopping the machine of node %q. It starts none: do that, or replace it", node.Name)
			return engine.Patch(node, why, func(node *corev1.Node) { delete(node.Annotations, AnnIntent) }).WithEvent(node)
		}
	}
	return engine.Done(reason.Settled.Withf("no node has an intent that is over"))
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
	id, last, due := m.Machine.Instance, s.record.Last(), m.since.Add(s.settings.Fence.After)
	begun := last.Stage == stops.Stopping && last.Node == m.Machine.Node && last.Instance == id
	wait := readAgain(id, now, reason.NodeSilent.Withf("node %q is silent", m.Machine.Node))
	switch power := m.power.Value; {
	case now.Before(due):
		return engine.Combine(wait, engine.WaitUntil(due, wait.Why))
	case m.power.Err != nil || power.Power != cloud.Running && (!begun || !power.Stopping):
		return wait // The failover duty reports the machine's state in the cloud.
	}
	silent := fmt.Sprintf("%s has been silent for --fence-after, and the cloud says that it runs", m.title())
	hold := s.whyNotStop(m, begun, now)
	if hold != "" && s.settings.Does(config.Fence) {
		return readAgain(id, now, reason.FenceHeld.Withf("%s. Moorage does not stop it: %s", silent, hold)).WithEvent(m.Node)
	}
	if hold != "" {
		return wait
	}
	switch why := reason.Fencing.Withf("%s. Moorage stops it, so that its disks can move", silent); {
	case !s.settings.Does(config.Fence):
		notEnabled := reason.FenceNotEnabled.Withf("%s. With fence among its --duties, Moorage would now stop it", silent)
		return readAgain(id, now, notEnabled).WithEvent(m.Node)
	case !begun:
		return s.storeStops(append(s.record.InLastHour(now),
			stops.Stop{Node: m.Machine.Node, Instance: id, At: now, Stage: stops.Stopping, Claims: m.claims()}), why)
	case m.Node.Annotations[AnnIntent] != string(id):
		return engine.Patch(m.Node, why,
			func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, AnnIntent, string(id)) })
	default:
		return s.requestStop(m, why, now)
	}
}

// whyNotStop returns why a machine must not be stopped although --fence-after has passed, or "" if it may be stopped.
func (s snapshot) whyNotStop(m machine, begun bool, now time.Time) string {
	node, last := m.Node, s.record.Last()
	hasDisk := slices.ContainsFunc(m.CloudDisks,
		func(d failover.CloudDisk) bool { return slices.Contains(m.power.Value.Disks, d.ID) })
	switch {
	case failover.OptsOut(node, Label) || failover.OptsOut(node, failover.LabelFailover):
		return fmt.Sprintf("the node has the label %s or %s", Label, failover.LabelFailover)
	case node.Name == s.settings.Fence.OwnNode:
		return "Moorage itself runs there"
	case slices.ContainsFunc(controlPlaneLabels,
		func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) }):
		return "it is a control-plane node"
	case m.localVolume != "":
		return fmt.Sprintf("volume %q is on the machine's own storage, which a stop may erase", m.localVolume)
	case m.twin != "" || !hasDisk ||
		node.Spec.ProviderID != "" && !strings.EqualFold(path.Base(node.Spec.ProviderID), string(m.Machine.Instance)):
		return "its providerID, its CSI plugin and the cloud's list of its disks do not agree on which machine it is"
	case !m.cluster.mostRenewing():
		return "half of the other nodes or more are silent too, so the fault may lie with the control plane or the network"
	case !m.zone.mostRenewing():
		return "no majority of other nodes in its zone is heard, so the fault may lie with the zone"
	case m.stranded != nil:
		return fmt.Sprintf("no Ready node could take pod %s/%s, or any other of its pods with disks",
			m.stranded.Namespace, m.stranded.Name)
	case s.damaged != nil:
		return fmt.Sprintf("ConfigMap %s/%s cannot be read, so delete it: %v",
			s.settings.Namespace, stops.ConfigMapName, s.damaged)
	case begun:
		return ""
	case last.Stage != stops.Over:
		return fmt.Sprintf("the pods of node %q, which was the last, are not Ready elsewhere yet. To go on regardless: "+
			"kubectl delete configmap %s -n %s",
			last.Node, stops.ConfigMapName, s.settings.Namespace)
	case len(s.record.InLastHour(now)) >= s.settings.Fence.PerHour:
		return fmt.Sprintf("--fence-per-hour allows %d stops in an hour", s.settings.Fence.PerHour)
	default:
		return ""
	}
}

// requestStop asks the cloud to stop the machine, and asks again with force while the machine keeps running. The stored
// intent is not a permission to stop: the Lease, the power state and the Node are read again for each call (P12).
func (s snapshot) requestStop(m machine, why reason.Reason, now time.Time) engine.Step {
	id, asked := m.Machine.Instance, m.plain.Count > 0 && m.plain.Err == nil || m.power.Value.Stopping
	request, previous := stopMachine{id, asked}, m.plain
	if asked {
		previous = m.forced
	}
	checking := reason.Confirming.Withf("making sure that node %q is still silent", m.Machine.Node)
	switch check := m.lastCheck; {
	case asked &&
		now.Before(engine.Latest(m.plain.Ended, m.forced.Ended, s.record.Last().At).Add(s.settings.Timers.ForceStopAfter)):
		return readAgain(id, now, why).WithEvent(m.Node)
	case previous.Err != nil && now.Before(previous.RetryAt):
		refused := reason.FenceHeld.Withf(
			"the cloud does not stop %s: %s. Moorage keeps trying", m.title(), cloud.SummarizeError(previous.Err))
		return readAgain(id, now, refused).WithEvent(m.Node)
	case check.Err != nil || check.Began.Before(s.lastChange) || now.Sub(check.Began) >= maxCheckAge:
		return engine.Query(m.check, checking)
	case !m.power.At.After(check.Ended):
		return engine.Wait(checking).Awaiting(engine.Await{Instance: id, After: check.Ended})
	default:
		name := m.Machine.Node
		return engine.Call(request, why).WithEvent(m.Node).
			Destructive(duty.StopsMachine, cache.Ref{Kind: cache.Node, Name: name}, cache.Ref{Kind: cache.CSINode, Name: name})
	}
}

func (m machine) title() string {
	return fmt.Sprintf("machine %s of node %q", m.Machine.Instance, m.Machine.Node)
}
