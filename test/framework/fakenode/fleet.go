// Package fakenode stands in for kubelets and CSI node plugins. It makes the real kubelet's checks before a mount, in
// the same order and with the same back-off, and gives each volume a real directory.
//
// Containers run until their pod is deleted or Finish is called, with two exceptions: `sleep SECONDS` ends by itself,
// and `moorage scrub` really runs.
package fakenode

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// Options configures a Fleet.
type Options struct {
	Config *rest.Config
	// Dir is where the volumes' directories go.
	Dir string
	// Cloud, if set, gets a machine for each node. A node can mount a disk of this cloud only if the disk is attached.
	Cloud fakecloud.Cloud
	// Moorage is the path of the binary that scrub pods run.
	Moorage string
	// StatusTick is how often a node reports volumesInUse. The default is 100 ms, and a real kubelet uses 10 s.
	StatusTick time.Duration
	// Heartbeat is how often a node renews its Lease. The default is 5 s, and a real kubelet uses 10 s.
	Heartbeat time.Duration
	// BeforeScrub is called just before a scrub runs.
	BeforeScrub func(Scrub)
}

// Fleet is the nodes of one cluster. They share one set of watches.
type Fleet struct {
	options   Options
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
	nodeCache corelisters.NodeLister
	drivers   storagelisters.CSIDriverLister

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	nodes   map[string]*Node
	workers map[types.UID]*worker
	hooks   []*Hook
	scrubs  []Scrub
}

// Start returns a fleet with no nodes yet. The context applies only to the startup.
func Start(ctx context.Context, options Options) (*Fleet, error) {
	options.Heartbeat = cmp.Or(options.Heartbeat, 5*time.Second)
	options.StatusTick = cmp.Or(options.StatusTick, 100*time.Millisecond)
	if err := os.MkdirAll(options.Dir, 0o755); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(options.Config)
	config.UserAgent = "kubelet"
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	f := &Fleet{
		options: options, client: client, informers: factory,
		nodeCache: factory.Core().V1().Nodes().Lister(),
		drivers:   factory.Storage().V1().CSIDrivers().Lister(),
		nodes:     map[string]*Node{}, workers: map[types.UID]*worker{},
	}
	_, err = factory.Core().V1().Pods().Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(pod any) { f.podChanged(pod.(*corev1.Pod)) },
		UpdateFunc: func(before, pod any) {
			if before.(*corev1.Pod).UID != pod.(*corev1.Pod).UID {
				f.podGone(before)
			}
			f.podChanged(pod.(*corev1.Pod))
		},
		DeleteFunc: f.podGone,
	})
	if err != nil {
		return nil, err
	}
	f.ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	factory.Start(f.ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	if err := ctx.Err(); err != nil {
		f.Stop()
		return nil, err
	}
	return f, nil
}

// Stop ends every node's work.
func (f *Fleet) Stop() {
	f.cancel()
	f.informers.Shutdown()
	f.running.Wait()
}

// Node returns the node of that name, or nil.
func (f *Fleet) Node(name string) *Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes[name]
}

func (f *Fleet) podChanged(pod *corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	node := f.nodes[pod.Spec.NodeName]
	if node == nil {
		return
	}
	w := f.workers[pod.UID]
	if w == nil {
		w = newWorker(node, pod)
		f.workers[pod.UID] = w
		defer f.running.Go(w.run)
	}
	w.observe(pod)
}

func (f *Fleet) podGone(object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	uid := object.(*corev1.Pod).UID
	f.mu.Lock()
	defer f.mu.Unlock()
	if w := f.workers[uid]; w != nil {
		w.stop(errDeleted)
		w.forget()
		delete(f.workers, uid)
	}
}

// sleep waits for d. It returns false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// until waits for a condition that is cheap to check, and reports whether it came true before ctx ended.
func until(ctx context.Context, condition func() bool) bool {
	for pause := 10 * time.Millisecond; !condition(); pause = min(2*pause, populatorLoop) {
		if !sleep(ctx, pause) {
			return false
		}
	}
	return ctx.Err() == nil
}
