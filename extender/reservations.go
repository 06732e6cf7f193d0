package extender

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/placement"
)

const (
	// unclearBindingTTL is how long a binding that got no clear answer may still take effect. It is the API server's
	// request timeout.
	unclearBindingTTL = time.Minute
	// offerTTL is how long the scheduler may take between a filter request and the pod's binding.
	offerTTL = 30 * time.Second
	// offerGrace is how long a filter waits for the binding that follows an offer.
	offerGrace = 100 * time.Millisecond
)

// reservations tracks the pods that are being bound to a node, until the cache shows the binding. Removing an entry
// requires mu. So a caller that holds mu finds each such pod either here or, with its node, in the cache.
type reservations struct {
	mu           sync.Mutex
	reservations []*reservation
	offers       map[types.UID]*offer
	offered      map[placement.Key]*offer
	swept        time.Time
}

// reservation is a binding that has been sent.
type reservation struct {
	// pod has its node in spec.nodeName.
	pod *corev1.Pod
	// expires is zero unless the binding has failed.
	expires time.Time
}

// offer records that a pod has passed the filter with single-node disks that no other pod holds. The scheduler does not
// say which node it picks, so other pods that use those disks must wait for the binding. This keeps the pods on one
// node even if the scheduler does not call the bind verb.
type offer struct {
	pod   *corev1.Pod
	disks []placement.Key
	made  time.Time
	ended chan struct{}
}

func newReservations() *reservations {
	return &reservations{offers: map[types.UID]*offer{}, offered: map[placement.Key]*offer{}}
}

func (l *reservations) addReservationLocked(pod *corev1.Pod, node string) *reservation {
	placed := *pod
	placed.Spec.NodeName = node
	r := &reservation{pod: &placed}
	if len(pod.Spec.Volumes) > 0 {
		l.reservations = append(l.reservations, r)
	}
	l.withdrawOfferLocked(pod.UID)
	return r
}

func (l *reservations) reservedPodsLocked(now time.Time) []*corev1.Pod {
	l.reservations = slices.DeleteFunc(l.reservations, func(r *reservation) bool {
		return !r.expires.IsZero() && !now.Before(r.expires)
	})
	pods := make([]*corev1.Pod, len(l.reservations))
	for i, r := range l.reservations {
		pods[i] = r.pod
	}
	return pods
}

func (l *reservations) setExpiry(r *reservation, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.expires = at
}

// releasePod removes the reservations and the offer of a pod that the cache shows as bound or deleted.
func (l *reservations) releasePod(pod types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reservations = slices.DeleteFunc(l.reservations, func(r *reservation) bool { return r.pod.UID == pod })
	l.withdrawOfferLocked(pod)
}

// replaceOffer withdraws a pod's offer, and records a new offer for these disks if there are any.
func (l *reservations) replaceOffer(pod *corev1.Pod, disks []placement.Key, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawOfferLocked(pod.UID)
	l.sweepOffersLocked(now)
	if len(disks) == 0 || pod.UID == "" || pod.Name == "" {
		return
	}
	named := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}
	o := &offer{pod: named, disks: disks, made: now, ended: make(chan struct{})}
	l.offers[pod.UID] = o
	for _, disk := range disks {
		l.offered[disk] = o
	}
}

// competingOfferLocked returns another pod's offer for one of these disks, or nil.
func (l *reservations) competingOfferLocked(pod *corev1.Pod, disks []placement.Key, now time.Time) *offer {
	for _, disk := range disks {
		if o := l.offered[disk]; o != nil && o.pod.UID != pod.UID && now.Sub(o.made) < offerTTL {
			return o
		}
	}
	return nil
}

func (l *reservations) withdrawOfferLocked(pod types.UID) {
	o := l.offers[pod]
	if o == nil {
		return
	}
	delete(l.offers, pod)
	for _, disk := range o.disks {
		if l.offered[disk] == o {
			delete(l.offered, disk)
		}
	}
	close(o.ended)
}

// sweepOffersLocked removes expired offers. Nothing else removes the offer of a pod that never appears in the cache.
func (l *reservations) sweepOffersLocked(now time.Time) {
	if now.Sub(l.swept) < offerTTL {
		return
	}
	l.swept = now
	for pod, o := range l.offers {
		if now.Sub(o.made) >= offerTTL {
			l.withdrawOfferLocked(pod)
		}
	}
}
