package provision

import (
	"fmt"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
)

type reading = poll.Reading[cloud.Disk]

// memory is the answers to one claim's calls. Losing it costs only the calls.
type memory struct {
	search try
	found  []cloud.Disk

	// sent is the At of the intent's call that create answers.
	sent    time.Time
	create  try
	created cloud.DiskID

	lookup   try
	lookedUp lookups

	initialization try
	initialized    cloud.DiskID

	deletes map[cloud.DiskID]try
}

// try is the last of a series of calls.
type try struct {
	began, ended time.Time
	err          error
	// count is the length of the series.
	count int
	// failures is how many in a row have failed.
	failures int
}

func (t try) next(began, ended time.Time, err error) try {
	next := try{began: began, ended: ended, err: err, count: t.count + 1}
	if err != nil {
		next.failures = t.failures + 1
	}
	return next
}

// retry is when a failed call may be made again.
func (t try) retry() time.Time { return t.ended.Add(backOff(cloud.KindOf(t.err), t.failures)) }

// backOff is the pause after the nth failure in a row. It grows longer for what takes a person to mend.
func backOff(kind cloud.Kind, n int) time.Duration {
	switch kind {
	case cloud.Throttled, cloud.Unclear, cloud.Busy, cloud.InUse:
		return doubled(250*time.Millisecond, n, 30*time.Second)
	case cloud.ZoneUnavailable:
		return doubled(time.Second, n, time.Minute)
	default:
		return doubled(time.Second, n, 5*time.Minute)
	}
}

// doubled is the nth of the pauses that start at first and double up to most.
func doubled(first time.Duration, n int, most time.Duration) time.Duration {
	return min(first<<min(max(n-1, 0), 16), most)
}

// The calls that a step can ask for.
type (
	search struct{ name string }
	create struct {
		call time.Time
		spec cloud.DiskSpec
	}
	remove           struct{ disk cloud.DiskID }
	checkInitialized struct{ disk cloud.DiskID }
	lookUp           struct{ namespace, snapshot, attributes string }
)

func (a search) String() string           { return "find disk " + a.name }
func (a create) String() string           { return "create disk " + a.spec.Name }
func (a remove) String() string           { return "delete disk " + string(a.disk) }
func (a checkInitialized) String() string { return "read the initialization of " + string(a.disk) }
func (a lookUp) String() string           { return "read the claim's snapshot and attributes class" }

// awaited is the Action of a wait for the poller: for each disk, a reading that began after some moment.
type awaited map[cloud.DiskID]time.Time

func (a awaited) String() string { return fmt.Sprintf("for %d disks", len(a)) }

func await(disk cloud.DiskID, after time.Time, why reason.Reason) reconcile.Step {
	step := reconcile.Wait(why)
	step.Action = awaited{disk: after}
	return step
}

// either returns the first step that does something. If all of them wait, it waits for whichever ends first.
func either(steps ...reconcile.Step) reconcile.Step {
	if i := slices.IndexFunc(steps, func(s reconcile.Step) bool { return !s.Ends() }); i >= 0 {
		return steps[i]
	}
	joined, disks := reconcile.Done(steps[0].Why), awaited{}
	for _, step := range steps {
		if step.Verb == reconcile.VerbWait && joined.Verb == reconcile.VerbDone {
			joined.Verb, joined.Why = reconcile.VerbWait, step.Why
		}
		if !step.Until.IsZero() && (joined.Until.IsZero() || step.Until.Before(joined.Until)) {
			joined.Until = step.Until
		}
		more, _ := step.Action.(awaited)
		for id, after := range more {
			disks[id] = after
			joined.Action = disks
		}
		joined = joined.WithEvents(step.Events...)
	}
	return joined
}
