// Package promise reports the moment that one of Moorage's promises P1 to P7 is broken. It shares no code with the
// product.
//
// Kubernetes does not order the watch events of different resources, so this package reads etcd's single stream of
// changes instead. Each change is checked against the exact cluster state in which it was made. Each cloud call or
// scrub is checked against the state at its start.
package promise

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// Promise is one of the promises that docs/concepts/safety.md lists.
type Promise string

// The promises that can be checked at any moment.
const (
	P1 Promise = "P1" // one claim for a volume, one volume for a claim
	P2 Promise = "P2" // nothing in use is wiped or deleted
	P3 Promise = "P3" // a recycled volume is offered only once it is scrubbed
	P4 Promise = "P4" // a single-node disk is on one node
	P5 Promise = "P5" // a mounted disk is not detached from a live machine
	P6 Promise = "P6" // volumesAttached names only what is attached
	P7 Promise = "P7" // no disk is leaked, and none deleted without cause
)

// Violation is a broken promise.
type Violation struct {
	Promise Promise
	Message string
}

func (v Violation) Error() string { return fmt.Sprintf("%s is broken: %s", v.Promise, v.Message) }

// Options configures a Watcher.
type Options struct {
	EtcdURL string
	// Cloud may be nil.
	Cloud fakecloud.Cloud
	// Report is called at once with each Violation, or with the error that stopped the watch. It must not call the
	// Watcher.
	Report func(error)
}

// Watcher checks one cluster.
type Watcher struct {
	options Options
	ctx     context.Context
	cancel  context.CancelFunc
	done    chan struct{}

	mu       sync.Mutex
	advanced *sync.Cond
	revision int64
	stopped  bool
	allowed  []Violation
	// exempt counts the test's own writes that are in flight, by object.
	exempt map[objectName]int
	world
}

// objectName identifies the object of a write. name is empty for a create that lets the API server generate the name.
type objectName struct{ resource, name string }

// Start watches a cluster. The cluster must be new enough that etcd has not compacted its history yet.
func Start(options Options) *Watcher {
	w := &Watcher{
		options: options, done: make(chan struct{}), exempt: map[objectName]int{}, world: newWorld(), revision: 1,
	}
	w.advanced = sync.NewCond(&w.mu)
	w.ctx, w.cancel = context.WithCancel(context.Background())
	if options.Cloud != nil {
		options.Cloud.Observe(func(call fakecloud.Call) { w.whenCaughtUp(func() { w.cloudCalled(call) }) })
	}
	go func() {
		defer close(w.done)
		err := watchEtcd(w.ctx, options.EtcdURL, w.apply)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.ctx.Err() == nil {
			options.Report(fmt.Errorf("the promises are no longer watched: %w", err))
		}
		w.stopped = true
		w.advanced.Broadcast()
	}()
	return w
}

// Stop checks all changes so far, checks for leaked disks, and ends the watch.
func (w *Watcher) Stop() {
	w.whenCaughtUp(w.findLeaks)
	w.cancel()
	<-w.done
}

// Allow ignores the violations of a promise whose message contains name. Use it in a test that acts as a careless
// operator, in the cloud or through a command.
func (w *Watcher) Allow(promise Promise, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.allowed = append(w.allowed, Violation{promise, name})
}

// BeforeScrub checks that a scrub is safe to start (P2). Pass it as fakenode.Options.BeforeScrub.
func (w *Watcher) BeforeScrub(scrub fakenode.Scrub) { w.whenCaughtUp(func() { w.scrubStarts(scrub) }) }

// Exempt wraps the transport of the test's own client. That client's writes are test setup: the watcher records them,
// but does not check them. Writes to pods are not exempt.
func (w *Watcher) Exempt(next http.RoundTripper) http.RoundTripper { return exempting{w, next} }

type exempting struct {
	watcher *Watcher
	next    http.RoundTripper
}

func (e exempting) RoundTrip(raw *http.Request) (*http.Response, error) {
	raw = raw.Clone(raw.Context())
	request, err := apiproxy.Parse(raw)
	if err != nil {
		return nil, err
	}
	if request.IsWrite() && request.Resource != "pods" {
		w, name := e.watcher, objectName{request.Resource, request.Name}
		w.mu.Lock()
		w.exempt[name]++
		w.mu.Unlock()
		defer w.whenCaughtUp(func() { w.exempt[name]-- })
	}
	return e.next.RoundTrip(raw)
}

// whenCaughtUp runs f, with the lock held, once the watcher has seen every change made before this call.
func (w *Watcher) whenCaughtUp(f func()) {
	revision, err := currentRevision(w.ctx, w.options.EtcdURL)
	for err != nil { // One failed request must not skip a check.
		select {
		case <-w.done:
			return // The watch has reported why it ended.
		case <-time.After(100 * time.Millisecond):
			revision, err = currentRevision(w.ctx, w.options.EtcdURL)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.revision < revision && !w.stopped {
		w.advanced.Wait()
	}
	if !w.stopped {
		f()
	}
}

func (w *Watcher) apply(c change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	c.byTest = w.exempt[c.objectName] > 0 || c.created && w.exempt[objectName{resource: c.resource}] > 0
	w.changed(c)
	w.revision = c.revision
	w.advanced.Broadcast()
}

func (w *Watcher) reportViolation(promise Promise, format string, args ...any) {
	v := Violation{promise, fmt.Sprintf(format, args...)}
	allows := func(a Violation) bool { return a.Promise == promise && strings.Contains(v.Message, a.Message) }
	if !slices.ContainsFunc(w.allowed, allows) {
		w.options.Report(v)
	}
}
