// Package extender tells kube-scheduler which nodes can attach a pod's volumes, and which are best. It is an HTTP shell
// over package placement, with a short memory of the pods that are on their way to a node and of those that wait for
// one.
package extender

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

// Options are what the extender needs.
type Options struct {
	Settings *config.Run
	API      *cache.API
}

// Setup adds the extender to a manager. It needs no Lease: each scheduler has its own.
func Setup(mgr manager.Manager, options Options) error {
	core, err := typedcorev1.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	e := newExtender(options.API.Cluster, apiServer{options.API}, options.Settings.ZoneMap)
	if settings := options.Settings.Extender; settings.Address != config.Off {
		if err := serve(mgr, e, settings); err != nil {
			return fmt.Errorf("setting up the extender: %w", err)
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-options.API.Synced():
		case <-ctx.Done():
			return nil
		}
		e.follow(ctx)
		ctx = logr.NewContext(ctx, mgr.GetLogger())
		env := engine.Env{API: options.API, Events: engine.NewEvents(ctx, core)}
		var running sync.WaitGroup
		running.Go(func() { e.wakePods(ctx, env) })
		running.Go(func() { e.reportZoneConflicts(ctx, env) })
		running.Wait()
		return nil
	}))
}

type extender struct {
	cluster *cache.Cluster
	server  server
	zoneMap volume.ZoneMap
	now     func() time.Time

	ready        atomic.Bool
	nodeInfos    *nodeInfos
	reservations *reservations
	waiting      *waiting
}

func newExtender(c *cache.Cluster, s server, zoneMap volume.ZoneMap) *extender {
	return &extender{
		cluster: c, server: s, zoneMap: zoneMap, now: time.Now, nodeInfos: newNodeInfos(c), reservations: newReservations(),
		waiting: newWaiting(),
	}
}

// follow keeps the extender's memory in step with a cluster that has been filled, until ctx ends, and opens it to
// requests.
func (e *extender) follow(ctx context.Context) {
	// The sites come first, so that a pod counts on its node before its reservation goes.
	e.nodeInfos.follow(ctx, e.waiting.changed.Fire)
	e.cluster.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if old != nil && (current == nil || current.UID != old.UID) {
			e.forget(old)
		}
		if current != nil && current.Spec.NodeName != "" {
			e.forget(current)
		}
	})
	e.adoptWaiting()
	e.ready.Store(true)
}

func (e *extender) forget(pod *corev1.Pod) {
	if len(pod.Spec.Volumes) > 0 {
		e.reservations.settle(pod.UID)
		e.waiting.drop(pod)
		e.waiting.changed.Fire()
	}
}

// server is what the verbs ask of the API server itself.
type server interface {
	// read brings objects up to date in the cluster.
	read(ctx context.Context, refs ...cache.Ref) error
	// assign creates a binding.
	assign(ctx context.Context, binding *corev1.Binding) error
}

type apiServer struct{ *cache.API }

func (a apiServer) read(ctx context.Context, refs ...cache.Ref) error {
	return a.Read(ctx, cache.Live{}, refs...)
}

func (a apiServer) assign(ctx context.Context, binding *corev1.Binding) error {
	return a.Client.SubResource("binding").Create(ctx, &corev1.Pod{ObjectMeta: binding.ObjectMeta}, binding)
}
