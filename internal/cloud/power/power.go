// Package power answers one question for every controller: is this machine proven off?
package power

import (
	"fmt"
	"slices"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

// State is the conclusion about a machine's power that follows from the cloud's answers.
type State string

// The states that prove that a machine is off. The values appear in messages.
const (
	Stopped    State = "stopped"
	Terminated State = "terminated"
	// Deleted means that the machine is not found, but the same credentials find its disks, and the disks are no longer
	// attached to it.
	Deleted State = "deleted"
)

// The states that prove nothing.
const (
	Unanswered State = ""
	Running    State = "running"
	Unsettled  State = "unsettled"
	Unreadable State = "unreadable"
	// Unseen means that the machine is not found, but the credentials may just be unable to see it.
	Unseen State = "unseen"
	// Unconfirmed means that the machine is deleted or is being deleted, but its host has not reported that it is off.
	Unconfirmed State = "unconfirmed"
	// Unidentified means that it is not known which machine the node runs on.
	Unidentified State = "unidentified"
)

// ProvenOff reports whether a machine in this state cannot write (P5).
func (s State) ProvenOff() bool { return s == Stopped || s == Terminated || s == Deleted }

// Verdict is a State. For Unreadable and Unseen, Detail gives the cause.
type Verdict struct {
	State  State
	Detail string
}

// Disk is a reading of a disk that is attached to the machine, or is reported to be.
type Disk struct {
	poll.Reading[cloud.Disk]
	// Elsewhere lists the other machines that the disk was requested to be attached to.
	Elsewhere []cloud.InstanceID
}

// Of returns the verdict for a reading of a machine. The disks matter only if the cloud does not list the machine.
func Of(machine poll.Reading[cloud.Instance], disks ...Disk) Verdict {
	switch {
	case machine.At.IsZero():
		return Verdict{}
	case machine.Err != nil:
		return unreadable(machine.Err)
	case machine.Missing():
		return verdictForMissing(disks)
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

// DeletedUnconfirmed reports whether a machine may still be running although the cloud has deleted it. In a cloud with
// DeletedMayRun, this includes a machine that is not found, because the cloud's operator may have archived the record
// of an unconfirmed deletion.
func DeletedUnconfirmed(traits *cloud.Traits, machine poll.Reading[cloud.Instance]) bool {
	return Of(machine).State == Unconfirmed || traits.DeletedMayRun && machine.Missing()
}

// verdictForMissing distinguishes a deleted machine from a machine in another account or region, and from a wrong ID.
func verdictForMissing(disks []Disk) Verdict {
	verdict := Verdict{State: Unseen, Detail: "it lists none of the node's disks either"}
	for _, disk := range disks {
		if disk.Err != nil {
			return unreadable(disk.Err)
		}
		for _, held := range disk.Value.Attachments {
			if !slices.Contains(disk.Elsewhere, held.Instance) {
				detail := fmt.Sprintf("it says that machine %s has disk %s", held.Instance, disk.Value.ID)
				return Verdict{State: Unseen, Detail: detail}
			}
		}
		if disk.Found {
			verdict = Verdict{State: Deleted}
		}
	}
	return verdict
}

func unreadable(err error) Verdict {
	return Verdict{State: Unreadable, Detail: cloud.SummarizeError(err)}
}
