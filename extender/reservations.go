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
	// unclearFor is how long a binding without a clear answer may still land: the API server's limit on a request.
	unclearFor = time.Minute
	// offerFor is how long a scheduler may take from a filter to its binding.
	offerFor = 30 * time.Second
	// offerGrace is how long a filter waits for the binding that follows an offer.
	offerGrace = 100 * time.Millisecond
)

// reservations knows the pods that are on their way to a node, which the cache does not show yet. An entry goes when
// the cache shows its pod placed, and that needs mu too: so whoever holds mu finds each such pod in the one or in the
// other.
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

// offer is a pod that has passed the filter with single-node disks that nobody holds. The scheduler does not say which
// node it picks, so the other pods on those disks have to wait for the binding. This is what keeps them together on a
// scheduler that does not call bind.
type offer struct {
	pod   *corev1.Pod
	disks []placement.Key
	made  time.Time
	ended chan struct{}
}

func newReservations() *reservations {
	return &reservations{offers: map[types.UID]*offer{}, offered: map[placement.Key]*offer{}}
}

func (l *reservations) reserveLocked(pod *corev1.Pod, node string) *reservation {
	placed := *pod
	placed.Spec.NodeName = node
	r := &reservation{pod: &placed}
	if len(pod.Spec.Volumes) > 0 {
		l.reservations = append(l.reservations, r)
	}
	l.withdrawLocked(pod.UID)
	return r
}

func (l *reservations) reservedLocked(now time.Time) []*corev1.Pod {
	l.reservations = slices.DeleteFunc(l.reservations,
		func(r *reservation) bool { return !r.expires.IsZero() && !now.Before(r.expires) })
	pods := make([]*corev1.Pod, len(l.reservations))
	for i, r := range l.reservations {
		pods[i] = r.pod
	}
	return pods
}

func (l *reservations) expire(r *reservation, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.expires = at
}

// settle forgets a pod that the cache shows on its node, or gone.
func (l *reservations) settle(pod types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reservations = slices.DeleteFunc(l.reservations, func(r *reservation) bool { return r.pod.UID == pod })
	l.withdrawLocked(pod)
}

// offer replaces a pod's offer with one for these disks, if there are any.
func (l *reservations) offer(pod *corev1.Pod, disks []placement.Key, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withdrawLocked(pod.UID)
	l.sweepLocked(now)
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

// aheadOfLocked returns another pod's offer for one of these disks, or nil.
func (l *reservations) aheadOfLocked(pod *corev1.Pod, disks []placement.Key, now time.Time) *offer {
	for _, disk := range disks {
		if o := l.offered[disk]; o != nil && o.pod.UID != pod.UID && now.Sub(o.made) < offerFor {
			return o
		}
	}
	return nil
}

func (l *reservations) withdrawLocked(pod types.UID) {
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

// sweepLocked drops the offers of pods that the cache never came to see.
func (l *reservations) sweepLocked(now time.Time) {
	if now.Sub(l.swept) < offerFor {
		return
	}
	l.swept = now
	for pod, o := range l.offers {
		if now.Sub(o.made) >= offerFor {
			l.withdrawLocked(pod)
		}
	}
}
