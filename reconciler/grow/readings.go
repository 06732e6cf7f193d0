package grow

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/records/usage"
)

// staleAfter is how long a sample counts. A kubelet takes one every 60 to 120 s, and is asked at least once a minute.
const staleAfter = 5 * time.Minute

// reading is what is known of a claim's usage. The zero reading is unknown.
type reading struct {
	// Figures has the time at which the sample was first seen, so that no other clock is compared with Moorage's.
	usage.Figures
	bytes, inodes rates
}

// track has one claim's samples.
type track struct {
	reading
	claim types.UID
	// node sent the last sample, which it took at sampledAt by its own clock.
	node                   string
	sampledAt              time.Time
	bytesUsed, inodesInUse series
}

// readings has the usage of all claims that a kubelet reports on.
type readings struct {
	mu     sync.Mutex
	tracks map[types.NamespacedName]*track
}

func newReadings() *readings { return &readings{tracks: map[types.NamespacedName]*track{}} }

// add reports whether the sample is new. A claim that several nodes mount follows one of them for as long as that node
// reports, so that samples from different moments do not look like a rise and a fall.
func (r *readings) add(node string, sample kubeletstats.Sample, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := client.ObjectKeyFromObject(sample.Claim)
	t := r.tracks[key]
	switch {
	case t == nil || t.claim != sample.Claim.UID:
		t = &track{claim: sample.Claim.UID}
		r.tracks[key] = t
	case t.node == node && t.sampledAt.Equal(sample.At):
		return false
	case t.node != node && t.node != "" && now.Sub(t.At) < staleAfter/2:
		return false
	}
	t.node, t.sampledAt = node, sample.At
	t.bytesUsed, t.inodesInUse = t.bytesUsed.add(now, sample.Bytes.Used), t.inodesInUse.add(now, sample.Inodes.Used)
	if sample.Inodes.Total() == 0 {
		t.inodesInUse = nil
	}
	t.bytes, t.inodes = t.bytesUsed.rates(), t.inodesInUse.rates()
	t.Figures = usage.Figures{
		At: now, Capacity: sample.Capacity, Bytes: t.bytes.forecast(sample.Bytes), Inodes: t.inodes.forecast(sample.Inodes),
	}
	return true
}

// release lets any node report on a claim at once, after the claim's pod has left a node.
func (r *readings) release(key types.NamespacedName, node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracks[key]; t != nil && t.node == node {
		t.node = ""
	}
}

func (r *readings) get(key types.NamespacedName, claim types.UID, now time.Time) reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tracks[key]; t != nil && t.claim == claim && now.Sub(t.At) < staleAfter {
		return t.reading
	}
	return reading{}
}

// expire returns the claims whose last sample has become stale. It keeps their tracks for a while, so that a kubelet
// which repeats that sample does not make it new.
func (r *readings) expire(now time.Time) (stale []types.NamespacedName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, t := range r.tracks {
		switch age := now.Sub(t.At); {
		case age > trendSpan:
			delete(r.tracks, key)
		case age >= staleAfter && t.Known():
			t.reading = reading{Figures: usage.Figures{At: t.At}}
			t.bytesUsed, t.inodesInUse = nil, nil
			stale = append(stale, key)
		}
	}
	return stale
}
