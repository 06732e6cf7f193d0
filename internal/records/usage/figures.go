package usage

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// Never is the time until full of a disk that is not filling.
const Never = 100 * 365 * 24 * time.Hour

// Meter counts the bytes or the inodes of a filesystem. The zero Meter is unknown.
type Meter struct {
	Used int64 `json:"used"`
	// Free leaves out the blocks that are reserved for root, as df does.
	Free int64 `json:"free"`
	// PerHour is how fast Used rises. It is 0 if Used does not rise, or if there are too few samples.
	PerHour int64 `json:"perHour,omitempty"`
}

// Total is 0 for an unknown Meter.
func (m Meter) Total() int64 { return m.Used + m.Free }

// Fraction is the used part, from 0 to 1.
func (m Meter) Fraction() float64 { return float64(m.Used) / float64(max(m.Total(), 1)) }

// Percent rounds down, so that 100 means that nothing is free.
func (m Meter) Percent() int { return int(100*m.Fraction() + 1e-9) }

// FullIn returns how long the free part lasts, which is at most Never.
func (m Meter) FullIn() time.Duration {
	if m.PerHour <= 0 {
		return Never
	}
	return time.Duration(min(float64(m.Free)/float64(m.PerHour)*float64(time.Hour), float64(Never)))
}

// Figures are the usage of one filesystem at one time.
type Figures struct {
	At time.Time `json:"at"`
	// Capacity is the size of the filesystem in bytes.
	Capacity int64 `json:"capacity"`
	Bytes    Meter `json:"bytes"`
	// Inodes is unknown for a filesystem that has no limit on them, such as btrfs.
	Inodes Meter `json:"inodes,omitzero"`
}

// Known is false for the zero Figures.
func (f Figures) Known() bool { return f.Capacity > 0 }

// Fraction is the used part of the bytes or of the inodes, whichever is larger.
func (f Figures) Fraction() float64 { return max(f.Bytes.Fraction(), f.Inodes.Fraction()) }

// FullIn returns how long after At the bytes or the inodes run out, which is at most Never.
func (f Figures) FullIn() time.Duration { return min(f.Bytes.FullIn(), f.Inodes.FullIn()) }

// Level says how close a filesystem is to being full.
type Level string

// The levels.
const (
	Roomy   Level = ""
	Filling Level = "filling"
	Full    Level = "full"
)

// Worse reports whether l is closer to full than other.
func (l Level) Worse(other Level) bool {
	order := []Level{Roomy, Filling, Full}
	return slices.Index(order, l) > slices.Index(order, other)
}

// A filesystem is full when under 1% is free, and less than these amounts. 1% of a large disk is a lot of room.
const fullBytes, fullInodes = 1 << 30, 1000

// Level returns the level that follows an earlier one. A level lasts until the figures are clearly better, so that
// figures which hover around a threshold cause no stream of events.
func (f Figures) Level(earlier Level) Level {
	level, _ := f.Scarcest(earlier)
	return level
}

// Scarcest is Level, and also reports whether the inodes are scarcer than the bytes.
func (f Figures) Scarcest(earlier Level) (level Level, isInodes bool) {
	ofBytes, ofInodes := f.Bytes.level(earlier, fullBytes), f.Inodes.level(earlier, fullInodes)
	switch {
	case ofBytes == ofInodes:
		return ofBytes, f.Inodes.Fraction() > f.Bytes.Fraction()
	case ofInodes.Worse(ofBytes):
		return ofInodes, true
	default:
		return ofBytes, false
	}
}

func (m Meter) level(earlier Level, little int64) Level {
	little = min(little, m.Total()/100)
	used, fullIn := m.Fraction(), m.FullIn()
	if earlier == Full {
		little *= 2
	}
	if earlier != Roomy {
		used, fullIn = used+0.02, fullIn/2
	}
	switch {
	case m.Total() == 0:
		return Roomy
	case m.Free <= little:
		return Full
	case used >= 0.95, used >= 0.85 && fullIn < 4*24*time.Hour, used >= 0.5 && fullIn < 6*time.Hour:
		return Filling
	default:
		return Roomy
	}
}

// Lags reports whether the figures are from before the disk grew to size. before is the size of the filesystem, or of
// the disk, before that growth.
func (f Figures) Lags(size, before int64) bool {
	part := float64(f.Capacity) / float64(size)
	return part < 0.6 || part < 0.9 && float64(f.Capacity) < 1.02*float64(before)
}

// directoryDrivers provision directories that have no size of their own.
var directoryDrivers = []cloud.Driver{
	"nfs.csi.k8s.io", "smb.csi.k8s.io", "efs.csi.aws.com", "hostpath.csi.k8s.io",
}

// OfWholeServer reports whether the figures are those of a filesystem that has other volumes too. Growing the volume
// would never lower such figures.
func (f Figures) OfWholeServer(pv *corev1.PersistentVolume) bool {
	if pv.Spec.NFS != nil || pv.Spec.HostPath != nil || slices.Contains(directoryDrivers, volume.DiskOf(pv).Driver) {
		return true
	}
	// A filesystem is never larger than its disk, but a driver may round the disk up and not say so.
	return float64(f.Capacity) > 1.1*pv.Spec.Capacity.Storage().AsApproximateFloat64()
}
