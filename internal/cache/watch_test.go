package cache

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// emptyCluster is an API server with no objects, which can be at any revision.
type emptyCluster struct {
	client.WithWatch
	mu       sync.Mutex
	revision string
	refusal  error
	watches  []*watch.FakeWatcher
}

func (c *emptyCluster) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	list.SetResourceVersion(c.revision)
	return c.refusal
}

func (c *emptyCluster) Watch(
	_ context.Context, _ client.ObjectList, options ...client.ListOption,
) (watch.Interface, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if new(client.ListOptions).ApplyOptions(options).Raw.ResourceVersionMatch == metav1.ResourceVersionMatchNotOlderThan {
		return nil, errors.New("it streams no lists")
	}
	c.watches = append(c.watches, watch.NewFake())
	return c.watches[len(c.watches)-1], c.refusal
}

// become changes the server, and ends the open watches.
func (c *emptyCluster) become(revision string, refusal error) {
	time.Sleep(time.Minute)
	c.mu.Lock()
	c.revision, c.refusal = revision, refusal
	for _, w := range c.watches {
		w.Stop()
	}
	c.mu.Unlock()
	synctest.Wait()
}

func TestATermEndsWhenTheCacheGoesStale(t *testing.T) {
	// client-go paces its error log by the real clock, which a simulated one would wait years for.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	forbidden := errors.New("forbidden")
	for name, c := range map[string]struct {
		then func(*emptyCluster)
		want error
	}{
		"a watch is resumed":        {func(c *emptyCluster) { c.become("900", nil) }, nil},
		"the revisions go back":     {func(c *emptyCluster) { c.become("200", nil) }, errWentBack},
		"a watch cannot be resumed": {func(c *emptyCluster) { c.become("900", forbidden); c.become("900", nil) }, forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &emptyCluster{revision: "500"}
				api := NewAPI(server, "")
				var restored atomic.Bool
				api.OnRestore(func(error) { restored.Store(true) })
				go api.Start(t.Context()) //nolint:errcheck // it returns nil
				<-api.Synced()
				term, end := api.UntilStale(t.Context())
				defer end()
				c.then(server)
				time.Sleep(time.Minute)
				if cause := context.Cause(term); !errors.Is(cause, c.want) || api.Ready(nil) != nil {
					t.Errorf("the term ended with %v, want %v. Readiness afterwards: %v", cause, c.want, api.Ready(nil))
				}
				if restored.Load() != errors.Is(c.want, errWentBack) {
					t.Errorf("a restore was reported: %t", restored.Load())
				}
			})
		})
	}
}

func TestAfterARestoreEveryKindIsWaitedFor(t *testing.T) {
	api := NewAPI(&emptyCluster{}, "")
	api.health.recordFailure(Volume, errors.New("connection refused"))
	if api.Watching() == nil {
		t.Error("a watch that has just failed counts as working")
	}
	api.health.recordFailure(Claim, errWentBack)
	api.health.recordWatching(Claim)
	if api.Stale() == nil {
		t.Error("claims from after the restore and volumes from before it count as current")
	}
	api.health.recordWatching(Volume)
	if api.Stale() != nil {
		t.Errorf("with both listed again: %v", api.Stale())
	}
}

// The cache's own watch is still to deliver a change that a second watch has shown.
func TestCatchingUpWaitsForTheLastChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &emptyCluster{revision: "500"}
		api := NewAPI(server, "")
		claims := api.sources[Claim].(*source[*corev1.PersistentVolumeClaim])
		go claims.watch(t.Context(), func() {})
		synctest.Wait()
		at := func(revision string) *corev1.PersistentVolumeClaim {
			return &corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data", UID: "1", ResourceVersion: revision},
			}
		}
		server.revision = "900"
		current := make(chan bool, 1)
		go func() { current <- claims.confirmWatchIsCurrent(t.Context(), "") }()
		synctest.Wait()
		own, second := server.watches[0], server.watches[1]
		second.Add(at("700"))
		second.Action(watch.Bookmark, at("900"))
		time.Sleep(time.Second)
		if len(current) > 0 {
			t.Fatalf("it answered %t before the cache had the change", <-current)
		}
		own.Add(at("700"))
		if !<-current {
			t.Error("a cache that has the last change does not count as current")
		}
		server.revision = "200"
		if claims.confirmWatchIsCurrent(t.Context(), "") {
			t.Error("it counts as current though the revisions have gone back")
		}
	})
}

func TestAClaimsBulkIsNotCached(t *testing.T) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		"bulk": strings.Repeat("a", 250_000), "team": "db", "volume.kubernetes.io/selected-node": "n1",
	}}}
	trimClaim(claim)
	if !maps.Equal(claim.Annotations, map[string]string{"team": "db", "volume.kubernetes.io/selected-node": "n1"}) {
		t.Errorf("it keeps %.200v", claim.Annotations)
	}
}
