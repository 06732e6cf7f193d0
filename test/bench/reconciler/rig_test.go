// Package reconciler_test measures binding and attaching beside the real kube-controller-manager, in one run.
package reconciler_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakenode"
)

const driver = "disks.example.com"

// A contender is who does the work.
type contender string

const (
	stock contender = "stock"
	// tuned is stock with its client's rate limit lifted.
	tuned   contender = "tuned"
	replace contender = "replace"
	beside  contender = "beside"
)

// start returns a cluster with no nodes, in which the contender runs.
func start(b *testing.B, who contender) *bed.Bed {
	return bed.Start(b, bed.Options{
		NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}, Drivers: []string{driver},
		Flags:  []string{"--components=reconciler"},
		Beside: who == beside, NoMoorage: who == stock || who == tuned, Controllers: who.controllers(),
	})
}

func (c contender) controllers() *cluster.Controllers {
	return &cluster.Controllers{Binder: c != replace, AttachDetach: c != replace, Unthrottled: c == tuned}
}

// each runs a measurement for one contender after another, and returns the results of those that were selected.
func each[T any](b *testing.B, contenders []contender, turn func(*testing.B, contender) T) map[contender]T {
	results := map[contender]T{}
	for _, who := range contenders {
		b.Run(string(who), func(b *testing.B) {
			results[who] = turn(b, who)
			b.ReportMetric(0, "ns/op")
		})
	}
	return results
}

// atLeast fails the benchmark if a ratio misses its target.
func atLeast(b *testing.B, what string, ratio, target float64) {
	fmt.Printf("%s: %.2f (target: at least %.3g)\n", what, ratio, target)
	if !(ratio >= target) || math.IsInf(ratio, 0) {
		b.Errorf("%s is %.2f, below %.3g", what, ratio, target)
	}
}

// arrivals notes when a watch first showed each name.
type arrivals struct {
	mu          sync.Mutex
	at          map[string]time.Time
	first, last time.Time
}

// watch notes the names that seen returns for each change.
func watch[T client.Object](b *testing.B, c *bed.Bed, list client.ObjectList, seen func(T) []string) *arrivals {
	c.Must(c.Client.List(b.Context(), list, client.Limit(1)))
	// The API server drops a watch that falls behind.
	w, err := watchtools.NewRetryWatcherWithContext(b.Context(), list.GetResourceVersion(), &toolscache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return c.Client.Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
	c.Must(err)
	a := &arrivals{at: map[string]time.Time{}}
	go func() {
		for change := range w.ResultChan() {
			obj, ok := change.Object.(T)
			if !ok {
				continue
			}
			for _, name := range seen(obj) {
				a.note(name)
			}
		}
	}()
	return a
}

func watchBound(b *testing.B, c *bed.Bed) *arrivals {
	return watch(b, c, &corev1.PersistentVolumeClaimList{}, func(claim *corev1.PersistentVolumeClaim) []string {
		if claim.Status.Phase != corev1.ClaimBound {
			return nil
		}
		return []string{claim.Name}
	})
}

func (a *arrivals) note(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.at[name]; !known {
		a.last = time.Now()
		if len(a.at) == 0 {
			a.first = a.last
		}
		a.at[name] = a.last
	}
}

func (a *arrivals) when(name string) (time.Time, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	at, known := a.at[name]
	return at, known
}

func (a *arrivals) wait(c *bed.Bed, name string) (at time.Time) {
	c.Until(name+" to arrive", func() (known bool) {
		at, known = a.when(name)
		return known
	})
	return at
}

var profiles = flag.String("profiles", "", "a directory for profiles of the API server")

// profileServer has the API server profile its next seconds, if that was asked for.
func profileServer(b *testing.B, c *bed.Bed) {
	if *profiles == "" {
		return
	}
	var fetch errgroup.Group
	fetch.Go(func() error {
		data, err := c.Clientset.CoreV1().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", "5").
			DoRaw(context.Background())
		return errors.Join(err,
			os.WriteFile(filepath.Join(*profiles, strings.ReplaceAll(b.Name(), "/", "-")+".pprof"), data, 0o600))
	})
	b.Cleanup(func() { c.Must(fetch.Wait()) })
}
