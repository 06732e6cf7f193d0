package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"moorage.dev/moorage/internal/fair"
)

// queue processes each key after it is added, and never processes one key on two workers at once. If a key is added
// with several delays, the earliest applies.
type queue[K comparable] interface {
	Add(K)
	AddAfter(K, time.Duration)
	Run(context.Context)
}

// workFunc runs one pass. If it calls leaveWorker, a new goroutine replaces the current one in the worker pool.
type workFunc[K comparable] func(ctx context.Context, key K, leaveWorker func())

func newQueue[K comparable](
	driver Driver, name string, workers int, tenantOf func(K) string, work workFunc[K],
) queue[K] {
	if driver != nil {
		return &drivenQueue[K]{driver: driver, name: name, workers: workers, work: work}
	}
	order := workqueue.DefaultQueue[K]()
	if tenantOf != nil {
		order = &fairOrder[K]{tenantOf: tenantOf}
	}
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: name, Queue: order})
	return &workerQueue[K]{
		workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: name, Queue: ready}),
		workers, work,
	}
}

// fairOrder makes tenants take turns in a work queue. It needs no lock, because the work queue holds one around each
// call.
type fairOrder[K comparable] struct {
	fair.Queue[K]
	tenantOf func(K) string
}

func (f *fairOrder[K]) Touch(K)    {}
func (f *fairOrder[K]) Push(key K) { f.Queue.Push(f.tenantOf(key), key) }

// workerQueue is a queue with workers of its own.
type workerQueue[K comparable] struct {
	workqueue.TypedDelayingInterface[K]
	workers int
	work    workFunc[K]
}

func (q *workerQueue[K]) Run(ctx context.Context) {
	context.AfterFunc(ctx, q.ShutDown)
	var workers sync.WaitGroup
	for range q.workers {
		q.startWorker(ctx, &workers)
	}
	workers.Wait()
}

func (q *workerQueue[K]) startWorker(ctx context.Context, workers *sync.WaitGroup) {
	workers.Go(func() {
		left := false
		leave := func() {
			if !left {
				left = true
				q.startWorker(ctx, workers)
			}
		}
		for !left && ctx.Err() == nil {
			key, closed := q.Get()
			if closed {
				return
			}
			q.work(ctx, key, leave)
			q.Done(key)
		}
	})
}

// Driver replaces the queue and the workers of every controller in a simulation, so that a random seed can choose the
// order of all work.
type Driver interface {
	Wake(job *Job, after time.Duration)
}

// Job is one key of one controller. A key always has the same Job.
type Job struct {
	Controller, Key string
	// Workers is how many of the controller's jobs may run at once.
	Workers int
	// Work runs one pass.
	Work func(context.Context)
}

type drivenQueue[K comparable] struct {
	driver  Driver
	name    string
	workers int
	work    workFunc[K]
	jobs    sync.Map
}

func (q *drivenQueue[K]) Add(key K) { q.AddAfter(key, 0) }

func (q *drivenQueue[K]) AddAfter(key K, after time.Duration) {
	job, known := q.jobs.Load(key)
	if !known {
		job, _ = q.jobs.LoadOrStore(key, &Job{
			Controller: q.name, Key: fmt.Sprintf("%#v", key), Workers: q.workers,
			Work: func(ctx context.Context) { q.work(ctx, key, func() {}) },
		})
	}
	q.driver.Wake(job.(*Job), after)
}

func (q *drivenQueue[K]) Run(ctx context.Context) { <-ctx.Done() }
