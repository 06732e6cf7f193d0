package lease

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/trigger"
)

// A rival is a live Lease that has the name of a sidecar's Lease, in another namespace than the one where Moorage takes
// it. Its holder is not kept out by Moorage's Lease, so Moorage must leave the work to it (P10).

// selectName selects the Leases of one name, which RBAC can grant in all namespaces without granting any others.
func selectName(name string) fields.Selector {
	return fields.OneTermEqualSelector("metadata.name", name)
}

// ListNamed returns the Leases of one name in all namespaces.
func ListNamed(ctx context.Context, c client.Reader, name string) ([]*coordinationv1.Lease, error) {
	var list coordinationv1.LeaseList
	err := c.List(ctx, &list, client.MatchingFieldsSelector{Selector: selectName(name)})
	all := make([]*coordinationv1.Lease, len(list.Items))
	for i := range list.Items {
		all[i] = &list.Items[i]
	}
	return all, err
}

// FindRival returns the rival of a Lease that comes first by namespace, or nil. It is for commands.
func FindRival(own types.NamespacedName, all []*coordinationv1.Lease, now time.Time) *coordinationv1.Lease {
	rivals := slices.DeleteFunc(slices.Clone(all), func(other *coordinationv1.Lease) bool {
		return other.Name != own.Name || other.Namespace == own.Namespace || Holder(other, now) == ""
	})
	if len(rivals) == 0 {
		return nil
	}
	return slices.MinFunc(rivals, func(a, b *coordinationv1.Lease) int { return cmp.Compare(a.Namespace, b.Namespace) })
}

// WhileUnrivalled runs work while the Lease has no rival, until ctx ends. Work begins only once all namespaces have
// been read, and its context ends when a rival appears. While work waits, report runs instead, and is given the first
// rival.
func (l Lease) WhileUnrivalled(
	ctx context.Context, report func(context.Context, *coordinationv1.Lease), work func(context.Context),
) {
	rivals := &rivalWatch{own: l.Namespace, changed: trigger.New(), byNamespace: map[string]sighting{}}
	var running sync.WaitGroup
	defer running.Wait()
	informer := rivals.newInformer(l)
	running.Go(func() { informer.RunWithContext(ctx) })
	select {
	case <-informer.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		if rivals.waitUntilNone(ctx, report) {
			ctx = context.WithValue(ctx, rivalledKey{}, true)
		}
		term, end := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			rivals.waitUntilOne(term)
			end()
		})
		work(term)
		end()
		watching.Wait()
		ctx = context.WithValue(ctx, rivalledKey{}, true)
	}
}

// rivalledKey marks a context under which a rival may have acted since the outer Lease was won.
type rivalledKey struct{}

// rivalWatch has the Leases of one name in all other namespaces.
type rivalWatch struct {
	own     string
	changed trigger.Trigger

	mu          sync.Mutex
	byNamespace map[string]sighting
}

type sighting struct {
	lease *coordinationv1.Lease
	// renewedAt is when this process saw the Lease change, or zero. It makes up for a holder whose clock is behind.
	renewedAt time.Time
}

func (s sighting) liveUntil() time.Time {
	if ptr.Deref(s.lease.Spec.HolderIdentity, "") == "" {
		return time.Time{}
	}
	return slices.MaxFunc([]time.Time{heldUntil(s.lease), s.renewedAt.Add(durationOf(s.lease))}, time.Time.Compare)
}

func (w *rivalWatch) newInformer(l Lease) toolscache.Controller {
	leases, selector := l.Client.Leases(metav1.NamespaceAll), selectName(l.Name).String()
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ObjectType: &coordinationv1.Lease{},
		ListerWatcher: &toolscache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.FieldSelector = selector
				return leases.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = selector
				return leases.Watch(ctx, options)
			},
		},
		Handler: toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { w.note(obj.(*coordinationv1.Lease)) },
			UpdateFunc: func(_, obj any) { w.note(obj.(*coordinationv1.Lease)) },
			DeleteFunc: func(obj any) {
				name, _ := toolscache.DeletionHandlingObjectToName(obj) // It fails only for what is no object.
				w.forget(name.Namespace)
			},
		},
	})
	return informer
}

func (w *rivalWatch) note(lease *coordinationv1.Lease) {
	if lease.Namespace == w.own {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.byNamespace[lease.Namespace]
	if seen.lease != nil && !seen.lease.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
		seen.renewedAt = time.Now()
	}
	seen.lease = lease
	w.byNamespace[lease.Namespace] = seen
	w.changed.Fire()
}

func (w *rivalWatch) forget(namespace string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byNamespace, namespace)
	w.changed.Fire()
}

// findLive returns the rival that comes first by namespace, or nil.
func (w *rivalWatch) findLive() (first *coordinationv1.Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for namespace, seen := range w.byNamespace {
		if time.Now().Before(seen.liveUntil()) && (first == nil || namespace < first.Namespace) {
			first = seen.lease
		}
	}
	return first
}

// waitUntilNone returns true if it had to wait. It checks only once in a while, so a Lease that flaps cannot make the
// work start over at its own pace.
func (w *rivalWatch) waitUntilNone(ctx context.Context, report func(context.Context, *coordinationv1.Lease)) bool {
	rival := w.findLive()
	if rival == nil {
		return false
	}
	var reporting sync.WaitGroup
	defer reporting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reporting.Go(func() { report(ctx, rival) })
	// This fails only when ctx ends, which the caller checks.
	_ = wait.PollUntilContextCancel(ctx, retryPeriod, false,
		func(context.Context) (bool, error) { return w.findLive() == nil, nil })
	return true
}

func (w *rivalWatch) waitUntilOne(ctx context.Context) {
	for w.findLive() == nil && ctx.Err() == nil {
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
}
