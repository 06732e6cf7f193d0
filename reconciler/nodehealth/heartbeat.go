// Package nodehealth reads the nodes' Leases, to tell failover and fence which nodes have stopped their heartbeat.
package nodehealth

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/engine"
)

const (
	// SweepEvery is the longest time between two reads of the Leases. They are also read when a heartbeat is due. A watch
	// would wake this process for every heartbeat of every node.
	SweepEvery = 7 * time.Second
	// Two sweeps are at least leastPause apart, and on a large cluster pausePerNode for each of its nodes.
	leastPause, pausePerNode = 250 * time.Millisecond, time.Millisecond
	sweepTimeout             = 15 * time.Second
	// rowsPerRead is how many Leases in a list cost about as much as one that is read alone.
	rowsPerRead = 50
	// A kubelet renews its Lease four times in each of its durations.
	defaultLeaseSeconds, beatsPerLease = 40, 4
)

// Heartbeat is what has been read of a node's Lease. Only a read proves silence, so time in which Moorage could not
// reach the API server never counts. The zero value knows nothing.
type Heartbeat struct {
	// Last is the latest heartbeat, by this process's clock, and Every the time from one to the next.
	Last  time.Time
	Every time.Duration
	// ReadAt is when the latest read began, and MissedAt the first of the unbroken run of reads that found a beat missed.
	ReadAt, MissedAt time.Time

	// renewed is the Lease's own time, by the node's clock, and changed says that two reads have differed in it.
	renewed time.Time
	changed bool
	// watchedSince is the first of the unbroken run of reads.
	watchedSince time.Time
}

// Known reports whether the Lease has been read at least once.
func (h Heartbeat) Known() bool { return !h.ReadAt.IsZero() }

// Missed is ground to ask the cloud. It allows for the kubelet's jitter of 4%.
func (h Heartbeat) Missed() bool        { return h.Known() && !h.ReadAt.Before(h.missedAt()) }
func (h Heartbeat) missedAt() time.Time { return h.Last.Add(h.Every + h.Every/20) }

// nextRead is when a read could tell something new. A beat that is only late is looked for again soon.
func (h Heartbeat) nextRead() time.Time {
	switch {
	case !h.Known() || h.Lasting():
		return h.ReadAt.Add(SweepEvery)
	case h.Missed():
		return h.ReadAt.Add(time.Second)
	default:
		return h.missedAt()
	}
}

// stale is the first of the two signals.
func (h Heartbeat) stale() bool { return h.Known() && !h.ReadAt.Before(h.StaleAt()) }

// StaleAt is the time from which a read that finds no new heartbeat counts as the first signal for a failover.
func (h Heartbeat) StaleAt() time.Time { return h.Last.Add(h.Every + h.Every/8) }

// SilentSince returns since when Moorage has itself seen the node silent, or zero if it is not. A new term, and a time
// in which the Lease could not be read, start the count again.
func (h Heartbeat) SilentSince() time.Time {
	if !h.Missed() {
		return time.Time{}
	}
	return engine.Latest(h.Last, h.watchedSince)
}

// Renewing reports whether the node has been seen to renew its Lease, and has missed no beat since.
func (h Heartbeat) Renewing() bool {
	return h.changed && !h.Missed() && time.Since(h.ReadAt) < 2*SweepEvery
}

// Lasting reports whether the kubelet has had a whole beat's time, since we first missed it, to reach an API server
// that we reach.
func (h Heartbeat) Lasting() bool { return h.Missed() && h.ReadAt.Sub(h.MissedAt) >= h.Every }

// after returns what is known once a read that began at a time has found this Lease, or an empty one for none.
func (h Heartbeat) after(lease coordinationv1.LeaseSpec, at time.Time) Heartbeat {
	if at.Before(h.ReadAt) {
		return h
	}
	next := h
	next.ReadAt = at
	if at.Sub(h.ReadAt) > 2*SweepEvery {
		next.watchedSince = at
	}
	next.Every = time.Duration(cmp.Or(ptr.Deref(lease.LeaseDurationSeconds, 0), defaultLeaseSeconds)) * time.Second /
		beatsPerLease
	switch renewed := lease.RenewTime; {
	case renewed == nil && !h.Known():
		next.Last = at
	case renewed == nil, h.Known() && renewed.Time.Equal(h.renewed):
	default:
		next.Last, next.renewed, next.changed = renewed.Time, renewed.Time, h.Known() && renewed.After(h.renewed)
		// Whatever the node's clock says, a renewal came before this read and after the last one.
		if next.Last.After(at) {
			next.Last = at
		}
		if renewed.After(h.renewed) && next.Last.Before(h.ReadAt) {
			next.Last = h.ReadAt
		}
	}
	if !next.Missed() {
		next.MissedAt = time.Time{}
	} else if h.MissedAt.IsZero() || at.Sub(h.ReadAt) > 2*SweepEvery {
		next.MissedAt = at
	}
	return next
}

// Heartbeats keeps what the reads of the nodes' Leases have shown.
type Heartbeats struct {
	client client.Reader

	mu     sync.Mutex
	byNode map[string]Heartbeat
	// silence, if set, is called after each sweep that finds a node with disks silent.
	silence func()
}

// OnSilence has f called after each sweep that finds a node with disks silent.
func (h *Heartbeats) OnSilence(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.silence = f
}

// ReportSilence calls the function that OnSilence was given.
func (h *Heartbeats) ReportSilence() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.silence != nil {
		h.silence()
	}
}

// NewHeartbeats returns Heartbeats that know no node yet.
func NewHeartbeats(reader client.Reader) *Heartbeats {
	return &Heartbeats{client: reader, byNode: map[string]Heartbeat{}}
}

// Of returns what is known of a node.
func (h *Heartbeats) Of(node string) Heartbeat {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byNode[node]
}

// UntilNextSweep returns the pause before the first of the nodes' heartbeats is due.
func (h *Heartbeats) UntilNextSweep(clusterSize int) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	pause := SweepEvery
	for _, heartbeat := range h.byNode {
		pause = min(pause, time.Until(heartbeat.nextRead()))
	}
	return min(max(pause, leastPause, time.Duration(clusterSize)*pausePerNode), SweepEvery)
}

func (h *Heartbeats) note(node string, lease coordinationv1.LeaseSpec, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byNode[node] = h.byNode[node].after(lease, at)
}

// Check returns the request that reads a node's Lease once more.
func (h *Heartbeats) Check(node string) engine.Request[struct{}] { return readLease{h, node} }

func (h *Heartbeats) read(ctx context.Context, node string) error {
	var lease coordinationv1.Lease
	at := time.Now()
	err := client.IgnoreNotFound(
		h.client.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: node}, &lease))
	if err == nil {
		h.note(node, lease.Spec, at)
	}
	return err
}

// Sweep reads the Leases of some of a cluster's nodes, singly or in one list, whichever is cheaper, and forgets all
// others.
func (h *Heartbeats) Sweep(ctx context.Context, nodes []string, clusterSize int) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	wanted := make(map[string]coordinationv1.LeaseSpec, len(nodes))
	for _, node := range nodes {
		wanted[node] = coordinationv1.LeaseSpec{}
	}
	h.mu.Lock()
	maps.DeleteFunc(h.byNode, func(node string, _ Heartbeat) bool {
		_, stays := wanted[node]
		return !stays
	})
	h.mu.Unlock()

	if len(nodes)*rowsPerRead <= clusterSize {
		var errs []error
		for _, node := range nodes {
			errs = append(errs, h.read(ctx, node))
		}
		return errors.Join(errs...)
	}
	var leases coordinationv1.LeaseList
	at := time.Now()
	if err := h.client.List(ctx, &leases, client.InNamespace(corev1.NamespaceNodeLease)); err != nil {
		return err
	}
	for i := range leases.Items {
		wanted[leases.Items[i].Name] = leases.Items[i].Spec
	}
	for _, node := range nodes {
		h.note(node, wanted[node], at)
	}
	return nil
}

// readLease is the request that Check returns.
type readLease struct {
	heartbeats *Heartbeats
	node       string
}

func (r readLease) String() string { return "read the Lease of node " + r.node }

func (r readLease) Send(ctx context.Context, _ engine.Clients) (struct{}, error) {
	return struct{}{}, r.heartbeats.read(ctx, r.node)
}
