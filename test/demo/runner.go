package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// runner is the demo's bed.T. Once it is interrupted it takes no more failures, since everything then fails.
type runner struct {
	ctx    context.Context
	print  func(string)
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func newRunner(ctx context.Context, output func(string)) *runner {
	return &runner{ctx: ctx, print: output}
}

// run calls f and then the clean-ups, last first. Fatalf ends only the one that calls it.
func (r *runner) run(f func()) {
	isolate(f)
	r.mu.Lock()
	cleanups := r.cleanups
	r.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		isolate(cleanup)
	}
}

func isolate(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

func (r *runner) Context() context.Context { return r.ctx }
func (r *runner) Helper()                  {}
func (r *runner) Failed() bool             { return r.failed.Load() }

func (r *runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

func (r *runner) Logf(format string, args ...any) { r.print(fmt.Sprintf(format, args...)) }

func (r *runner) Errorf(format string, args ...any) {
	if r.ctx.Err() == nil {
		r.failed.Store(true)
		r.Logf("FAILED: "+format, args...)
	}
}

func (r *runner) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}
