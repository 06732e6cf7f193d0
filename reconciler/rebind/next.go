// Package rebind is the protocol that gives a volume to a claim, for moorage undelete, move, release and adopt.
//
// Next is a pure function on the engine. An undelete or a move is first recorded on its PVs. Each further step follows
// from those records and from what the cluster shows, so a command can be killed after any write, and run again.
// Package operation makes the checks before the first write, and runs the groups in turn.
package rebind

import (
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
)

// The reasons for which Next waits that the caller must act on. They never become events.
var (
	// Refused means that the work cannot go on until somebody changes something.
	Refused = reason.Code{Name: "Refused", Trouble: true}
	// AwaitsTurn means that the group is ready for Stage Stop.
	AwaitsTurn = reason.Code{Name: "AwaitsTurn"}
	// AwaitsWorkload means that the group is ready for Stage Deliver.
	AwaitsWorkload = reason.Code{Name: "AwaitsWorkload"}
	// AwaitsCopy means that the cloud is taking or restoring a snapshot, which can take hours.
	AwaitsCopy = reason.Code{Name: "AwaitsCopy"}
	// AwaitsPods means that the claims have their data, and that a pod is not Ready yet.
	AwaitsPods = reason.Code{Name: "AwaitsPods"}
)

// Snapshot is all that Next decides on. Each of the Gather functions fills one of its parts.
type Snapshot struct {
	// unread lists the objects that must be read before the parts can be trusted.
	unread []cache.Ref

	recording *recording
	group     *group
	release   *release
	adoption  *adoption
}

// Next returns the next step.
func Next(s Snapshot, now time.Time) engine.Step {
	switch {
	case len(s.unread) > 0:
		return engine.Read(s.unread...)
	case s.recording != nil:
		return s.recording.next()
	case s.release != nil:
		return s.release.next()
	case s.adoption != nil:
		return s.adoption.next()
	default:
		return s.group.next(now)
	}
}

// next goes through the phases in order. Every decision starts at the top again, so a phase runs only while all
// earlier ones hold.
func (g *group) next(now time.Time) engine.Step {
	g.now = now
	return inOrder(
		g.checkRecords,
		g.forEach(g.dropErased),
		g.retainVolumes,
		g.forEach(g.noteCopyUsed),
		g.forEach(g.checkCopyExists),
		g.ensureNamespaces,
		g.forEach(g.takeFirstSnapshot),

		g.awaitStage(Stop, AwaitsTurn),
		g.forEach(g.checkNewClaims),
		// No pod starts on a Terminating or an unbound claim, and nobody can create an empty claim under its name.
		g.holdNames,
		g.forEach(g.withdrawReservations),
		g.stopPodsOnOtherData,

		// One restored replica among empty ones can lose an election, and be overwritten.
		g.awaitStage(Deliver, AwaitsWorkload),
		g.stopAllPods,
		g.forEach(g.copyVolume),
		g.forEach(g.convertVolume),
		// Reserve every PV before any name is free. Otherwise a StatefulSet creates a claim that gets an empty disk.
		g.forEach(g.reserveTarget),
		g.forEach(g.releaseStrays),
		g.freeNames,
		g.forEach(g.bindTarget),

		g.forEach(g.settle),
		g.cleanUpAndAwaitPods,
		g.forEach(g.finishDisplaced),
		g.forEach(g.discardUnused),
		g.forEach(g.removeWakeUp),
		g.forEach(g.removeRecord),
	)
}

func (g *group) awaitStage(stage Stage, code reason.Code) phase {
	return func() engine.Step {
		if g.Stage < stage {
			return engine.Wait(code.Withf("waiting for the other claims"))
		}
		return done
	}
}

// forEach runs a phase for all members side by side. Each write first confirms that the member's record is still this
// run's, so a run that was taken over stops.
func (g *group) forEach(next func(*member) engine.Step) phase {
	return func() engine.Step {
		return sideBySide(g.members, func(m *member) engine.Step { return confirmed(next(m), m.pv) })
	}
}
