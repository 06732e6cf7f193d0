package cache

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// relistBackOff is shorter than client-go's own, which would keep the duties stopped for up to a minute after an
// outage.
var relistBackOff = wait.Backoff{
	Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 4 * time.Second, Steps: math.MaxInt32,
}

// watcher adapts a source to client-go's reflector. Only the reflector's own goroutine uses it, one call at a time.
type watcher[T Pointer] struct {
	*source[T]
	feed *feed[T]
	// listed is true between a list and the watch that continues from that list. streaming is true while a watch delivers
	// the initial list.
	listed, streaming bool
}

func (s *source[T]) watch(ctx context.Context, filled func()) {
	w, filled := &watcher[T]{source: s}, sync.OnceFunc(filled)
	w.feed = newFeed(s.store, func() {
		filled()
		if w.streaming {
			s.health.recordWatching(s.store.kind)
		}
		w.listed, w.streaming = !w.streaming, false
	})
	w.feed.wentBack = func() { s.health.recordFailure(s.store.kind, errWentBack) }
	lister := &toolscache.ListWatch{ListWithContextFunc: w.list, WatchFuncWithContext: w.startWatch}
	options := toolscache.ReflectorOptions{Name: string(s.store.kind), Backoff: new(relistBackOff)}
	toolscache.NewReflectorWithOptions(lister, s.empty, w.feed, options).RunWithContext(ctx)
}

func (w *watcher[T]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	w.streaming = false
	if options.Continue == "" {
		w.feed.beginList()
	}
	page, err := w.listPage(ctx, w.namespace, options)
	return page, w.reportFailure(ctx, err)
}

func (w *watcher[T]) startWatch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	resumes := !w.listed
	w.listed, w.streaming = false, ptr.Deref(options.SendInitialEvents, false)
	if w.streaming {
		w.feed.beginList()
		options.ResourceVersion = "" // With any other resourceVersion, a lagging API server could answer.
	} else if resumes {
		if err := w.checkRevision(ctx); err != nil {
			return nil, w.reportFailure(ctx, err)
		}
	}
	events, err := w.client.Watch(ctx, w.newList(), &client.ListOptions{Namespace: w.namespace, Raw: &options})
	if err == nil && !w.streaming {
		w.health.recordWatching(w.store.kind)
	}
	return events, w.reportFailure(ctx, err)
}

// checkRevision returns errWentBack if the API server's revision is older than the store's. It must be called before a
// watch is resumed: the API server would accept a revision that it has not reached, and send nothing until it reaches
// that revision.
func (w *watcher[T]) checkRevision(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, staleAfter)
	defer cancel()
	known, list := w.store.newestVersion(), w.newList()
	if err := w.client.List(ctx, list, client.InNamespace(w.namespace), client.Limit(1)); err != nil {
		return err
	}
	if before(list.GetResourceVersion(), known) {
		return errWentBack
	}
	return nil
}

// reportFailure records a failed request, and hides the error's type so that the reflector lists again instead of
// resuming the watch. While the API server was unreachable, etcd may have been restored and then have passed the old
// revision again.
func (w *watcher[T]) reportFailure(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	w.health.recordFailure(w.store.kind, err)
	return errors.New(err.Error())
}
