package admit

import (
	"context"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cache"
)

const (
	// confirmTimeout leaves time to answer within the 2 s that the API server waits.
	confirmTimeout = 1500 * time.Millisecond
	// maxReaders limits how many reviews make live reads at once, so that a flood of objects cannot overload
	// the API server.
	maxReaders = 16
)

// decideWithLiveReads calls decide, which returns the objects that its decision depends on. It reads those
// objects live and calls decide again, until the decision depends on no unread object. If it returns an
// error, the last decision is unconfirmed.
func (h *handler) decideWithLiveReads(ctx context.Context, decide func() []cache.Ref) error {
	unread := decide()
	if len(unread) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if err := h.readers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.readers.Release(1)

	live := cache.Live{}
	isRead := func(ref cache.Ref) bool {
		_, read := live[ref]
		return read
	}
	for ; len(unread) > 0; unread = slices.DeleteFunc(decide(), isRead) {
		for _, ref := range unread {
			if isRead(ref) {
				continue
			}
			if err := h.Read(ctx, live, ref); err != nil {
				return err
			}
		}
	}
	return nil
}
