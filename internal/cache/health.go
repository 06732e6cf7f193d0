package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// staleAfter is how long a kind may have no watch before the cache counts as stale. It is long enough for an API server
// to restart.
const staleAfter = 10 * time.Second

var watchFailing = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_watch_failing",
	Help: "1 while this replica cannot keep its cache of a kind up to date. All duties stop meanwhile.",
}, []string{"kind"})

// errWentBack reports evidence that etcd was restored.
var errWentBack = errors.New("the API server's revisions have gone back, as after a restore of etcd")

// health tracks whether the watches keep the cache up to date.
type health struct {
	mu      sync.Mutex
	outages map[Kind]*outage
	// changed is closed, and replaced, when an outage ends.
	changed chan struct{}
	// onStale has the functions to call when the cache becomes stale.
	onStale map[*context.CancelCauseFunc]bool
	// onRestore, if set, is called with each piece of evidence that etcd was restored.
	onRestore func(evidence error)
}

// outage is a period during which one kind has no watch.
type outage struct {
	err   error
	stale bool
}

func newHealth() *health {
	return &health{outages: map[Kind]*outage{}, changed: make(chan struct{}), onStale: map[*context.CancelCauseFunc]bool{}}
}

// recordFailure records that a kind could not be listed or watched. errWentBack makes the cache stale at once. Other
// errors do so after staleAfter.
func (h *health) recordFailure(kind Kind, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	o := h.outages[kind]
	if o == nil {
		o = &outage{}
		h.outages[kind] = o
		time.AfterFunc(staleAfter, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.markStale(kind, o)
		})
	}
	o.err = err
	if errors.Is(err, errWentBack) {
		if h.onRestore != nil {
			h.onRestore(fmt.Errorf("kind %s: %w", kind, err))
		}
		h.markStale(kind, o)
		// A kind that has not been listed again still holds objects from before the restore. No decision may combine those
		// with objects from after the restore.
		for other, o := range h.outages {
			h.markStale(other, o)
		}
	}
}

func (h *health) markStale(kind Kind, o *outage) {
	if h.outages[kind] == o && !o.stale {
		o.stale = true
		watchFailing.WithLabelValues(string(kind)).Set(1)
		for stop := range h.onStale {
			(*stop)(h.cause())
		}
	}
}

// recordWatching records that a kind has been listed, and that a watch continues from that list.
func (h *health) recordWatching(kind Kind) {
	h.mu.Lock()
	defer h.mu.Unlock()
	watchFailing.WithLabelValues(string(kind)).Set(0)
	if o := h.outages[kind]; o != nil {
		delete(h.outages, kind)
		close(h.changed)
		h.changed = make(chan struct{})
	}
}

func (h *health) cause() error {
	for _, kind := range slices.Sorted(maps.Keys(h.outages)) {
		if o := h.outages[kind]; o.stale {
			return fmt.Errorf("cannot watch kind %s: %w", kind, o.err)
		}
	}
	return nil
}

// Stale returns the reason why the Cluster is not being kept up to date, or nil.
func (a *API) Stale() error {
	a.health.mu.Lock()
	defer a.health.mu.Unlock()
	return a.health.cause()
}

// Watching returns an error while any kind has no watch, however briefly. Until that kind has been listed again,
// Moorage cannot tell whether etcd was restored during the outage.
func (a *API) Watching() error {
	a.health.mu.Lock()
	defer a.health.mu.Unlock()
	for kind, o := range a.health.outages {
		return fmt.Errorf("cannot watch kind %s: %w", kind, o.err)
	}
	return nil
}

// OnRestore registers f to be called with each piece of evidence that etcd was restored. f is called before the Cluster
// shows any restored object of the affected kind. The evidence comes from consistent reads, so a lagging API server
// causes no false alarm. f must not block or use the API.
func (a *API) OnRestore(f func(evidence error)) {
	a.health.mu.Lock()
	defer a.health.mu.Unlock()
	a.health.onRestore = f
}

// UntilStale returns a context that is cancelled as soon as the Cluster is stale. Its cause is the error from Stale.
func (a *API) UntilStale(ctx context.Context) (context.Context, context.CancelFunc) {
	h := a.health
	ctx, stop := context.WithCancelCause(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.cause(); err != nil {
		stop(err)
	}
	h.onStale[&stop] = true
	return ctx, func() {
		stop(nil)
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.onStale, &stop)
	}
}

// WaitCurrent returns once Stale is nil, or ctx has ended.
func (a *API) WaitCurrent(ctx context.Context) {
	for h := a.health; ctx.Err() == nil; {
		h.mu.Lock()
		changed, err := h.changed, h.cause()
		h.mu.Unlock()
		if err == nil {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
