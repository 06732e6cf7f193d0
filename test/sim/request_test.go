package sim_test

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// errNoAnswer is a time-out, a 5xx or a broken connection.
var errNoAnswer = errors.New("no answer")

// request is one call of Moorage's to the API server or the cloud.
type request struct {
	name string
	// changes is set for a write, and unguarded if no resourceVersion fences it.
	changes, unguarded bool
	toCloud            bool
	// land carries the request out for that sender.
	land func(by string) error
}

// process is a replica or a command.
type process struct {
	w       *world
	name    string
	ctx     context.Context
	cancel  context.CancelFunc
	streams []*stream
	// deliver takes a request to its server, with the faults of this kind of process.
	deliver func(by string, req request, answer chan<- error)
}

func (w *world) newProcess(name string, deliver func(string, request, chan<- error)) process {
	ctx, cancel := context.WithCancel(context.Background())
	return process{w: w, name: name, ctx: ctx, cancel: cancel, deliver: deliver}
}

// after is the world's, for what dies with the process.
func (r *process) after(delay time.Duration, do func()) {
	r.w.after(delay, func() {
		if r.ctx.Err() == nil {
			do()
		}
	})
}

// send parks the calling goroutine until the world has an answer for it.
func (r *process) send(ctx context.Context, req request) error {
	if err := cmp.Or(r.ctx.Err(), ctx.Err()); err != nil {
		return err
	}
	by := r.name
	if controller, known := ctx.Value(controllerKey{}).(string); known {
		by += "/" + controller
	}
	answer := make(chan error, 1)
	r.w.post(by+req.name, func() { r.deliver(by, req, answer) })
	select {
	case err := <-answer:
		return err
	case <-r.ctx.Done():
		return r.ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *replica) carry(by string, req request, answer chan<- error) {
	w := r.w
	reply := func(err error) { r.after(w.lag(), func() { answer <- err }) }
	land := func() error {
		if req.changes {
			w.lastWrite = time.Now()
		}
		return req.land(by)
	}
	to, latest := "the API server", slowest
	if req.toCloud {
		to, latest = "the cloud", latestCloudCall
	}
	switch {
	case !r.acting: // A reflector would back off by a random time that no seed controls.
		w.after(w.lag(), func() { reply(land()) })
	case r.deposed && req.unguarded:
		// The Lease's deadline stops all of its calls. Guarded ones are let through, to show that they do no harm anyway.
		reply(context.DeadlineExceeded)
	case w.fault("request lost", 0.02):
		w.note("%s: %s is lost", by, req.name)
		reply(errNoAnswer)
	case req.changes && w.fault("answer lost", 0.05):
		w.note("%s: the answer to %s will be lost", by, req.name)
		w.after(w.lag(), func() { _ = land(); reply(errNoAnswer) })
	case req.changes && w.fault("request to "+to+" lands after its time-out", 0.02):
		w.note("%s: %s times out, and is still on its way", by, req.name)
		w.after(w.upTo(latest), func() { _ = land() })
		reply(errNoAnswer)
	case req.changes && r == w.leader && w.fault("crash between two steps", 0.01):
		if w.chance(0.5) {
			w.after(pick(w, w.lag(), w.upTo(latest)), func() { _ = land() })
		}
		w.crash()
	case req.changes && r == w.leader && w.fault("clean stop under a request", 0.01):
		// It finishes in time, or else it times out and the Lease passes on at once.
		w.stopCleanly()
		if w.chance(0.5) {
			w.after(w.lag(), func() { reply(land()) })
			return
		}
		w.note("%s: %s times out, and is still on its way", by, req.name)
		w.after(w.upTo(latest), func() { _ = land() })
		reply(errNoAnswer)
	default:
		w.after(w.lag(), func() { reply(land()) })
	}
}
