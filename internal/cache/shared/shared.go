// Package shared lets callers that wait at the same time share one read. Unlike singleflight, it never gives a caller
// the answer of a read that began before its call.
package shared

import (
	"context"
	"sync"
)

// Reads has one read under way for each key at most. The zero value is ready for use.
type Reads[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*line
}

// line is the callers of one key.
type line struct {
	// turn is held during a read, and guards ended and err.
	turn chan struct{}
	// begun counts the reads, and ended is the number of the one that gave err.
	callers, begun, ended int
	err                   error
}

// Do returns the result of a read that began after the call: its own, or another caller's.
func (r *Reads[K]) Do(ctx context.Context, key K, read func(context.Context) error) error {
	l, before := r.join(key)
	defer r.leave(key, l)
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.ended > before {
		return l.err
	}
	r.mu.Lock()
	l.begun++
	number := l.begun
	r.mu.Unlock()
	err := read(ctx)
	if ctx.Err() == nil { // The others may have more time.
		l.ended, l.err = number, err
	}
	return err
}

func (r *Reads[K]) join(key K) (l *line, begun int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[K]*line{}
	}
	l = r.byKey[key]
	if l == nil {
		l = &line{turn: make(chan struct{}, 1)}
		r.byKey[key] = l
	}
	l.callers++
	return l, l.begun
}

func (r *Reads[K]) leave(key K, l *line) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.callers--
	if l.callers == 0 {
		delete(r.byKey, key)
	}
}
