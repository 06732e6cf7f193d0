package ebs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// inFlightHold is how long a device name that was just used may be missing from a machine's layout.
	// DescribeInstances can lag by a minute.
	inFlightHold = time.Minute + layoutLifetime
	// refusedHold is how long to avoid a device name that EC2 refused as in use. A machine's image can reserve names that
	// DescribeInstances does not list.
	refusedHold = time.Hour
)

// deviceNames are the names that EC2 accepts for data disks, in order of preference. xvda is the root disk, and xvdc?
// are instance stores on Windows. The short names come last, because people and images often choose them.
var deviceNames = [][]string{
	slices.Concat(nameRange("/dev/xvda", 'a', 'z'), nameRange("/dev/xvdb", 'a', 'z'), nameRange("/dev/xvdd", 'a', 'x')),
	nameRange("/dev/xvd", 'b', 'z'),
	// Xen treats these names as aliases of the row above. Nitro does not, and its largest machines need the extra names.
	append(nameRange("/dev/sd", 'b', 'z'), "/dev/sda2"),
}

func nameRange(prefix string, first, last rune) (names []string) {
	for letter := first; letter <= last; letter++ {
		names = append(names, prefix+string(letter))
	}
	return names
}

// deviceSlot is a device name on one machine.
type deviceSlot struct {
	instance, device string
}

// hold reserves a device name for a limited time.
type hold struct {
	until time.Time
	// card is the EBS card that the attach used, or noCard if EC2 refused the device name.
	card int
}

const noCard = -1

// devices allocates device names. It only reduces the number of refused calls: EC2 decides which names are free.
type devices struct {
	mu    sync.Mutex
	holds map[deviceSlot]hold
}

// reserveName reserves a device name, and chooses the EBS card with the fewest disks. The name is random for two
// reasons. A stale read of an earlier attachment is then unlikely to match it. Also, an attach that reuses a recently
// freed name can get stuck in the attaching state.
func (d *devices) reserveName(machine layout, cards int, now time.Time) (chosen deviceSlot, card int, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds == nil {
		d.holds = map[deviceSlot]hold{}
	}
	maps.DeleteFunc(d.holds, func(_ deviceSlot, h hold) bool { return now.After(h.until) })

	instance := machine.instance
	listed, taken := map[string]int{}, map[string]int{}
	for at, h := range d.holds {
		if at.instance == instance {
			taken[at.device] = h.card
		}
	}
	for _, disk := range machine.disks {
		listed["/dev/"+strings.TrimPrefix(disk.name, "/dev/")] = disk.card
	}
	maps.Copy(taken, listed)

	// On a machine with many attaches and detaches, the holds can cover every name. In that case, ignore the holds.
	device := freeName(taken)
	if device == "" {
		device = freeName(listed)
	}
	if device == "" {
		return deviceSlot{}, 0, false
	}
	chosen, card = deviceSlot{instance, device}, emptiestCard(taken, cards)
	d.holds[chosen] = hold{now.Add(inFlightHold), card}
	return chosen, card, true
}

func freeName(taken map[string]int) string {
	for _, row := range deviceNames {
		free := slices.DeleteFunc(slices.Clone(row), func(name string) bool {
			_, used := taken[name]
			_, aliased := taken[strings.Replace(name, "/dev/xvd", "/dev/sd", 1)]
			return used || aliased
		})
		if len(free) > 0 {
			return free[rand.N(len(free))]
		}
	}
	return ""
}

func emptiestCard(taken map[string]int, cards int) int {
	load := make([]int, max(cards, 1))
	for _, card := range taken {
		if card != noCard && card < len(load) {
			load[card]++
		}
	}
	return slices.Index(load, slices.Min(load))
}

func (d *devices) avoidName(at deviceSlot, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds[at] = hold{now.Add(refusedHold), noCard}
}

func (d *devices) releaseName(at deviceSlot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.holds, at)
}
