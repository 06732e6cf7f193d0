package grow

import (
	"math"
	"time"

	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/usage"
)

// This file says when the record on the PV is rewritten. A claim whose usage is steady causes no write.

const (
	// notableChange is the change of the used part, or of the filesystem's size, that is published.
	notableChange = 0.05
	// notableForecast is the time until full under which a changed forecast is published.
	notableForecast = 14 * usage.Day
	// The least times between two writes, for changed figures and for a changed forecast. A worse level does not wait.
	figuresEvery, forecastEvery = 50 * time.Second, 15 * time.Minute
)

// nextRecord returns the record that the PV should have, and whether that needs a write.
func (s snapshot) nextRecord(now time.Time) (next usage.Record, differs bool) {
	next = s.stored
	next.Disk, differs = s.nextDisk(now)
	switch {
	case s.Known():
		next.Claim, next.Figures, next.Level, next.Stale = s.claim.UID, s.Figures, s.Level(s.stored.Level), false
		next.At = next.At.UTC().Truncate(time.Second)
		return next, differs || isNotable(s.stored, next)
	case !s.stored.Known():
		return next, false
	default:
		next.Stale = next.Stale || s.hasListened
		return next, differs || next.Stale != s.stored.Stale
	}
}

// nextDisk notes a change of the disk when it is first seen. After a change of leader that is late, which is safe.
func (s snapshot) nextDisk(now time.Time) (next usage.Disk, differs bool) {
	last := s.stored.Disk
	next = last
	next.Size, next.AttributesClass = s.size(), ptr.Deref(s.pv.Spec.VolumeAttributesClassName, "")
	next.Changes = last.ChangesInDay(now)
	differs = next.Size != last.Size || next.AttributesClass != last.AttributesClass
	if differs && last.Size > 0 {
		next.Changes = append(next.Changes[max(len(next.Changes)-mostChanges+1, 0):], now.UTC().Truncate(time.Second))
	}
	if next.Size > last.Size {
		next.CapacityBefore = s.stored.Capacity
	}
	return next, differs
}

// mostChanges limits the record's size on a cloud that allows any number of changes.
const mostChanges = 8

func isNotable(stored, next usage.Record) bool {
	age := next.At.Sub(stored.At)
	switch {
	case !stored.Known(), stored.Stale, next.Level.Worse(stored.Level):
		return true
	case math.Abs(float64(next.Capacity)/float64(stored.Capacity)-1) >= notableChange:
		return age >= figuresEvery || stored.Capacity == stored.Disk.CapacityBefore
	case next.Level != stored.Level,
		math.Abs(next.Bytes.Fraction()-stored.Bytes.Fraction()) >= notableChange,
		math.Abs(next.Inodes.Fraction()-stored.Inodes.Fraction()) >= notableChange:
		return age >= figuresEvery
	default:
		was, is := max(stored.FullIn()-age, 0), next.FullIn()
		return age >= forecastEvery && min(was, is) < notableForecast && max(was, is) > 2*min(was, is)+forecastEvery
	}
}
