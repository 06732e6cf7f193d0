package safeguard

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
)

// leaseServer has only Moorage's Lease.
type leaseServer struct {
	coordinationclient.LeaseInterface
	lease *coordinationv1.Lease
	// meanwhile runs once, after the Lease is read and before the answer arrives.
	meanwhile func()
}

func (s *leaseServer) Leases(string) coordinationclient.LeaseInterface { return s }

func (s *leaseServer) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	answer, meanwhile := s.lease, s.meanwhile
	s.meanwhile = nil
	if meanwhile != nil {
		meanwhile()
	}
	return answer, nil
}

func leaseAt(uid types.UID, version string, transitions int32) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: config.LeaderLease, UID: uid, ResourceVersion: version},
		Spec:       coordinationv1.LeaseSpec{LeaseTransitions: &transitions},
	}
}

// pauseServer has only the pause, and refuses to create it until a time.
type pauseServer struct {
	client.WithWatch
	stored       chan *corev1.ConfigMap
	refusesUntil time.Time
}

func (s *pauseServer) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	select {
	case stored := <-s.stored:
		stored.DeepCopyInto(obj.(*corev1.ConfigMap))
		s.stored <- stored
		return nil
	default:
		return apierrors.NewNotFound(corev1.Resource("configmaps"), key.Name)
	}
}

func (s *pauseServer) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	if time.Now().Before(s.refusesUntil) {
		return errors.New("exceeded quota")
	}
	obj.SetCreationTimestamp(metav1.Now())
	s.stored <- obj.(*corev1.ConfigMap)
	return nil
}

func newDetector(t *testing.T) (*RestoreDetector, *leaseServer, *pauseServer) {
	leases, pauses := &leaseServer{lease: leaseAt("a", "500", 3)}, &pauseServer{stored: make(chan *corev1.ConfigMap, 1)}
	g := NewRestoreDetector(cache.NewAPI(pauses, "own"), leases, config.Defaults("own"))
	if err := g.Check(t.Context()); err != nil {
		t.Fatalf("before any restore: %v", err)
	}
	return g, leases, pauses
}

func TestTheLeaseShowsARestore(t *testing.T) {
	for name, test := range map[string]struct {
		next *coordinationv1.Lease
		want error
	}{
		"it is renewed":                           {leaseAt("a", "600", 3), nil},
		"it is deleted and created again":         {leaseAt("b", "600", 0), nil},
		"it has an older version":                 {leaseAt("a", "400", 3), errRestored},
		"another replica has rewritten it, since": {leaseAt("a", "1000000400", 2), errRestored},
	} {
		g, leases, _ := newDetector(t)
		leases.lease = test.next
		if err := g.Check(t.Context()); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestASlowAnswerIsNoRestore(t *testing.T) {
	g, leases, _ := newDetector(t)
	leases.meanwhile = func() {
		leases.lease = leaseAt("a", "600", 3)
		_ = g.Check(t.Context())
	}
	if err := g.Check(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestNothingIsErasedWhileAWatchIsDown(t *testing.T) {
	g, _, _ := newDetector(t)
	g.watching = func() error { return errors.New("connection refused") }
	if g.Check(t.Context()) == nil {
		t.Error("a step may erase data before the lists have shown whether etcd was restored")
	}
}

func TestTheHoldHasNoGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, leases, pauses := newDetector(t)
		pauses.refusesUntil, leases.lease = time.Now().Add(time.Minute), leaseAt("a", "400", 3)
		go g.Start(t.Context()) //nolint:errcheck // it returns nil
		for _, when := range []string{"at once", "while the pause cannot be stored", "once it is stored"} {
			if err := g.Check(t.Context()); !errors.Is(err, errRestored) {
				t.Errorf("%s: got %v", when, err)
			}
			time.Sleep(40 * time.Second)
		}
		<-pauses.stored // An operator resumes.
		if err := g.Check(t.Context()); err != nil {
			t.Errorf("after moorage resume: %v", err)
		}
	})
}
