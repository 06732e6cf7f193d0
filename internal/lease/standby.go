package lease

import (
	"bytes"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// pollInterval is how often a standby reads the Lease. client-go's elector reads it up to 4.4 s apart, and so is late
// twice: in seeing the last renewal, and in seeing the Lease expire.
const pollInterval = 500 * time.Millisecond

// waitUntilFree returns true once the Lease has no holder that can still act, or false if ctx ends first. It uses only
// this process's clock.
func (t *timedLock) waitUntilFree(ctx context.Context, heldByOther func(identity string)) bool {
	var (
		seen   []byte
		holder string
		ends   time.Time
	)
	for ctx.Err() == nil {
		pause := pollInterval
		reading, cancel := context.WithTimeout(ctx, renewDeadline)
		record, raw, err := t.Interface.Get(reading)
		cancel()
		switch {
		case err != nil && (seen == nil || apierrors.IsNotFound(err)):
			return ctx.Err() == nil // The elector creates the Lease, or logs the error.
		case err != nil:
		case record.HolderIdentity == "" || record.HolderIdentity == t.Identity():
			return true
		case tookOverFrom(ctx, record.HolderIdentity), bytes.Equal(raw, seen) && !time.Now().Before(ends):
			t.expiredRecord = raw
			return true
		case bytes.Equal(raw, seen):
			pause = min(pause, time.Until(ends))
		default:
			seen, ends = raw, time.Now().Add(time.Duration(record.LeaseDurationSeconds)*time.Second)
			if record.HolderIdentity != holder {
				holder = record.HolderIdentity
				heldByOther(holder)
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return false
}

// tookOverFrom reports whether any Lease of ctx was taken from holder after it expired. In that case WithCallDeadline
// has already cancelled all of that holder's calls, including the calls that it made under a nested Lease.
func tookOverFrom(ctx context.Context, holder string) bool {
	return slices.ContainsFunc(locksOf(ctx), func(lock *timedLock) bool {
		from := lock.predecessor.Load()
		return from != nil && *from == holder
	})
}

// Inherited reports whether the innermost Lease of ctx was taken from the same holder as an outer Lease, with no rival
// since. In that case nobody has acted under the innermost Lease since the outer Lease was acquired.
func Inherited(ctx context.Context) bool {
	locks := locksOf(ctx)
	if len(locks) == 0 || ctx.Value(rivalledKey{}) != nil {
		return false
	}
	from := locks[len(locks)-1].predecessor.Load()
	return from != nil && tookOverFrom(context.WithValue(ctx, locksKey{}, locks[:len(locks)-1]), *from)
}
