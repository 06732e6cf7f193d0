package lease

import (
	"bytes"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// lookEvery is how often a standby reads the Lease. client-go's elector looks up to 4.4 s apart, and so is late twice:
// in seeing the last renewal, and in seeing it run out.
const lookEvery = 500 * time.Millisecond

// waitUntilFree returns once the Lease has no holder that can still act, or false if ctx ends first. Only this
// process's clock is used.
func (t *timedLock) waitUntilFree(ctx context.Context, heldByOther func(identity string)) bool {
	var (
		seen   []byte
		holder string
		ends   time.Time
	)
	for ctx.Err() == nil {
		pause := lookEvery
		reading, cancel := context.WithTimeout(ctx, renewDeadline)
		record, raw, err := t.Interface.Get(reading)
		cancel()
		switch {
		case err != nil && (seen == nil || apierrors.IsNotFound(err)):
			return ctx.Err() == nil // The elector creates it, or says what is wrong.
		case err != nil:
		case record.HolderIdentity == "" || record.HolderIdentity == t.Identity():
			return true
		case outlived(ctx, record.HolderIdentity), bytes.Equal(raw, seen) && !time.Now().Before(ends):
			t.over = raw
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

// outlived reports whether a Lease that ctx runs under was taken from this holder when it ran out. Bound has then cut
// off all that holder's calls, under whichever further Lease it made them.
func outlived(ctx context.Context, holder string) bool {
	return slices.ContainsFunc(locksOf(ctx), func(lock *timedLock) bool {
		from := lock.predecessor.Load()
		return from != nil && *from == holder
	})
}

// Inherited reports whether the innermost Lease of ctx came from the same holder as one around it. Nobody has then
// acted under it since that one was won.
func Inherited(ctx context.Context) bool {
	locks := locksOf(ctx)
	if len(locks) == 0 || ctx.Value(rivalledKey{}) != nil {
		return false
	}
	from := locks[len(locks)-1].predecessor.Load()
	return from != nil && outlived(context.WithValue(ctx, locksKey{}, locks[:len(locks)-1]), *from)
}
