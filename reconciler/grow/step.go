package grow

import (
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/usage"
)

// This file says when a claim needs more room, and how much.

const (
	// leadTime covers two samples, the resizer and the kubelet's next sync, after which the filesystem has grown.
	leadTime = 8 * time.Minute
	// smallestStep keeps a slow disk from needing many changes.
	smallestStep = 1.2
	// largestGuess limits a step that rests on a single rise, which may be one large file.
	largestGuess = 2
	// mostOverhead limits the part of a disk that its filesystem is assumed to take for itself.
	mostOverhead = 1.5
	// unhurried is how long a step should last where the next can follow at once.
	unhurried = 30 * time.Minute
	// emergencyAt is the usage that justifies the day's last change, however slowly the disk fills.
	emergencyAt = 0.95
)

// need is a claim's usage, with the rules for its growth.
type need struct {
	reading
	size int64
	// threshold is the used part at which the claim grows.
	threshold float64
	rules     cloud.ResizeRules
	// changes are the disk's changes in the last day, the oldest first.
	changes []time.Time
}

// lasts returns how long the free bytes and inodes last, if they go on filling as they have in the last two intervals.
func (n need) lasts() time.Duration {
	return min(lasts(n.Bytes, n.bytes.sustained), lasts(n.Inodes, n.inodes.sustained), n.FullIn())
}

func (n need) isDue() bool { return n.Fraction() >= n.threshold || n.lasts() < leadTime }

// allowedAt returns when the claim may grow. The day's last change is kept for a disk that is about to be full.
func (n need) allowedAt() time.Time {
	usable := n.rules.ChangesPerDay - 1
	if n.Fraction() >= max(emergencyAt, n.threshold) || n.lasts() < leadTime {
		usable++
	}
	if n.rules.ChangesPerDay == 0 || len(n.changes) < usable {
		return time.Time{}
	}
	return n.changes[len(n.changes)-usable].Add(usage.Day)
}

// horizon returns how long a step must last. The first step of a day is short, because most bursts end soon. Each
// further step shows that the rise goes on, and the last must reach to the time when the cloud allows another.
func (n need) horizon(now time.Time) time.Duration {
	// The cloud takes no change until it has finished the one before. The resizer retries until then.
	settles := n.rules.Settles(n.size)
	blocked := settles + settles/2 + leadTime
	if len(n.changes) > 0 {
		blocked += max(0, n.changes[len(n.changes)-1].Add(settles).Sub(now))
	}
	if n.rules.ChangesPerDay == 0 || len(n.changes) == 0 {
		return max(blocked, unhurried)
	}
	untilRefill := n.changes[0].Add(usage.Day).Sub(now) + leadTime
	left := max(n.rules.ChangesPerDay-len(n.changes)-1, 0)
	return max(blocked, unhurried, untilRefill/time.Duration(1+left*left*2))
}

// wanted returns the size that takes the claim well under its threshold and lasts until the horizon, whatever the
// limit.
func (n need) wanted(now time.Time) int64 {
	hours := n.horizon(now).Hours()
	factor := func(m usage.Meter, r rates) float64 {
		after := func(perHour float64) float64 {
			used := float64(m.Used)
			return max(used*smallestStep/n.threshold, (used+perHour*hours)/max(n.threshold, 0.9)) / float64(max(m.Total(), 1))
		}
		return max(after(max(r.sustained, r.trend)), min(after(r.latest), largestGuess))
	}
	base := min(float64(n.size), mostOverhead*float64(n.Capacity))
	return wholeUnits(max(base*max(factor(n.Bytes, n.bytes), factor(n.Inodes, n.inodes)), smallestStep*float64(n.size)))
}
