package grow

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"moorage.dev/moorage/internal/records/usage"
)

var (
	seeds     = flag.Uint64("seeds", 40, "how many disks BenchmarkGrow replays for each pattern")
	firstSeed = flag.Uint64("first-seed", 1, "the seed of BenchmarkGrow's first disk")
)

const (
	replayFor, tick = 3 * usage.Day, 6 * time.Second
	// The targets: the minutes of full disk, and the storage on a steady pattern, against the rival's.
	mostFull, mostStorage = 0.1, 1.5
)

// rule is shown the kubelet's last sample, and may raise the claim's request.
type rule func(s *scene, sample usage.Figures)

func moorage() rule {
	var last time.Time
	return func(s *scene, sample usage.Figures) {
		if s.now.Sub(s.began)%readEvery < tick && !sample.At.Equal(last) {
			last = sample.At
			s.report(sample)
		}
	}
}

// tenPercent is the rule of topolvm/pvc-autoresizer: add 10% when under 10% of the bytes or inodes is free, and then
// wait until the filesystem has grown. It sees each sample sooner than Moorage does.
func tenPercent() rule {
	var raisedAt int64
	return func(s *scene, sample usage.Figures) {
		if size := s.claim.Status.Capacity.Storage().Value(); sample.Fraction() > 0.9 && sample.Capacity != raisedAt {
			s.claim.Spec.Resources.Requests, raisedAt = sized(roundUp(size+size/10, gib)), sample.Capacity
		}
	}
}

// ebsDisk is a disk under EBS's rules, with the stock resizer and a kubelet.
type ebsDisk struct {
	random           *rand.Rand
	size, filesystem int64
	used, files      float64
	changes          []time.Time
	// EBS optimizes a changed disk until optimized. The resizer retries a refused change at retryAt.
	optimized, retryAt, syncAt time.Time
	backOff                    time.Duration
}

func (d *ebsDisk) resize(s *scene) {
	switch {
	case d.filesystem < d.size && !s.now.Before(d.syncAt):
		d.filesystem, s.claim.Status.Capacity = d.size, sized(d.size)
	case s.request() <= d.size || s.now.Before(d.retryAt):
	case s.now.Before(d.optimized) || len(d.changes) >= 4 && s.now.Sub(d.changes[len(d.changes)-4]) < usage.Day:
		d.backOff = min(max(2*d.backOff, tick), 5*time.Minute)
		d.retryAt = s.now.Add(d.backOff)
	default:
		// A full TiB typically takes 6 hours. Moorage does not know the factor that this disk draws.
		optimizing := max(time.Duration(float64(hours(d.random, 3, 9))*d.used/(1<<40)), 5*time.Minute)
		d.size, d.changes, d.optimized, d.backOff = s.request(), append(d.changes, s.now), s.now.Add(optimizing), 0
		s.pv.Spec.Capacity = sized(d.size)
		d.syncAt = s.now.Add(time.Duration(between(d.random, 15, 75) * float64(time.Second)))
	}
}

// write reports whether everything fitted. What does not fit is lost.
func (d *ebsDisk) write(bytes, files float64) bool {
	room := ext4(d.filesystem, 0, 0)
	used, inodes := max(d.used+bytes*tick.Seconds(), 0), d.files+files*tick.Seconds()
	if used > float64(room.Capacity) || inodes > float64(room.Inodes.Free) {
		return false
	}
	d.used, d.files = used, inodes
	return true
}

type outcome struct{ fullMinutes, gibHours, changes float64 }

func (o *outcome) replay(tb testing.TB, p pattern, seed uint64, decide rule) {
	application, world := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
	size := int64(between(application, 20, 200)) * gib
	d := &ebsDisk{random: world, size: size, filesystem: size, used: between(application, 0.3, 0.6) * float64(size)}
	s, demand := newScene(tb, size, "16Ti"), p.draw(application, float64(size))
	var (
		sample   usage.Figures
		sampleAt time.Time
	)
	for at := time.Duration(0); at < replayFor; at, s.now = at+tick, s.now.Add(tick) {
		if fitted := d.write(demand(at)); !fitted {
			o.fullMinutes += tick.Minutes()
		}
		if !s.now.Before(sampleAt) {
			sample = ext4(d.filesystem, int64(d.used), int64(d.files))
			sample.At, sampleAt = s.now, s.now.Add(time.Duration(between(world, 60, 120)*float64(time.Second)))
		}
		decide(s, sample)
		d.resize(s)
		o.gibHours += float64(d.size) / gib * tick.Hours()
	}
	o.changes += float64(len(d.changes))
}

// BenchmarkGrow replays three days of each pattern under Moorage and under the rival, with the same application.
func BenchmarkGrow(b *testing.B) {
	var full, rivalFull float64
	for _, p := range patterns {
		b.Run(p.name, func(b *testing.B) {
			var own, rival outcome
			for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
				own.replay(b, p, seed, moorage())
				rival.replay(b, p, seed, tenPercent())
			}
			full, rivalFull = full+own.fullMinutes, rivalFull+rival.fullMinutes
			disks, storage := float64(*seeds), own.gibHours/rival.gibHours
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(own.fullMinutes/disks, "full-min")
			b.ReportMetric(rival.fullMinutes/disks, "rival-full-min")
			b.ReportMetric(own.changes/disks, "changes")
			b.ReportMetric(rival.changes/disks, "rival-changes")
			b.ReportMetric(storage, "storage/rival")
			if own.fullMinutes > mostFull*rival.fullMinutes {
				b.Errorf("the disks were full for %.0f minutes, and the rival's for %.0f", own.fullMinutes, rival.fullMinutes)
			}
			if p.steady && storage >= mostStorage {
				b.Errorf("the disks took %.2f times the rival's storage, and the target is under %v", storage, mostStorage)
			}
		})
	}
	b.Logf("in all, the disks were full for %.0f minutes, and the rival's for %.0f", full, rivalFull)
}
