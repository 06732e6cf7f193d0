package cloudsync

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/drift"
)

// history keeps the results of earlier comparisons. A finding or an orphan is reported only once two comparisons in a
// row have shown it. This filters out stale reads, and disks whose PV is about to be created.
type history struct {
	findings map[subject]observation[drift.Finding]
	orphans  map[cloud.DiskID]observation[drift.Orphan]
}

type subject struct {
	kind     drift.Kind
	disk     cloud.DiskID
	instance cloud.InstanceID
}

type observation[T any] struct {
	what      T
	confirmed bool
}

func subjectOf(f drift.Finding) subject { return subject{f.Kind, f.Disk, f.Instance} }

// resumeHistory starts from the previous leader's report, so that a finding keeps its age.
func resumeHistory(report drift.Report) history {
	l := history{findings: map[subject]observation[drift.Finding]{}, orphans: map[cloud.DiskID]observation[drift.Orphan]{}}
	for _, f := range report.Findings {
		l.findings[subjectOf(f)] = observation[drift.Finding]{f, true}
	}
	for _, o := range report.Orphans {
		l.orphans[o.Disk] = observation[drift.Orphan]{o, true}
	}
	return l
}

// addComparison returns the history after one more comparison. Entries that a failed read could not check are kept.
func (l history) addComparison(c comparison, seen inventory, now time.Time) history {
	next := resumeHistory(drift.Report{})
	for about, earlier := range l.findings {
		if _, asked := slices.BinarySearch(seen.asked, about.disk); asked && seen.unread(about.disk) {
			next.findings[about] = earlier
		}
	}
	for _, f := range c.findings {
		earlier, again := l.findings[subjectOf(f)]
		f.Since = now.UTC().Truncate(time.Second)
		if again {
			f.Since = earlier.what.Since
		}
		next.findings[subjectOf(f)] = observation[drift.Finding]{f, again}
	}
	if seen.listErr != nil {
		next.orphans = l.orphans
		return next
	}
	for _, o := range c.orphans {
		_, again := l.orphans[o.Disk]
		next.orphans[o.Disk] = observation[drift.Orphan]{o, again}
	}
	return next
}

func confirmed[K comparable, T any](observations map[K]observation[T]) []T {
	var all []T
	for _, s := range observations {
		if s.confirmed {
			all = append(all, s.what)
		}
	}
	return all
}
