package fence

import (
	"fmt"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/stops"
)

// retryBackOff spaces the attempts for a machine whose stop has failed. Moorage cannot see most causes being fixed.
var retryBackOff = engine.BackOff{First: 4 * time.Second, Longest: 2 * time.Minute}

// failLastStop frees the turn of a stop that was refused. If refusal is nil, the stop has not ended in time.
func (s snapshot) failLastStop(refusal *cloud.Error, now time.Time) engine.Step {
	stop := s.last.Stop
	stop.Failure.At, stop.Failure.Refusal = now, ""
	stop.Failure.Count++
	// The repeated attempts of one hour count as one stop. Otherwise one machine would use up the limit.
	if !s.lastUnsent() && !stop.Failure.SentInLastHour(now) {
		stop.Failure.SentAt = stop.At
	}
	if refusal != nil {
		problem := s.advice.Refused(s.target(stop.Node, s.last.power.Value), refusal)
		stop.Failure.Refusal = fmt.Sprintf("%s (%s). %s", problem.Cause, cloud.SummarizeError(refusal), problem.Remedy)
	}
	return s.store(s.record.WithoutLast().WithFailed(stop),
		reason.FenceHeld.Withf("machine %s has not stopped, so other machines no longer wait for it", stop.Instance))
}

// retryFailedStop reports why a machine's stop has failed, and tries again when that is due.
func (s snapshot) retryFailedStop(m machine, failed stops.Stop, now time.Time) engine.Step {
	failure, turn := failed.Failure, s.whyNotItsTurn(m, now)
	retryAt := engine.Latest(failure.At.Add(retryBackOff.After(failure.Count)), m.calls.plain.RetryAt)
	forceAt := engine.Latest(engine.Latest(failure.At, m.calls.forced.Ended).Add(s.longestTurn()), m.calls.forced.RetryAt)
	switch stopping := m.power.Value.Stopping; {
	case stopping && !now.Before(forceAt):
		return s.recheckBefore(m.requestStop(true), m, now) // This begins no new stop, so it needs no turn.
	case !stopping && turn == "" && !now.Before(retryAt):
		return s.takeTurn(m, failure, now)
	case stopping || s.last.Stage == stops.Stopping: // The turns of other failed stops would cause a stream of events.
		turn = ""
	}
	return readAgain(m.Machine.Instance, now, s.whyFailed(m, failure, turn)).WithEvent(m.Node)
}

// whyFailed gives the remedy for a machine whose stop has failed. turn is what holds up its next attempt, or "".
func (s snapshot) whyFailed(m machine, failure stops.Failure, turn string) reason.Reason {
	next := "Moorage keeps trying, and other machines do not wait for this one"
	if turn != "" {
		next = "The next attempt is held: " + turn
	}
	if failure.Refusal == "" || m.power.Value.Stopping {
		return reason.FenceHeld.Withf("%s was not off %s after Moorage began to stop it. %s. %s",
			m.title(), s.longestTurn(), next, s.advice.Endless(s.target(m.Machine.Node, m.power.Value)))
	}
	return reason.FenceHeld.Withf("the cloud refused to stop %s. %s. Cause of the refusal: %s",
		m.title(), next, failure.Refusal)
}

// followFailedStops removes the failed stops whose machine is off or back. One that was sent may have taken effect
// late. It gets the next turn, so that further stops wait for its pods (P12).
func (s snapshot) followFailedStops(now time.Time) engine.Step {
	step := engine.Done(reason.Settled.Withf("no stop has failed"))
	for _, failed := range s.failed {
		why := reason.FenceFinished.Withf("machine %s of node %q is off, or its node is back", failed.Instance, failed.Node)
		switch {
		case failed.ended() && !failed.Failure.WasSent():
			return s.store(s.record.WithoutFailed(failed.Node, failed.Instance), why)
		case failed.ended() && s.last.Stage == stops.Over:
			stop := failed.Stop
			stop.Stage, stop.At = stops.Stopped, stop.Failure.SentAt
			if failed.off() {
				stop.At = now
			}
			return s.store(s.record.WithNewLast(stop, now), why)
		}
		step = engine.Combine(step,
			readAgain(failed.Instance, now, reason.NodeSilent.Withf("machine %s has not stopped", failed.Instance)))
	}
	return step
}
