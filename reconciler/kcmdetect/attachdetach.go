package kcmdetect

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// stockLeaseDuration is how long kube-controller-manager's Lease lasts as shipped. A live holder renews it well within
	// that.
	stockLeaseDuration = 15 * time.Second
	// headStart is how long a check leaves new VolumeAttachments to stock, whose loop runs every 100 ms.
	headStart = 2 * time.Second
	// After freeChecks in a term there is one each checkEvery at most, which bounds what forged events can cost.
	freeChecks, checkEvery = 3, 5 * time.Minute
)

var fromAttachDetach = client.MatchingFields{"source": "attachdetach-controller"}

// check gives stock's attach controller a head start on the next attach. If it is on, it then makes the
// VolumeAttachment, which no tenant can. Otherwise Moorage is nearly always first, and stock leaves nothing but an
// event that anybody can forge.
type check struct {
	mu sync.Mutex
	// done is false until a term's first attach, and again after a hint. until is the end of the last head start.
	done   bool
	until  time.Time
	checks int
}

func (c *check) hint() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = false
}

// begin is told that a VolumeAttachment is due, and returns until when that is left to stock.
func (c *check) begin(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.done && (c.checks < freeChecks || now.Sub(c.until) >= checkEvery) {
		c.checks++
		c.done, c.until = true, now.Add(headStart)
	}
	return c.until
}

// watch looks for a VolumeAttachment that the attach controller has made, since no harmless probe exists for it.
func (c *check) watch(ctx context.Context, env duty.Env, seen context.CancelCauseFunc, checked func()) {
	env.API.Attachments.Subscribe(ctx, func(old, current *storagev1.VolumeAttachment) {
		if current != nil && (old == nil || old.UID != current.UID) &&
			(namesStock(current) || beatMoorage(env.API.Cluster, current)) {
			seen(AttachDetach)
		}
	})
	if stillOn(ctx, env.API, lastTrace(env.API.Attachments.List())) {
		seen(AttachDetach)
		return
	}
	checked()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := c.watchEvents(ctx, env.API.Client); err != nil && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "cannot watch for the events of stock's attach controller")
		}
	}, 5*time.Second)
}

// watchEvents returns when the watch cannot be resumed.
func (c *check) watchEvents(ctx context.Context, api client.WithWatch) error {
	var events corev1.EventList
	if err := api.List(ctx, &events, fromAttachDetach, client.Limit(1)); err != nil {
		return err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, events.ResourceVersion, &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return api.Watch(ctx, &corev1.EventList{}, fromAttachDetach, &client.ListOptions{Raw: &options})
		},
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for change := range watcher.ResultChan() {
		if change.Type == watch.Added || change.Type == watch.Modified {
			c.hint()
		}
	}
	return nil
}

// namesStock relies on the cache, which keeps no other manager's entry. Under another name, as on k3s, stock has none.
func namesStock(va *storagev1.VolumeAttachment) bool { return len(va.ManagedFields) > 0 }

// beatMoorage reports whether somebody else has made the very attachment that Moorage was about to. Only a controller
// is that quick. A person makes one where Moorage makes none, as while the disk is on another node.
func beatMoorage(c *cache.Cluster, va *storagev1.VolumeAttachment) bool {
	disk, node := c.DiskOf(va), va.Spec.NodeName
	needs := func(use cache.Use) bool {
		return use.Pod.Spec.NodeName == node && use.Mountable() && !volume.Finished(use.Pod)
	}
	return va.Annotations[volume.AnnNodeUID] == "" && va.Name == disk.AttachmentName(node) &&
		len(c.AttachmentsOf(disk)) == 1 &&
		c.NeedsAttach(disk.Driver) && volume.Managed(c.Nodes.Get("", node)) && slices.ContainsFunc(c.UsesOf(disk), needs)
}

func lastTrace(attachments []*storagev1.VolumeAttachment) (last time.Time) {
	for _, va := range attachments {
		if namesStock(va) && va.CreationTimestamp.After(last) {
			last = va.CreationTimestamp.Time
		}
	}
	return last
}

// stillOn reports whether the very process that left a trace still leads. Its flags cannot have changed since.
func stillOn(ctx context.Context, api *cache.API, trace time.Time) bool {
	var renewed *metav1.MicroTime
	alive := false
	_ = wait.PollUntilContextTimeout(ctx, time.Second, stockLeaseDuration, true, func(ctx context.Context) (bool, error) {
		var lease coordinationv1.Lease
		if trace.IsZero() {
			return true, nil
		}
		if err := api.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: cache.StockManager},
			&lease); err != nil {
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
