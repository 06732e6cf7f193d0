package follow

import (
	"context"
	"math"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
)

// Never is the delay that a pass returns if it needs to run again only when the Loop is woken.
const Never = time.Duration(math.MaxInt64)

const (
	// shortestDelay limits the rate of writes if another program keeps undoing them.
	shortestDelay = 100 * time.Millisecond
	longestRetry  = 10 * time.Second
	passTimeout   = 30 * time.Second
)

// onlyKey is the one key in a Loop's queue.
type onlyKey struct{}

// Loop runs one function repeatedly.
type Loop struct {
	queue workqueue.TypedRateLimitingInterface[onlyKey]
}

// NewLoop returns a Loop that can be woken before it runs.
func NewLoop() *Loop {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[onlyKey](shortestDelay, longestRetry)
	return &Loop{workqueue.NewTypedRateLimitingQueue(backOff)}
}

// Wake requests another pass. Several calls in quick succession cause only one pass.
func (l *Loop) Wake() { l.queue.AddAfter(onlyKey{}, shortestDelay) }

// Run calls pass at once, and again after each Wake or after the delay that pass returned, until ctx ends. A pass that
// fails is logged, and retried with back-off.
func (l *Loop) Run(ctx context.Context, pass func(context.Context) (time.Duration, error)) {
	context.AfterFunc(ctx, l.queue.ShutDown)
	l.queue.Add(onlyKey{})
	for {
		key, stopped := l.queue.Get()
		if stopped {
			return
		}
		bounded, cancel := context.WithTimeout(ctx, passTimeout)
		delay, err := pass(bounded)
		cancel()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			logr.FromContextOrDiscard(ctx).Error(err, "will try again")
			l.queue.AddRateLimited(key)
		default:
			l.queue.Forget(key)
			l.queue.AddAfter(key, max(delay, shortestDelay))
		}
		l.queue.Done(key)
	}
}
