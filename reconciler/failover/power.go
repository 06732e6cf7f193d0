package failover

import (
	"path"
	"slices"
	"strings"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	// The cloud is asked this often about a machine that is being failed over, and about any other that is suspect.
	askTaintedEvery, askEvery = 2 * time.Second, 4 * time.Second
	// checkLasts is how long a check may take and still be proof. It is less than a machine needs to boot and mount.
	checkLasts = 15 * time.Second
)

// Power is the second of the two signals.
type Power struct {
	power.Verdict
	// At is when the oldest read that it rests on began. OffSince is set once the reads have been proof without a break.
	At, OffSince time.Time
	// Missing says that the cloud does not list the machine, so that its disks are read too.
	Missing bool
	// MachineAt and DisksAt are when each of those reads began.
	MachineAt time.Time
	DisksAt   map[cloud.DiskID]time.Time
	// After is the moment before which readings do not count.
	After time.Time
}

// gatherPower is for a machine that is suspect.
func (s Snapshot) gatherPower(pass engine.Pass) Power {
	if s.Machine.Instance == "" {
		return Power{Verdict: power.Verdict{State: power.Unidentified}}
	}
	// All machines come due together, and so share their calls.
	p := Power{After: pass.Record.Since("suspect").Truncate(askEvery), DisksAt: map[cloud.DiskID]time.Time{}}
	machine := pass.Instance(s.Machine.Instance)
	p.At, p.MachineAt, p.Missing = machine.At, machine.At, machine.Missing()
	var disks []power.Disk
	for _, disk := range s.CloudDisks {
		reading := pass.Disk(disk.ID)
		disks, p.DisksAt[disk.ID] = append(disks, power.Disk{Reading: reading, Elsewhere: disk.Elsewhere}), reading.At
		if p.Missing && reading.At.Before(p.At) {
			p.At = reading.At
		}
	}
	if p.At.After(p.After) {
		p.Verdict = power.Of(machine, disks...)
	}
	if other := s.otherMachine(); p.State == power.Deleted && other != "" {
		p.Verdict = power.Verdict{State: power.Unseen, Detail: "the node's providerID names machine " + other}
	}
	if (p.State == power.Deleted || p.State == power.Unconfirmed) && power.DeletedUnconfirmed(s.traits, machine) {
		p.State = power.Unconfirmed
		if s.Node == nil && len(s.unvouchedAttachments()) == 0 {
			p.State = power.Deleted
		}
	}
	if p.State.ProvenOff() {
		p.OffSince = pass.Record.Since("off")
	}
	return p
}

// unvouchedAttachments names the attachments whose disk the machine may have mounted, unless an operator has vouched
// that it is off.
func (s Snapshot) unvouchedAttachments() (names []string) {
	for _, a := range s.Attachments {
		if volume.EverAttached(a.VolumeAttachment) && !volume.VouchedOff(a.VolumeAttachment) {
			names = append(names, a.Name)
		}
	}
	slices.Sort(names)
	return names
}

// otherMachine returns the machine in the Node's providerID, if that is not the one that its plugin names.
func (s Snapshot) otherMachine() string {
	if s.Node == nil || s.Node.Spec.ProviderID == "" ||
		strings.EqualFold(path.Base(s.Node.Spec.ProviderID), string(s.Machine.Instance)) {
		return ""
	}
	return path.Base(s.Node.Spec.ProviderID)
}

// awaitPower has a wait end with the next readings that begin after some moment. It leaves out those that are in hand.
func (s Snapshot) awaitPower(step engine.Step, after time.Time) engine.Step {
	if s.Machine.Instance == "" {
		return step
	}
	if !s.Power.MachineAt.After(after) {
		step = step.Awaiting(engine.Await{Instance: s.Machine.Instance, After: after})
	}
	for _, disk := range s.CloudDisks {
		if s.Power.Missing && !s.Power.DisksAt[disk.ID].After(after) {
			step = step.Awaiting(engine.Await{Disk: disk.ID, After: after})
		}
	}
	return step
}

// poll waits for the machine's next turn to be read. It is decided again then even if the cloud does not answer.
func (s Snapshot) poll(now time.Time, why reason.Reason) engine.Step {
	every := askEvery
	if s.tainted() {
		every = askTaintedEvery
	}
	return s.awaitPower(engine.WaitUntil(now.Truncate(every).Add(every), why), now.Truncate(every))
}

// checked returns a forced step, or the rest of its check. P5: each rests on a Lease and a power that were read for it
// alone.
func (s Snapshot) checked(step engine.Step, now time.Time) engine.Step {
	check, why := s.LastCheck, reason.Confirming.Withf("making sure that %s is off", s.title())
	switch {
	case check.Err != nil || check.Began.Before(s.LastChange) || check.Began.Before(s.provenAt()) ||
		now.Sub(check.Began) >= checkLasts:
		return engine.Query(s.readLease, why)
	case !s.Power.At.After(check.Ended):
		return s.awaitPower(engine.Wait(why), check.Ended)
	default:
		return step
	}
}
