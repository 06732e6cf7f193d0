package safeguard

import (
	"context"
	"fmt"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/config"
)

// witness is a Lease client that notices when Moorage's Lease returns to an earlier state, a sign of a restore of etcd.
// The leader rewrites that Lease every two seconds, and even a restore that bumps etcd's revision leaves each object
// with its old resourceVersion. A GET is a consistent read, so a lagging API server cannot return an older version.
type witness struct {
	coordinationclient.LeasesGetter
	namespace string
	wentBack  func(evidence error)

	mu     sync.Mutex
	newest *coordinationv1.Lease
}

func (w *witness) Leases(namespace string) coordinationclient.LeaseInterface {
	leases := w.LeasesGetter.Leases(namespace)
	if namespace != w.namespace {
		return leases
	}
	return witnessedLeases{leases, w}
}

// observeRequest sends a request, and compares the answer with the newest Lease known before the request was sent.
// Answers to concurrent requests may arrive in any order.
func (w *witness) observeRequest(request func() (*coordinationv1.Lease, error)) (*coordinationv1.Lease, error) {
	w.mu.Lock()
	known := w.newest
	w.mu.Unlock()
	found, err := request()
	if err != nil || found.Name != config.LeaderLease {
		return found, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case known != nil && isOlder(found, known):
		w.wentBack(fmt.Errorf("the Lease %s/%s has gone back from version %s to an earlier state, in version %s",
			found.Namespace, found.Name, known.ResourceVersion, found.ResourceVersion))
		w.newest = found.DeepCopy()
	case w.newest == nil || isOlder(w.newest, found):
		w.newest = found.DeepCopy()
	}
	return found, nil
}

// isOlder reports whether a is an earlier state than b. It also compares leaseTransitions, in case another replica has
// already rewritten the restored Lease.
func isOlder(a, b *coordinationv1.Lease) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order < 0 ||
		a.UID == b.UID && ptr.Deref(a.Spec.LeaseTransitions, 0) < ptr.Deref(b.Spec.LeaseTransitions, 0)
}

type witnessedLeases struct {
	coordinationclient.LeaseInterface
	witness *witness
}

func (l witnessedLeases) Get(
	ctx context.Context, name string, options metav1.GetOptions,
) (*coordinationv1.Lease, error) {
	return l.witness.observeRequest(func() (*coordinationv1.Lease, error) {
		return l.LeaseInterface.Get(ctx, name, options)
	})
}

func (l witnessedLeases) Update(
	ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions,
) (*coordinationv1.Lease, error) {
	return l.witness.observeRequest(func() (*coordinationv1.Lease, error) {
		return l.LeaseInterface.Update(ctx, lease, options)
	})
}
