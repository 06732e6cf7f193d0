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
	// stockLeaseDuration is the default duration of kube-controller-manager's Lease. A running holder renews the Lease
	// well within that time.
	stockLeaseDuration = 15 * time.Second
	// headStart is how long a check lets stock create new VolumeAttachments first. Stock's loop runs every 100 ms.
	headStart = 2 * time.Second
	// After the first freeChecks checks in a term, at most one runs per checkEvery. This limits the delay that forged
	// events can cause.
	freeChecks, checkEvery = 3, 5 * time.Minute
)

var fromAttachDetach = client.MatchingFields{"source": "attachdetach-controller"}

// attachCheck detects stock's attach controller by giving it a head start on the next attach. If that controller is
// running, it creates the VolumeAttachment, which no tenant can do. Without a head start Moorage is nearly always
// first, and stock's only trace is an event, which anybody can forge.
type attachCheck struct {
	mu sync.Mutex
	// done is false until a term's first attach, and again after requestCheck. until is the end of the last head start.
	done   bool
	until  time.Time
	checks int
}

func (c *attachCheck) requestCheck() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = false
}

// beginHeadStart is called before a VolumeAttachment is created. It returns the time until which Moorage must wait.
func (c *attachCheck) beginHeadStart(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.done && (c.checks < freeChecks || now.Sub(c.until) >= checkEvery) {
		c.checks++
		c.done, c.until = true, now.Add(headStart)
	}
	return c.until
}

// watch looks for a VolumeAttachment that stock's attach controller has created. That controller has no harmless probe.
func (c *attachCheck) watch(ctx context.Context, env duty.Env, seen context.CancelCauseFunc, checked func()) {
	env.API.Attachments.Subscribe(ctx, func(old, current *storagev1.VolumeAttachment) {
		if current != nil && (old == nil || old.UID != current.UID) &&
			(managedByStock(current) || createdAheadOfMoorage(env.API.Cluster, current)) {
			seen(AttachDetach)
		}
	})
	stockRunning := stockStillLeads(ctx, env.API, lastCreatedByStock(env.API.Attachments.List()))
	if stockRunning {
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

// watchEvents requests a check after each event from stock's attach controller. It returns when the watch cannot be
// resumed.
func (c *attachCheck) watchEvents(ctx context.Context, api client.WithWatch) error {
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
			c.requestCheck()
		}
	}
	return nil
}

// managedByStock reports whether kube-controller-manager is a field manager of a VolumeAttachment. The cache drops the
// entries of all other managers, including stock's if it runs under another name, as on k3s.
func managedByStock(va *storagev1.VolumeAttachment) bool { return len(va.ManagedFields) > 0 }

// createdAheadOfMoorage reports whether somebody else has created exactly the VolumeAttachment that Moorage was about
// to create. Only a controller is that quick. A person would create one that Moorage does not, for example while the
// disk is on another node.
func createdAheadOfMoorage(c *cache.Cluster, va *storagev1.VolumeAttachment) bool {
	disk, node := c.DiskOf(va), va.Spec.NodeName
	needs := func(use cache.Use) bool {
		return use.Pod.Spec.NodeName == node && use.Mountable() && !volume.Finished(use.Pod)
	}
	return va.Annotations[volume.AnnNodeUID] == "" && va.Name == disk.AttachmentName(node) &&
		len(c.AttachmentsOf(disk)) == 1 &&
		c.NeedsAttach(disk.Driver) && volume.Managed(c.Nodes.Get("", node)) && slices.ContainsFunc(c.UsesOf(disk), needs)
}

func lastCreatedByStock(attachments []*storagev1.VolumeAttachment) (last time.Time) {
	for _, va := range attachments {
		if managedByStock(va) && va.CreationTimestamp.After(last) {
			last = va.CreationTimestamp.Time
		}
	}
	return last
}

// stockStillLeads reports whether the kube-controller-manager process that created a VolumeAttachment at the time trace
// is still the leader. If so, its flags cannot have changed since then.
func stockStillLeads(ctx context.Context, api *cache.API, trace time.Time) bool {
	var renewed *metav1.MicroTime
	alive := false
	_ = wait.PollUntilContextTimeout(ctx, time.Second, stockLeaseDuration, true, func(ctx context.Context) (bool, error) {
		var lease coordinationv1.Lease
		if trace.IsZero() {
			return true, nil
		}
		key := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: cache.StockManager}
		if err := api.Client.Get(ctx, key, &lease); err != nil {
			return false, err // Without the Lease, an old VolumeAttachment proves nothing.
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
