package failover

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// waitForProof waits for proof that the machine is off, and raises events that say what an operator can safely do (P9).
// It raises none until the silence has lasted, because every Lease is stale for a few seconds after an outage of the
// API server.
func (s Snapshot) waitForProof(now time.Time) engine.Step {
	state := fmt.Sprintf("node %q has stopped its heartbeat", s.Machine.Node)
	switch {
	case s.Successor != nil:
		state = fmt.Sprintf("node %q is gone and another machine has its name, or else its CSI plugin gives a wrong ID",
			s.Machine.Node)
	case s.Node == nil:
		state = fmt.Sprintf("node %q is gone", s.Machine.Node)
	case volume.OutOfService(s.Node):
		return s.pollPower(now, reason.NodeSilent.Withf("%s, and an operator has tainted it out of service", state))
	case volume.Ready(s.Node) && !s.Heartbeat.SilenceConfirmed():
		return s.pollPower(now, reason.NodeSilent.Withf("node %q has missed a heartbeat", s.Machine.Node))
	}
	why := reason.FailoverHeld.Withf(
		"%s, and its disks stay because it may still be writing to them: %s", state, s.whyNoProof())
	return s.withAllEvents(s.pollPower(now, why))
}

// whyNoProof explains why the power state does not prove that the machine is off, and what the operator can do.
func (s Snapshot) whyNoProof() string {
	id := s.Machine.Instance
	then := "Moorage then moves the disks"
	if !s.Policy.Acts || s.optedOut() {
		then = s.manualSteps()
	}
	switch s.Power.State {
	case power.Running:
		if problem := s.Power.StopProblem; problem.Disruptive {
			return fmt.Sprintf("the cloud says that machine %s runs, so it may be hung or cut off. Note that %s. "+
				"Go on only if the node does not recover. %s. %s", id, problem.Cause, problem.Remedy, then)
		}
		return fmt.Sprintf("the cloud says that machine %s runs, so it may be hung or cut off. "+
			"If it does not recover, stop it in the cloud. %s", id, then)
	case power.Unsettled:
		return fmt.Sprintf("machine %s is stopping, starting, hibernated, paused, suspended or in error, and could resume. "+
			"Wait until it has stopped, or else stop it in the cloud. %s", id, then)
	case power.Unconfirmed:
		cause, fix := volume.DescribeUnconfirmedDeletion(id, s.Node, s.unvouchedAttachments()...)
		return cause + ". " + fix
	case power.Unreadable:
		return fmt.Sprintf("Moorage cannot read from the cloud whether machine %s is off (%s). "+
			"Check Moorage's access to the cloud. %s",
			id, s.Power.Detail, s.manualSteps())
	case power.Unseen:
		return fmt.Sprintf("the cloud does not list machine %s, but %s. "+
			"Check the account, project and region of Moorage's credentials. %s", id, s.Power.Detail, s.manualSteps())
	default:
		return "Moorage cannot tell which machine in the cloud the node is. " + s.manualSteps()
	}
}

// manualSteps returns instructions for failing the machine over by hand.
func (s Snapshot) manualSteps() string {
	if s.Node == nil {
		return fmt.Sprintf("Once you are sure that the machine is off, "+
			"force-delete its pods and delete its VolumeAttachments, such as %s", s.Attachments[0].Name)
	}
	return "Once you are sure that the machine is off: " + volume.TaintCommand(s.Machine.Node)
}

// forbidden reports whether the operator's rules forbid the failover of a machine that is proven off.
func (s Snapshot) forbidden() (reason.Reason, bool) {
	off := fmt.Sprintf("%s is %s", s.title(), s.Power.State)
	switch limit := max(1, s.Zone.Nodes*s.Policy.ZonePercent/100); {
	case s.optedOut():
		return reason.FailoverOptedOut.Withf(
			"%s, but the node's label %s keeps its disks there. Remove the label to let Moorage move them. %s",
			off, LabelFailover, s.manualSteps()), true
	case !s.Policy.Acts:
		return reason.FailoverNotEnabled.Withf("%s. With failover among its --duties, "+
			"Moorage would now force-delete the pods that hold disks there, and move the disks. %s", off, s.manualSteps()), true
	case s.Node != nil && !s.tainted() && s.Zone.FailingOver >= limit:
		return reason.FailoverCapped.Withf(
			"%s, and waits its turn: --failover-zone-percent allows a failover of only %d of the %d nodes "+
				"in zone %q at a time. %s",
			off, limit, s.Zone.Nodes, s.Zone.Name, s.manualSteps()), true
	default:
		return reason.Reason{}, false
	}
}

func (s Snapshot) title() string {
	if s.Node == nil {
		return fmt.Sprintf("machine %s of former node %q", s.Machine.Instance, s.Machine.Node)
	}
	return fmt.Sprintf("machine %s of node %q", s.Machine.Instance, s.Machine.Node)
}

func (s Snapshot) withAllEvents(step engine.Step) engine.Step {
	if s.Node != nil {
		step = step.WithEvent(s.Node)
	}
	return withPodEvents(withPodEvents(step, s.Pods), s.Waiting)
}

func withPodEvents(step engine.Step, pods []*corev1.Pod) engine.Step {
	for _, pod := range pods {
		step = step.WithEvent(pod)
	}
	return step
}
