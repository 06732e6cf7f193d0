package diagnose

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

// startCounting runs CountStuck on a scene. Each list of events calls onRead first.
func startCounting(t *testing.T, s *scene, onRead func()) *cache.API {
	api := cache.NewAPI(fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, isEvents := list.(*corev1.EventList); isEvents {
				onRead()
			}
			return c.List(ctx, list, options...)
		},
		Watch: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) (watch.Interface, error) {
			return nil, &apimeta.NoKindMatchError{}
		},
	}).Build(), own)
	for _, obj := range s.objects {
		api.Put(obj)
	}
	var running sync.WaitGroup
	running.Go(func() { CountStuck(t.Context(), duty.Env{Env: engine.Env{API: api}, Settings: s.settings}) })
	t.Cleanup(running.Wait)
	return api
}

func countedStuck(t *testing.T, why string) float64 {
	t.Helper()
	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			if family.GetName() == "moorage_stuck" && sample.GetLabel()[0].GetValue() == why {
				return sample.GetGauge().GetValue()
			}
		}
	}
	return 0
}

// keepLate gives the scene's claim an earlier namesake, and checks that the metric comes to count it.
func keepLate(t *testing.T, s *scene, api *cache.API) {
	t.Helper()
	held, pv := s.keep("data", "old")
	api.Put(pv)
	api.Put(held)
	time.Sleep(3 * s.settings.StuckAfter)
	if got := countedStuck(t, reason.EarlierDataKept.Name); got != 1 {
		t.Errorf("the metric counts %v claims with earlier data, want 1", got)
	}
}

func TestMetricCountsDataKeptAfterTheNewClaimWasFoundWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene()
		api := startCounting(t, s, func() {})
		time.Sleep(time.Hour)
		keepLate(t, s, api)
	})
}

func TestMetricResumesAfterASlowRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene()
		s.newClaim("waiting") // Its diagnosis reads events.
		answered := make(chan struct{})
		api := startCounting(t, s, sync.OnceFunc(func() {
			time.Sleep(10 * time.Minute)
			close(answered)
		}))
		<-answered
		synctest.Wait()
		keepLate(t, s, api)
	})
}
