package shared

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallersShareOnlyAReadThatBeganAfterTheirCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			reads   Reads[string]
			count   atomic.Int32
			callers sync.WaitGroup
		)
		stale := errors.New("the answer of the first read")
		read := func(context.Context) error {
			first := count.Add(1) == 1
			time.Sleep(time.Second)
			if first {
				return stale
			}
			return nil
		}
		callers.Go(func() { _ = reads.Do(t.Context(), "pods", read) })
		synctest.Wait()
		for range 30 {
			callers.Go(func() {
				if err := reads.Do(t.Context(), "pods", read); err != nil {
					t.Errorf("a later caller got %v", err)
				}
			})
		}
		callers.Wait()
		if count.Load() != 2 || len(reads.byKey) != 0 {
			t.Errorf("31 callers made %d reads, want 2, and left %d keys", count.Load(), len(reads.byKey))
		}
	})
}
