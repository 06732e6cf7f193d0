package grow

import (
	"math"
	"math/rand/v2"
	"time"
)

// load returns how fast an application adds bytes and files at some time, for each second. Either may be negative.
type load func(at time.Duration) (bytes, files float64)

// pattern is a way in which a disk fills. Each disk starts with 20 to 200 GiB, and 30 to 60% of that is used.
type pattern struct {
	name string
	// steady patterns are held to the target for extra storage.
	steady bool
	draw   func(r *rand.Rand, size float64) load
}

func between(r *rand.Rand, low, high float64) float64 { return low + r.Float64()*(high-low) }

func hours(r *rand.Rand, low, high float64) time.Duration {
	return time.Duration(between(r, low, high) * float64(time.Hour))
}

// percentPerHour returns a rate for each second.
func percentPerHour(r *rand.Rand, of, low, high float64) float64 {
	return of * between(r, low, high) / 100 / 3600
}

const mib = 1 << 20

var patterns = []pattern{
	{"steady", true, func(r *rand.Rand, size float64) load {
		rate := percentPerHour(r, size, 0.2, 3)
		return func(time.Duration) (float64, float64) { return rate, 0 }
	}},
	{"accelerating", false, func(r *rand.Rand, size float64) load {
		first, doubles := percentPerHour(r, size, 0.1, 0.3), hours(r, 10, 16)
		return func(at time.Duration) (float64, float64) { return first * math.Exp2(float64(at)/float64(doubles)), 0 }
	}},
	{"bursts", false, func(r *rand.Rand, size float64) load {
		var (
			begins, ends time.Duration
			rate         float64
		)
		return func(at time.Duration) (float64, float64) {
			if at >= ends {
				begins, rate = at+hours(r, 4, 14), between(r, 20, 100)*mib
				ends = begins + time.Duration(between(r, 0.1, 0.3)*size/rate*float64(time.Second))
			}
			if at < begins {
				return 0, 0
			}
			return rate, 0
		}
	}},
	{"runaway-log", false, func(r *rand.Rand, _ float64) load {
		begins, lasts, rate := hours(r, 2, 48), hours(r, 4, 12), between(r, 5, 30)*mib
		return func(at time.Duration) (float64, float64) {
			if at < begins || at > begins+lasts {
				return 0, 0
			}
			return rate, 0
		}
	}},
	{"sawtooth", true, func(r *rand.Rand, size float64) load {
		period, tooth, floor := hours(r, 1, 6), between(r, 0.2, 0.35)*size, percentPerHour(r, size, 0, 0.3)
		const falls = 5 * time.Minute
		return func(at time.Duration) (float64, float64) {
			if at%period >= period-falls {
				return floor - tooth/falls.Seconds(), 0
			}
			return floor + tooth/(period-falls).Seconds(), 0
		}
	}},
	{"inodes", true, func(r *rand.Rand, size float64) load {
		files := percentPerHour(r, size/(16<<10), 0.5, 3)
		return func(time.Duration) (float64, float64) { return files * 4096, files }
	}},
}
