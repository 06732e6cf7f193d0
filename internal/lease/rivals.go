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

// A rival is a live Lease that has the same name as a sidecar's Lease, but is in a different namespace from the Lease
// that Moorage acquires. Moorage's Lease does not exclude the rival's holder, so Moorage must leave the work to that
// holder (P10).

// selectName selects Leases by name. RBAC can grant access to one name in all namespaces, without granting access to
// any other Lease.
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

// FindRival returns the rival of the Lease own whose namespace sorts first, or nil. It is for CLI commands.
func FindRival(own types.NamespacedName, all []*coordinationv1.Lease, now time.Time) *coordinationv1.Lease {
	rivals := slices.DeleteFunc(slices.Clone(all), func(other *coordinationv1.Lease) bool {
		return other.Name != own.Name || other.Namespace == own.Namespace || Holder(other, now) == ""
	})
	if len(rivals) == 0 {
		return nil
	}
	return slices.MinFunc(rivals, func(a, b *coordinationv1.Lease) int { return cmp.Compare(a.Namespace, b.Namespace) })
}

// WhileUnrivalled runs work while the Lease has no rival, until ctx ends. It starts work only after the Leases in all
// namespaces have been listed, and cancels the context of work when a rival appears. While there is a rival, it runs
// report instead, with the rival whose namespace sorts first.
func (l Lease) WhileUnrivalled(
	ctx context.Context, report func(context.Context, *coordinationv1.Lease), work func(context.Context),
) {
	rivals := &rivalWatch{ownNamespace: l.Namespace, changed: trigger.New(), byNamespace: map[string]observedLease{}}
	var running sync.WaitGroup
	defer running.Wait()
	informer := rivals.newInformer(l)
	running.Go(func() { informer.RunWithContext(ctx) })
	select {
	case <-informer.HasSyncedChecker().Done():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		waited := rivals.waitUntilNone(ctx, report)
		if waited {
			ctx = context.WithValue(ctx, rivalledKey{}, true)
		}
		term, end := context.WithCancel(ctx)
		var watching sync.WaitGroup
		watching.Go(func() {
			rivals.waitForRival(term)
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

// rivalWatch tracks the Leases of one name in all namespaces except ownNamespace.
type rivalWatch struct {
	ownNamespace string
	changed      trigger.Trigger

	mu          sync.Mutex
	byNamespace map[string]observedLease
}

type observedLease struct {
	lease *coordinationv1.Lease
	// renewedAt is when this process last saw the Lease's renewTime change, or zero. It keeps the Lease live even if the
	// holder's clock is behind.
	renewedAt time.Time
}

func (s observedLease) liveUntil() time.Time {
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
			AddFunc:    func(obj any) { w.recordLease(obj.(*coordinationv1.Lease)) },
			UpdateFunc: func(_, obj any) { w.recordLease(obj.(*coordinationv1.Lease)) },
			DeleteFunc: func(obj any) {
				name, _ := toolscache.DeletionHandlingObjectToName(obj) // This fails only if obj is not an API object.
				w.forgetLease(name.Namespace)
			},
		},
	})
	return informer
}

func (w *rivalWatch) recordLease(lease *coordinationv1.Lease) {
	if lease.Namespace == w.ownNamespace {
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

func (w *rivalWatch) forgetLease(namespace string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byNamespace, namespace)
	w.changed.Fire()
}

// findLive returns the rival whose namespace sorts first, or nil.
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

// waitUntilNone waits until there is no rival, and reports whether it had to wait. It checks only once per retryPeriod,
// so that a flapping Lease cannot restart the work more often than that.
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
	noRival := func(context.Context) (bool, error) { return w.findLive() == nil, nil }
	// This fails only when ctx ends, which the caller checks.
	_ = wait.PollUntilContextCancel(ctx, retryPeriod, false, noRival)
	return true
}

func (w *rivalWatch) waitForRival(ctx context.Context) {
	for w.findLive() == nil && ctx.Err() == nil {
		select {
		case <-w.changed:
		case <-ctx.Done():
		}
	}
}
