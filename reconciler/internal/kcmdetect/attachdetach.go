package kcmdetect

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// stockLeaseDuration is how long kube-controller-manager's Lease lasts as shipped. A live holder renews it well within that.
const stockLeaseDuration = 15 * time.Second

var fromAttachDetach = client.MatchingFields{"source": "attachdetach-controller"}

// watchAttachDetach looks for the attach controller's traces, since no harmless probe exists for it: a VolumeAttachment that
// it made, or its event on a pod whose attachment it found made already.
func watchAttachDetach(ctx context.Context, env duty.Env, seen context.CancelCauseFunc, checked func()) {
	env.API.Attachments.Subscribe(ctx, func(old, current *storagev1.VolumeAttachment) {
		if current != nil && (old == nil || old.UID != current.UID) && madeByStock(current) {
			seen(attachDetach)
		}
	})
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer checked()
		var events corev1.EventList
		err := env.API.Client.List(ctx, &events, fromAttachDetach)
		if err == nil && stillOn(ctx, env.API, lastTrace(events.Items, env.API.Attachments.List())) {
			seen(attachDetach)
			return
		}
		if checked(); err == nil {
			err = watchEvents(ctx, env.API.Client, events.ResourceVersion, seen)
		}
		if err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "cannot watch for the events of stock's attach controller")
		}
	}, 5*time.Second)
}

// watchEvents returns when the watch cannot be resumed.
func watchEvents(ctx context.Context, c client.WithWatch, version string, seen context.CancelCauseFunc) error {
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, version, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return c.Watch(ctx, &corev1.EventList{}, fromAttachDetach, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for change := range watcher.ResultChan() {
		if event, isEvent := change.Object.(*corev1.Event); isEvent && change.Type != watch.Deleted && raisedByStock(event) {
			seen(attachDetach)
		}
	}
	return nil
}

// raisedByStock tells stock's own event from an old one that a backup tool has put back.
func raisedByStock(event *corev1.Event) bool {
	return len(event.ManagedFields) > 0 && event.ManagedFields[0].Manager == state.StockManager
}

// madeByStock relies on the cache, which keeps no other manager's entry.
func madeByStock(va *storagev1.VolumeAttachment) bool { return len(va.ManagedFields) > 0 }

func lastTrace(events []corev1.Event, attachments []*storagev1.VolumeAttachment) (last time.Time) {
	for i := range events {
		if event := &events[i]; raisedByStock(event) && event.LastTimestamp.After(last) {
			last = event.LastTimestamp.Time
		}
	}
	for _, va := range attachments {
		if madeByStock(va) && va.CreationTimestamp.After(last) {
			last = va.CreationTimestamp.Time
		}
	}
	return last
}

// stillOn reports whether the very process that left a trace still leads. Its flags cannot have changed since.
func stillOn(ctx context.Context, api *state.API, trace time.Time) bool {
	var renewed *metav1.MicroTime
	alive := false
	_ = wait.PollUntilContextTimeout(ctx, time.Second, stockLeaseDuration, true, func(ctx context.Context) (bool, error) {
		var lease coordinationv1.Lease
		if trace.IsZero() {
			return true, nil
		}
		if err := api.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: state.StockManager}, &lease); err != nil {
			return false, err // Without a Lease an old trace proves nothing.
		}
		if since := lease.Spec.AcquireTime; since == nil || !trace.After(since.Time) {
			return true, nil
		}
		alive = renewed != nil && !renewed.Equal(lease.Spec.RenewTime)
		renewed = lease.Spec.RenewTime
		return alive, nil
	})
	return alive
}
