// Package follow keeps single, named objects in order: those that are Moorage's own, and so not in the shared cache.
package follow

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Target is one object. It is watched by name, so RBAC can grant that name alone.
type Target struct {
	Client          cache.Getter
	Resource        string
	Namespace, Name string
}

// Watch calls changed with each version of the target, and with nil once it is deleted, until ctx ends.
func Watch[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, target Target, changed func(P)) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(target.Client, target.Resource, target.Namespace, fields.OneTermEqualSelector("metadata.name", target.Name)),
		ObjectType:    P(new(T)),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { changed(obj.(P)) },
			UpdateFunc: func(_, obj any) { changed(obj.(P)) },
			DeleteFunc: func(any) { changed(nil) },
		},
	})
	informer.RunWithContext(ctx)
}

// Trigger wakes a Loop. Rings that come while it is busy count as one.
type Trigger chan struct{}

// NewTrigger returns a Bell that has not been rung.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (b Trigger) Fire() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Never is the delay of a pass that needs to run again only when the bell rings.
const Never = time.Duration(1<<63 - 1)

const (
	// rest bounds the rate of writes, should another program keep undoing them.
	rest         = 100 * time.Millisecond
	longestRetry = 10 * time.Second
	passTimeout  = 30 * time.Second
)

// Loop runs pass at once, then whenever the bell rings or the delay that it returned is over, until ctx ends.
// A pass that fails is logged, and retried with back-off.
func Loop(ctx context.Context, trigger Trigger, pass func(context.Context) (time.Duration, error)) {
	retry := rest
	for ctx.Err() == nil {
		bounded, cancel := context.WithTimeout(ctx, passTimeout)
		delay, err := pass(bounded)
		cancel()
		if err == nil {
			retry = rest
		} else if ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "will try again", "after", retry.String())
			delay, retry = retry, min(2*retry, longestRetry)
		}
		rested := time.After(rest)
		select {
		case <-trigger:
		case <-time.After(delay):
		case <-ctx.Done():
		}
		select {
		case <-rested:
		case <-ctx.Done():
		}
	}
}
