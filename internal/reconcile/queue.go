package reconcile

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// queue has each key worked on after it was added, and never twice at once. Of a key's delays it keeps the earliest.
type queue[K comparable] interface {
	Add(K)
	AddAfter(K, time.Duration)
	Run(context.Context)
}

func newQueue[K comparable](driver Driver, name string, workers int, work func(context.Context, K)) queue[K] {
	if driver != nil {
		return &drivenQueue[K]{driver: driver, name: name, workers: workers, work: work}
	}
	return &workerQueue[K]{workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: name}), workers, work}
}

// workerQueue is a queue with workers of its own.
type workerQueue[K comparable] struct {
	workqueue.TypedDelayingInterface[K]
	workers int
	work    func(context.Context, K)
}

func (q *workerQueue[K]) Run(ctx context.Context) {
	context.AfterFunc(ctx, q.ShutDown)
	var workers sync.WaitGroup
	for range q.workers {
		workers.Go(func() {
			for ctx.Err() == nil {
				key, closed := q.Get()
				if closed {
					return
				}
				q.work(ctx, key)
				q.Done(key)
			}
		})
	}
	workers.Wait()
}

// Driver stands in for every controller's queue and workers, so that a seed can choose the order of all work.
type Driver interface {
	Wake(job *Job, after time.Duration)
}

// Job is one key of one controller. There is only one for each.
type Job struct {
	Controller, Key string
	// Workers is how many of the controller's jobs may be under way at once.
	Workers int
	// Work makes one pass.
	Work func(context.Context)
}

type drivenQueue[K comparable] struct {
	driver  Driver
	name    string
	workers int
	work    func(context.Context, K)
	jobs    sync.Map
}

func (q *drivenQueue[K]) Add(key K) { q.AddAfter(key, 0) }

func (q *drivenQueue[K]) AddAfter(key K, after time.Duration) {
	job, known := q.jobs.Load(key)
	if !known {
		job, _ = q.jobs.LoadOrStore(key, &Job{
			Controller: q.name, Key: fmt.Sprintf("%#v", key), Workers: q.workers, Work: func(ctx context.Context) { q.work(ctx, key) },
		})
	}
	q.driver.Wake(job.(*Job), after)
}

func (q *drivenQueue[K]) Run(ctx context.Context) { <-ctx.Done() }
