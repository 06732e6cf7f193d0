package drain_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kubelet stands in for the kubelets and the disks of all worlds. It starts a pod unless the pod's node lacks the
// driver, or a pod on another node has one of its disks. It removes a deleted pod at once. It is far cheaper than
// fakenode, and shares no code with the product.
type kubelet struct {
	client client.Client
	pods   listers.PodLister

	mu      sync.Mutex
	worlds  map[string]*world
	changed map[string]time.Time
	// started has the pods that hold their disks. The informer may not show that yet.
	started map[types.UID]bool
}

func startKubelet(t *testing.T, p *controlPlane) *kubelet {
	factory := informers.NewSharedInformerFactory(p.Clientset, 0)
	pods := factory.Core().V1().Pods()
	k := &kubelet{
		client: p.client, pods: pods.Lister(),
		worlds: map[string]*world{}, changed: map[string]time.Time{}, started: map[types.UID]bool{},
	}
	changed := func(obj any) {
		if name, err := toolscache.DeletionHandlingObjectToName(obj); err == nil {
			k.touch(&world{name: name.Namespace})
		}
	}
	_, err := pods.Informer().AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: changed, DeleteFunc: changed, UpdateFunc: func(old, current any) {
			// The scheduler rewrites a pending pod's message whenever another world's nodes come and go.
			a, b := old.(*corev1.Pod), current.(*corev1.Pod)
			if a.UID != b.UID || b.Spec.NodeName != "" || len(a.Status.Conditions) != len(b.Status.Conditions) {
				changed(current)
			}
		},
	})
	must(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	var loop sync.WaitGroup
	t.Cleanup(loop.Wait)
	loop.Go(func() {
		for t.Context().Err() == nil {
			k.sync(t.Context())
			time.Sleep(100 * time.Millisecond)
		}
	})
	return k
}

func (k *kubelet) serve(w *world) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.worlds[w.name], k.changed[w.name] = w, time.Now()
}

func (k *kubelet) touch(w *world) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.changed[w.name] = time.Now()
}

func (k *kubelet) silentFor(w *world) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Since(k.changed[w.name])
}

func (k *kubelet) podsOf(w *world) (pods []corev1.Pod) {
	cached, _ := k.pods.Pods(w.name).List(labels.Everything()) // A lister cannot fail.
	for _, pod := range cached {
		pods = append(pods, *pod)
	}
	return pods
}

// sync ignores errors, because the next round repeats a write that has failed.
func (k *kubelet) sync(ctx context.Context) {
	var writes sync.WaitGroup
	defer writes.Wait()
	all, _ := k.pods.List(labels.Everything())
	for _, cached := range all {
		switch {
		case cached.Spec.NodeName == "":
		case cached.DeletionTimestamp != nil && *cached.DeletionGracePeriodSeconds > 0:
			writes.Go(func() {
				_ = k.client.Delete(ctx, cached.DeepCopy(), client.GracePeriodSeconds(0), client.Preconditions{UID: &cached.UID})
			})
		case cached.Status.Phase == corev1.PodPending && cached.DeletionTimestamp == nil && k.canMount(cached):
			k.mu.Lock()
			k.started[cached.UID] = true
			k.mu.Unlock()
			pod := cached.DeepCopy()
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			writes.Go(func() { _ = k.client.Status().Update(ctx, pod) })
		}
	}
}

func (k *kubelet) canMount(pod *corev1.Pod) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.worlds[pod.Namespace]
	hasDriver := slices.ContainsFunc(w.objects, func(obj client.Object) bool {
		csiNode, isCSINode := obj.(*storagev1.CSINode)
		return isCSINode && csiNode.Name == pod.Spec.NodeName && len(csiNode.Spec.Drivers) > 0
	})
	others := k.podsOf(w)
	return !slices.ContainsFunc(w.volumes, func(pv *corev1.PersistentVolume) bool {
		holds := func(other corev1.Pod) bool {
			return k.started[other.UID] && other.Spec.NodeName != pod.Spec.NodeName && mounts(&other, pv)
		}
		return pv.Spec.CSI != nil && mounts(pod, pv) && (!hasDriver || slices.ContainsFunc(others, holds))
	})
}

func mounts(pod *corev1.Pod, pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == pv.Spec.ClaimRef.Name
	})
}

// isInTransit reports whether the scheduler or the kubelet has yet to deal with a pod.
func (k *kubelet) isInTransit(pod corev1.Pod) bool {
	switch {
	case pod.DeletionTimestamp != nil:
		return true
	case pod.Spec.NodeName != "":
		return pod.Status.Phase == corev1.PodPending && k.canMount(&pod)
	default:
		return !slices.ContainsFunc(pod.Status.Conditions,
			func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
	}
}
