package grow

import (
	"cmp"
	"slices"
	"time"

	"moorage.dev/moorage/internal/records/usage"
)

const (
	// A series keeps the last recentPoints samples, and one for each pointEvery of the last trendSpan.
	recentPoints          = 3
	pointEvery, trendSpan = 15 * time.Minute, 6 * time.Hour
	// shortestTrend is the least time from which a trend is worked out.
	shortestTrend = 30 * time.Minute
	// urgentWithin is how soon the latest rate must fill a disk to replace the trend as its forecast.
	urgentWithin = time.Hour
)

// series has the recent samples of one meter, the oldest first.
type series []point

// point is small, because there are about 30 for each meter of each claim.
type point struct{ unix, used int64 }

// rates say how fast a meter rises, in units for each hour. None is negative.
type rates struct {
	// latest is from the last two samples. It may be one large file, and no more.
	latest float64
	// sustained is the lower rate of the last two intervals.
	sustained float64
	// trend is the rise over hours. It ignores a single jump, and data that comes and goes.
	trend float64
	// standsOut says that the last two intervals have added far more than the meter's usual ups and downs.
	standsOut bool
}

func (s series) add(at time.Time, used int64) series {
	if len(s) > 0 && s[len(s)-1].unix >= at.Unix() {
		s = s[:len(s)-1]
	}
	if i := len(s) - recentPoints; i > 0 && s[i].unix-s[i-1].unix < int64(pointEvery.Seconds()) {
		s = slices.Delete(s, i, i+1)
	}
	s = slices.DeleteFunc(s, func(p point) bool { return p.unix < at.Add(-trendSpan).Unix() })
	return append(s, point{at.Unix(), used})
}

func (s series) rates() (r rates) {
	last, noise := len(s)-1, s.largestFall()
	if last >= 1 {
		r.latest = slope(s[last-1], s[last])
	}
	if last >= 2 {
		r.sustained = min(r.latest, slope(s[last-2], s[last-1]))
		r.standsOut = s[last].used-s[last-2].used > 2*noise
	}
	if last >= 2 && s[last].unix-s[0].unix >= int64(shortestTrend.Seconds()) {
		middle := (s[0].unix + s[last].unix) / 2
		half := slices.IndexFunc(s, func(p point) bool { return p.unix > middle })
		earlier, later := s[:half].lowest(), s[half:].lowest()
		if later.used-earlier.used > noise {
			r.trend = min(slope(earlier, later), slope(later, s[last]))
		}
	}
	return r
}

func (s series) largestFall() (fall int64) {
	var peak int64
	for _, p := range s {
		peak = max(peak, p.used)
		fall = max(fall, peak-p.used)
	}
	return fall
}

func (s series) lowest() point {
	return slices.MinFunc(s, func(a, b point) int { return cmp.Compare(a.used, b.used) })
}

func slope(from, to point) float64 {
	return max(0, float64(to.used-from.used)/float64(max(to.unix-from.unix, 1))*time.Hour.Seconds())
}

// forecast returns the meter with the rate that is published.
func (r rates) forecast(m usage.Meter) usage.Meter {
	perHour := r.trend
	if r.standsOut && lasts(m, r.sustained) < urgentWithin {
		perHour = max(perHour, r.sustained)
	}
	m.PerHour = wholeUnits(perHour)
	return m
}

// lasts returns how long a meter's free part lasts at a rate.
func lasts(m usage.Meter, perHour float64) time.Duration {
	m.PerHour = wholeUnits(perHour)
	return m.FullIn()
}

// wholeUnits does not overflow, whatever a kubelet has reported.
func wholeUnits(amount float64) int64 { return int64(min(amount, 1<<62)) }
