package failover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
)

const (
	// The cloud is asked this often about a machine that is being failed over, and about any other that is in question.
	askTaintedEvery, askEvery = 2 * time.Second, 4 * time.Second
	// checkLasts is how long a check may take and still be proof. It is less than a machine needs to boot and mount.
	checkLasts = 15 * time.Second
)

// PowerState is what the cloud's answers come to.
type PowerState string

// The states that prove a machine off, worded for messages.
const (
	Stopped    PowerState = "stopped"
	Terminated PowerState = "terminated"
	// Deleted is a machine that is not found by credentials which do find its disks, and find them free of it.
	Deleted PowerState = "deleted"
)

// The states that prove nothing.
const (
	Unanswered PowerState = ""
	Running    PowerState = "running"
	Unsettled  PowerState = "unsettled"
	Unreadable PowerState = "unreadable"
	// Unseen is a machine that is not found, by credentials that may just be unable to see it.
	Unseen PowerState = "unseen"
	// Unidentified is a node of which nothing tells the machine.
	Unidentified PowerState = "unidentified"
)

// Power is the second of the two signals.
type Power struct {
	State PowerState
	// Detail is the cause of Unreadable or Unseen.
	Detail string
	// At is when the read began, and OffSince the first of the unbroken run of reads that were proof.
	At, OffSince time.Time
	// Checked says that the read followed a check, and that no other decision has been given it.
	Checked bool
}

func (p Power) proven() bool {
	return p.State == Stopped || p.State == Terminated || p.State == Deleted
}

// pollInterval is how often the cloud is asked about the machine.
func (s Snapshot) pollInterval() time.Duration {
	if s.tainted() {
		return askTaintedEvery
	}
	return askEvery
}

// judge turns readings into a state. The disks' readings are in the order of asked.
func judge(machine poll.Reading[cloud.Instance], asked []CloudDisk, disks []poll.Reading[cloud.Disk]) Power {
	switch {
	case machine.Err != nil:
		return unreadable(machine.Err)
	case machine.Missing():
		return judgeMissing(asked, disks)
	case machine.Value.Power == cloud.Off:
		return Power{State: Stopped}
	case machine.Value.Power == cloud.Terminated:
		return Power{State: Terminated}
	case machine.Value.Power == cloud.Running:
		return Power{State: Running}
	default:
		return Power{State: Unsettled}
	}
}

// judgeMissing tells a deleted machine from one in another account or region, and from a wrong ID.
func judgeMissing(asked []CloudDisk, disks []poll.Reading[cloud.Disk]) Power {
	power := Power{State: Unseen, Detail: "it lists none of the node's disks either"}
	for i, disk := range disks {
		if disk.Err != nil {
			return unreadable(disk.Err)
		}
		for _, held := range disk.Value.Attachments {
			if !slices.Contains(asked[i].Elsewhere, held.Instance) {
				return Power{State: Unseen, Detail: fmt.Sprintf("it says that machine %s has disk %s", held.Instance, disk.Value.ID)}
			}
		}
		if disk.Found {
			power = Power{State: Deleted}
		}
	}
	return power
}

// unreadable leaves out what differs from call to call, such as the request's ID, or each would raise a new event.
func unreadable(err error) Power {
	if e, fromCloud := errors.AsType[*cloud.Error](err); fromCloud {
		return Power{State: Unreadable, Detail: e.Op + ": " + cmp.Or(e.Code, string(e.Kind))}
	}
	return Power{State: Unreadable, Detail: "no answer"}
}

// witness asks the cloud about machines, and remembers for how long each has been off.
type witness struct {
	poller *poll.Poller

	mu        sync.Mutex
	inquiries map[Machine]inquiry
}

type inquiry struct {
	// from is the time after which the awaited reading must begin. It stands until that has come, however slow the cloud.
	from time.Time
	// checkBegan is set while the awaited reading completes a check.
	checkBegan time.Time
	offSince   time.Time
}

func newWitness(poller *poll.Poller) *witness {
	return &witness{poller: poller, inquiries: map[Machine]inquiry{}}
}

// ask returns the machine's power, or Unanswered and calls wake later.
func (w *witness) ask(s Snapshot, now time.Time, wake func()) Power {
	m := s.Machine
	if m.Instance == "" {
		return Power{State: Unidentified}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	in := w.inquiries[m]
	if in.from.IsZero() {
		in.from = now.Truncate(s.pollInterval()) // All machines come due together, and so share their calls.
	}
	machine, answered := w.poller.Instances.Read(m.Instance, in.from, wake)
	var disks []poll.Reading[cloud.Disk]
	if machine.Missing() {
		for _, asked := range s.CloudDisks {
			disk, ok := w.poller.Disks.Read(asked.ID, in.from, wake)
			disks, answered = append(disks, disk), answered && ok
		}
	}
	if !answered {
		w.inquiries[m] = in
		return Power{}
	}
	power := judge(machine, s.CloudDisks, disks)
	power.At, power.Checked = machine.At, !in.checkBegan.IsZero() && now.Sub(in.checkBegan) < checkLasts
	if power.proven() {
		power.OffSince = cmp.Or(in.offSince, machine.At)
	}
	w.inquiries[m] = inquiry{offSince: power.OffSince}
	return power
}

// check makes the next answer one that is read after now.
func (w *witness) check(m Machine, began, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inquiries[m] = inquiry{from: now, checkBegan: began, offSince: w.inquiries[m].offSince}
}

// off returns the machines that were off when last asked about.
func (w *witness) off() []Machine {
	w.mu.Lock()
	defer w.mu.Unlock()
	var machines []Machine
	for m, in := range w.inquiries {
		if !in.offSince.IsZero() {
			machines = append(machines, m)
		}
	}
	return machines
}

func (w *witness) forget(m Machine) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.inquiries, m)
}
