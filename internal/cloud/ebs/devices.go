package ebs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	// inFlight is how long a name that was handed out may be missing from DescribeInstances.
	inFlight = time.Minute
	// setAside is how long a name that EC2 called taken is avoided. A machine's image can hold names unseen.
	setAside = time.Hour
)

// deviceNames are the names that EC2 takes for data disks, best first. xvda is the root and xvdc? are
// Windows' instance stores. The short ones come last, since people and images pick those by hand.
var deviceNames = [][]string{
	slices.Concat(lettered("/dev/xvda", 'a', 'z'), lettered("/dev/xvdb", 'a', 'z'), lettered("/dev/xvdd", 'a', 'x')),
	lettered("/dev/xvd", 'b', 'z'),
	// Xen takes these for the row above. Nitro does not, and its largest machines need them.
	append(lettered("/dev/sd", 'b', 'z'), "/dev/sda2"),
}

func lettered(prefix string, first, last rune) (names []string) {
	for letter := first; letter <= last; letter++ {
		names = append(names, prefix+string(letter))
	}
	return names
}

// place is where on a machine a disk goes.
type place struct {
	instance, device string
}

type hold struct {
	until time.Time
	// card is the EBS card that the disk was sent to, or refused if the name was only set aside.
	card int
}

const refused = -1

// devices hands out device names. It only saves refusals: EC2 is the judge of what is free.
type devices struct {
	mu    sync.Mutex
	holds map[place]hold
}

// pick chooses a name and the emptiest card. The name is random, so that a stale read of an earlier attachment
// is unlikely to match it, and because a name that was just freed can hang in attaching.
func (d *devices) pick(i types.Instance, cards int, now time.Time) (chosen place, card int, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds == nil {
		d.holds = map[place]hold{}
	}
	maps.DeleteFunc(d.holds, func(_ place, h hold) bool { return now.After(h.until) })

	instance := aws.ToString(i.InstanceId)
	listed, taken := map[string]int{}, map[string]int{}
	for at, h := range d.holds {
		if at.instance == instance {
			taken[at.device] = h.card
		}
	}
	for _, m := range mappings(i) {
		listed["/dev/"+strings.TrimPrefix(aws.ToString(m.DeviceName), "/dev/")] = int(aws.ToInt32(m.Ebs.EbsCardIndex))
	}
	maps.Copy(taken, listed)

	// On a machine with much coming and going, the holds can cover every name.
	device := freeName(taken)
	if device == "" {
		device = freeName(listed)
	}
	if device == "" {
		return place{}, 0, false
	}
	chosen, card = place{instance, device}, emptiestCard(taken, cards)
	d.holds[chosen] = hold{now.Add(inFlight), card}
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
		if card != refused && card < len(load) {
			load[card]++
		}
	}
	return slices.Index(load, slices.Min(load))
}

func (d *devices) setAside(at place, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds[at] = hold{now.Add(setAside), refused}
}

func (d *devices) release(at place) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.holds, at)
}
