// Package power answers one question for every controller: is this machine proven off?
package power

import (
	"fmt"
	"slices"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// State is what the cloud's answers come to.
type State string

// The states that prove a machine off, worded for messages.
const (
	Stopped    State = "stopped"
	Terminated State = "terminated"
	// Deleted is a machine that is not found by credentials which do find its disks, and find them free of it.
	Deleted State = "deleted"
)

// The states that prove nothing.
const (
	Unanswered State = ""
	Running    State = "running"
	Unsettled  State = "unsettled"
	Unreadable State = "unreadable"
	// Unseen is a machine that is not found, by credentials that may just be unable to see it.
	Unseen State = "unseen"
	// Unconfirmed is a machine that is deleted, or is being deleted, and that its host has not reported off.
	Unconfirmed State = "unconfirmed"
	// Unidentified is a node of which nothing tells the machine.
	Unidentified State = "unidentified"
)

// ProvenOff reports whether a machine in this state cannot write (P5).
func (s State) ProvenOff() bool { return s == Stopped || s == Terminated || s == Deleted }

// Verdict is a state, and for Unreadable or Unseen its cause.
type Verdict struct {
	State  State
	Detail string
}

// Disk is a reading of a disk that the machine has, or says it has.
type Disk struct {
	poll.Reading[cloud.Disk]
	// Elsewhere are the other machines that it was sent to.
	Elsewhere []cloud.InstanceID
}

// Of turns readings into a verdict. The disks count only for a machine that the cloud does not list.
func Of(machine poll.Reading[cloud.Instance], disks ...Disk) Verdict {
	switch {
	case machine.At.IsZero():
		return Verdict{}
	case machine.Err != nil:
		return unreadable(machine.Err)
	case machine.Missing():
		return ofMissing(disks)
	case machine.Value.Power == cloud.Off:
		return Verdict{State: Stopped}
	case machine.Value.Power == cloud.Terminated:
		return Verdict{State: Terminated}
	case machine.Value.Power == cloud.Running:
		return Verdict{State: Running}
	case machine.Value.Power == cloud.Unconfirmed:
		return Verdict{State: Unconfirmed}
	default:
		return Verdict{State: Unsettled}
	}
}

// DeletedUnconfirmed reports whether a machine may run on though the cloud has deleted it. Where that can happen, it
// also holds for a machine that is not found: the operator may have archived the record of an unconfirmed deletion.
func DeletedUnconfirmed(traits *cloud.Traits, machine poll.Reading[cloud.Instance]) bool {
	return Of(machine).State == Unconfirmed || traits.DeletedMayRun && machine.Missing()
}

// ofMissing tells a deleted machine from one in another account or region, and from a wrong ID.
func ofMissing(disks []Disk) Verdict {
	verdict := Verdict{State: Unseen, Detail: "it lists none of the node's disks either"}
	for _, disk := range disks {
		if disk.Err != nil {
			return unreadable(disk.Err)
		}
		for _, held := range disk.Value.Attachments {
			if !slices.Contains(disk.Elsewhere, held.Instance) {
				return Verdict{
					State: Unseen, Detail: fmt.Sprintf("it says that machine %s has disk %s", held.Instance, disk.Value.ID),
				}
			}
		}
		if disk.Found {
			verdict = Verdict{State: Deleted}
		}
	}
	return verdict
}

func unreadable(err error) Verdict { return Verdict{State: Unreadable, Detail: cloud.Brief(err)} }
