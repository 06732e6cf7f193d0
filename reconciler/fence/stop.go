package fence

import (
	"errors"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

// maxCheckAge is how long a read of the Lease and the power state counts as proof.
const maxCheckAge = 10 * time.Second

// calls has the latest outcomes of the two requests to stop a machine.
type calls struct{ plain, forced engine.Outcome }

// since leaves out the outcomes from before a machine's turn.
func (c calls) since(turn time.Time) (recent calls) {
	if !c.plain.Began.Before(turn) {
		recent.plain = c.plain
	}
	if !c.forced.Began.Before(turn) {
		recent.forced = c.forced
	}
	return recent
}

func (c calls) accepted() bool { return c.plain.Count > 0 && c.plain.Err == nil }

// mayTakeEffect reports whether the stop was accepted, or got no clear reply.
func (c calls) mayTakeEffect() bool {
	return c.accepted() || cloud.KindOf(c.plain.Err) == cloud.Unclear
}

// refusal returns the cloud's definite refusal of the stop, or nil. Throttling says nothing about the machine.
func (c calls) refusal() *cloud.Error {
	refusal, answered := errors.AsType[*cloud.Error](c.plain.Err)
	if !answered || refusal.Kind == cloud.Unclear || refusal.Kind == cloud.Throttled {
		return nil
	}
	return refusal
}

// continueStop sends the stop of the machine that has the turn, and repeats it with force while the machine is not off.
func (s snapshot) continueStop(m machine, now time.Time) engine.Step {
	id, sent := m.Machine.Instance, s.last.calls
	asked, previous := sent.accepted() || m.power.Value.Stopping, sent.plain
	if asked {
		previous = sent.forced
	}
	forceAt := engine.Latest(sent.plain.Ended, sent.forced.Ended, s.last.At).Add(s.settings.Timers.ForceStopAfter)
	switch {
	case asked && now.Before(forceAt):
		return readAgain(id, now, m.fencing()).WithEvent(m.Node)
	case !asked && sent.refusal() != nil:
		return m.wait(now) // followLastStop ends the turn once no earlier request can take effect.
	case previous.Err != nil && now.Before(previous.RetryAt):
		why := reason.FenceHeld.Withf(
			"the request to stop %s failed: %s. Moorage keeps trying", m.title(), cloud.SummarizeError(previous.Err))
		return readAgain(id, now, why).WithEvent(m.Node)
	default:
		return s.recheckBefore(m.requestStop(asked), m, now)
	}
}

// recheckBefore returns a stop once the Lease and then the power state have been read again for that call alone. The
// stored turn is not a permission to stop (P12).
func (s snapshot) recheckBefore(stop engine.Step, m machine, now time.Time) engine.Step {
	checking := reason.Confirming.Withf("making sure that node %q is still silent", m.Machine.Node)
	switch check := m.lastCheck; {
	case check.Err != nil || check.Began.Before(s.lastChange) || now.Sub(check.Began) >= maxCheckAge:
		return engine.Query(m.check, checking)
	case !m.power.At.After(check.Ended):
		return engine.Wait(checking).Awaiting(engine.Await{Instance: m.Machine.Instance, After: check.Ended})
	default:
		return stop
	}
}

func (m machine) requestStop(force bool) engine.Step {
	name := m.Machine.Node
	return engine.Call(stopMachine{m.Machine.Instance, force}, m.fencing()).Urgent().WithEvent(m.Node).
		Destructive(duty.StopsMachine, cache.Ref{Kind: cache.Node, Name: name}, cache.Ref{Kind: cache.CSINode, Name: name})
}

func (m machine) fencing() reason.Reason {
	return reason.Fencing.Withf("%s. Moorage stops it, so that its disks can move", m.silence())
}
