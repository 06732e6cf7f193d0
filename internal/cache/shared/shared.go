// Package shared lets concurrent callers share one read. Unlike singleflight, it never gives a caller the result of a
// read that began before the caller's call.
package shared

import (
	"context"
	"sync"
)

// Reads runs at most one read at a time for each key. The zero value is ready for use.
type Reads[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*callerQueue
}

// callerQueue is the state that the callers of one key share.
type callerQueue struct {
	// turn is a lock that is held during a read. It guards ended and err.
	turn chan struct{}
	// callers counts the calls of Do in progress. begun counts the reads that have started, and ended is the number of the
	// read that returned err.
	callers, begun, ended int
	err                   error
}

// Do returns the result of a read that began after Do was called. The read may be another caller's.
func (r *Reads[K]) Do(ctx context.Context, key K, read func(context.Context) error) error {
	l, before := r.addCaller(key)
	defer r.removeCaller(key, l)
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
	if ctx.Err() == nil { // Do not share a cancelled read: other callers may have later deadlines.
		l.ended, l.err = number, err
	}
	return err
}

func (r *Reads[K]) addCaller(key K) (l *callerQueue, begun int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[K]*callerQueue{}
	}
	l = r.byKey[key]
	if l == nil {
		l = &callerQueue{turn: make(chan struct{}, 1)}
		r.byKey[key] = l
	}
	l.callers++
	return l, l.begun
}

func (r *Reads[K]) removeCaller(key K, l *callerQueue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.callers--
	if l.callers == 0 {
		delete(r.byKey, key)
	}
}
