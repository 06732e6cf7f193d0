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
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/failover"
)

const (
	// lookEvery is how often a silent machine's power is read, and a stopped one's pods are looked at.
	lookEvery = 4 * time.Second
	// forceAfter is how long a stop may take before it is repeated with force.
	forceAfter = 30 * time.Second
	// checkLasts is how long a read of the Lease and the power is proof.
	checkLasts = 10 * time.Second
)

var controlPlaneLabels = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

func decide(s snapshot, now time.Time) reconcile.Step {
	step := reconcile.Combine(s.followLastStop(now), s.removeIntents())
	for _, m := range s.silent {
		step = reconcile.Combine(step, s.decideMachine(m, now))
	}
	return step
}

// followLastStop records how far the last stop has come.
func (s snapshot) followLastStop(now time.Time) reconcile.Step {
	last, power := s.record.last(), s.lastPower
	off := power.Err == nil && power.At.After(last.At) && (power.Value.Power == cloud.Off || power.Value.Power == cloud.Terminated)
	switch {
	case last.Stage == over:
		return reconcile.Done(reason.Settled.Withf("no machine is being stopped"))
	case last.Stage == stopping && (off || !s.lastSilent):
		return s.advance(stopped, reason.FenceFinished.Withf("machine %s of node %q is off, or its node is back", last.Instance, last.Node))
	case last.Stage == stopped && s.unready == "":
		return s.advance(over, reason.FenceFinished.Withf("the pods of node %q are Ready again", last.Node))
	case last.Stage == stopping:
		return readAgain(last.Instance, now, reason.NodeSilent.Withf("waiting for machine %s to stop", last.Instance))
	default:
		return reconcile.WaitUntil(now.Add(lookEvery), reason.NodeSilent.Withf("waiting for the pod of claim %q to be Ready", s.unready))
	}
}

func (s snapshot) removeIntents() reconcile.Step {
	for _, node := range s.marked {
		if last := s.record.last(); last.Stage != stopping || last.Node != node.Name {
			why := reason.FenceFinished.Withf("Moorage is no longer stopping the machine of node %q. It starts none: do that, or replace it", node.Name)
			return reconcile.Patch(node, why, func(node *corev1.Node) { delete(node.Annotations, AnnIntent) }).WithEvent(node)
		}
	}
	return reconcile.Done(reason.Settled.Withf("no node has an intent that is over"))
}

// readAgain waits for a machine's next turn to be read.
func readAgain(id cloud.InstanceID, now time.Time, why reason.Reason) reconcile.Step {
	step := reconcile.WaitUntil(now.Truncate(lookEvery).Add(lookEvery), why)
	if id == "" {
		return step
	}
	return step.Awaiting(reconcile.Await{Instance: id, After: now.Truncate(lookEvery).Add(lookEvery)})
}

func (s snapshot) decideMachine(m machine, now time.Time) reconcile.Step {
	id, last, due := m.Machine.Instance, s.record.last(), m.since.Add(s.settings.Fence.After)
	begun := last.Stage == stopping && last.Node == m.Machine.Node && last.Instance == id
	wait := readAgain(id, now, reason.NodeSilent.Withf("node %q is silent", m.Machine.Node))
	switch power := m.power.Value; {
	case now.Before(due):
		return reconcile.Combine(wait, reconcile.WaitUntil(due, wait.Why))
	case m.power.Err != nil || power.Power != cloud.Running && (!begun || !power.Stopping):
		return wait // Failover says what the cloud does.
	}
	silent := fmt.Sprintf("%s has been silent for --fence-after, and the cloud says that it runs", m.title())
	if hold := s.hold(m, begun, now); hold != "" && s.settings.Does(config.Fence) {
		return readAgain(id, now, reason.FenceHeld.Withf("%s. Moorage does not stop it: %s", silent, hold)).WithEvent(m.Node)
	} else if hold != "" {
		return wait
	}
	switch why := reason.Fencing.Withf("%s. Moorage stops it, so that its disks can move", silent); {
	case !s.settings.Does(config.Fence):
		return readAgain(id, now, reason.FenceNotEnabled.Withf("%s. With fence among its --duties, Moorage would now stop it", silent)).WithEvent(m.Node)
	case !begun:
		return s.store(append(s.record.inLastHour(now), stop{m.Machine.Node, id, now, stopping, m.claims()}), why)
	case m.Node.Annotations[AnnIntent] != string(id):
		return reconcile.Patch(m.Node, why, func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, AnnIntent, string(id)) })
	default:
		return s.stop(m, why, now)
	}
}

// hold says why a machine that is due must not be stopped, or is "".
func (s snapshot) hold(m machine, begun bool, now time.Time) string {
	node, last := m.Node, s.record.last()
	hasDisk := slices.ContainsFunc(m.CloudDisks, func(d failover.CloudDisk) bool { return slices.Contains(m.power.Value.Disks, d.ID) })
	switch {
	case failover.OptsOut(node, Label) || failover.OptsOut(node, failover.LabelFailover):
		return fmt.Sprintf("the node has the label %s or %s", Label, failover.LabelFailover)
	case node.Name == s.settings.Fence.OwnNode:
		return "Moorage itself runs there"
	case slices.ContainsFunc(controlPlaneLabels, func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) }):
		return "it is a control-plane node"
	case m.localVolume != "":
		return fmt.Sprintf("volume %q is on the machine's own storage, which a stop may erase", m.localVolume)
	case m.twin != "" || !hasDisk || node.Spec.ProviderID != "" && !strings.EqualFold(path.Base(node.Spec.ProviderID), string(m.Machine.Instance)):
		return "its providerID, its CSI plugin and the cloud's list of its disks do not agree on which machine it is"
	case !m.cluster.most():
		return "half of the other nodes or more are silent too, so the fault may lie with the control plane or the network"
	case !m.zone.most():
		return "no majority of other nodes in its zone is heard, so the fault may lie with the zone"
	case m.stranded != nil:
		return fmt.Sprintf("no Ready node could take pod %s/%s, or any other of its pods with disks", m.stranded.Namespace, m.stranded.Name)
	case s.damaged != nil:
		return fmt.Sprintf("ConfigMap %s/%s cannot be read, so delete it: %v", s.settings.Namespace, ConfigMapName, s.damaged)
	case begun:
		return ""
	case last.Stage != over:
		return fmt.Sprintf("the pods of node %q, which was the last, are not Ready elsewhere yet. To go on regardless: kubectl delete configmap %s -n %s",
			last.Node, ConfigMapName, s.settings.Namespace)
	case len(s.record.inLastHour(now)) >= s.settings.Fence.PerHour:
		return fmt.Sprintf("--fence-per-hour allows %d stops in an hour", s.settings.Fence.PerHour)
	default:
		return ""
	}
}

// stop sends the request, and sends it again with force while the machine stays up. The intent authorises nothing: each call
// rests on a Lease, a power and a Node that were read for it alone (P12).
func (s snapshot) stop(m machine, why reason.Reason, now time.Time) reconcile.Step {
	id, asked := m.Machine.Instance, m.plain.Count > 0 && m.plain.Err == nil || m.power.Value.Stopping
	request, previous := stopMachine{id, asked}, m.plain
	if asked {
		previous = m.forced
	}
	checking := reason.Confirming.Withf("making sure that node %q is still silent", m.Machine.Node)
	switch check := m.lastCheck; {
	case asked && now.Before(reconcile.Latest(m.plain.Ended, m.forced.Ended, s.record.last().At).Add(forceAfter)):
		return readAgain(id, now, why).WithEvent(m.Node)
	case previous.Err != nil && now.Before(previous.RetryAt):
		return readAgain(id, now, reason.FenceHeld.Withf("the cloud does not stop %s: %s. Moorage keeps trying", m.title(), cloud.Brief(previous.Err))).WithEvent(m.Node)
	case check.Err != nil || check.Began.Before(s.lastChange) || now.Sub(check.Began) >= checkLasts:
		return reconcile.Query(m.check, checking)
	case !m.power.At.After(check.Ended):
		return reconcile.Wait(checking).Awaiting(reconcile.Await{Instance: id, After: check.Ended})
	default:
		name := m.Machine.Node
		return reconcile.Call(request, why).WithEvent(m.Node).
			Destructive(reconcile.StopsMachine, state.Ref{Kind: state.Node, Name: name}, state.Ref{Kind: state.CSINode, Name: name})
	}
}

func (m machine) title() string {
	return fmt.Sprintf("machine %s of node %q", m.Machine.Instance, m.Machine.Node)
}
