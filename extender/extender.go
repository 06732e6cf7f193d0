// Package extender tells kube-scheduler which nodes can attach a pod's volumes, and which nodes are best. It is an HTTP
// layer over package placement. It also keeps short-lived state about pods that are being bound to a node, and about
// pods that are waiting for a node.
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

// Setup adds the extender to a manager. The extender needs no Lease, because each scheduler has its own extender.
func Setup(mgr manager.Manager, options Options) error {
	core, err := typedcorev1.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	e := newExtender(options.API.Cluster, apiServer{options.API}, options.Settings.ZoneMap)
	if settings := options.Settings.Extender; settings.Address != config.Off {
		if err := addHTTPServer(mgr, e, settings); err != nil {
			return fmt.Errorf("setting up the extender: %w", err)
		}
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-options.API.Synced():
		case <-ctx.Done():
			return nil
		}
		e.watchCluster(ctx)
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
		cluster: c, server: s, zoneMap: zoneMap, now: time.Now,
		nodeInfos: newNodeInfos(c), reservations: newReservations(), waiting: newWaiting(),
	}
}

// watchCluster keeps the extender's state in sync with the cache until ctx ends, and marks the extender ready for
// requests. The cache must already be synced.
func (e *extender) watchCluster(ctx context.Context) {
	// Subscribe nodeInfos first, so that a pod is counted on its node before its reservation is removed.
	e.nodeInfos.watchChanges(ctx, e.waiting.changed.Fire)
	e.cluster.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if old != nil && (current == nil || current.UID != old.UID) {
			e.forgetPod(old)
		}
		if current != nil && current.Spec.NodeName != "" {
			e.forgetPod(current)
		}
	})
	e.restoreWaitingPods()
	e.ready.Store(true)
}

func (e *extender) forgetPod(pod *corev1.Pod) {
	if len(pod.Spec.Volumes) > 0 {
		e.reservations.releasePod(pod.UID)
		e.waiting.removePod(pod)
		e.waiting.changed.Fire()
	}
}

// server is the set of calls that the extender's verbs make directly to the API server.
type server interface {
	// readLive reads objects from the API server and updates the cache with them.
	readLive(ctx context.Context, refs ...cache.Ref) error
	// createBinding binds a pod to a node.
	createBinding(ctx context.Context, binding *corev1.Binding) error
}

type apiServer struct{ *cache.API }

func (a apiServer) readLive(ctx context.Context, refs ...cache.Ref) error {
	return a.Read(ctx, cache.Live{}, refs...)
}

func (a apiServer) createBinding(ctx context.Context, binding *corev1.Binding) error {
	return a.Client.SubResource("binding").Create(ctx, &corev1.Pod{ObjectMeta: binding.ObjectMeta}, binding)
}
