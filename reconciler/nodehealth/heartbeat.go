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

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
)

const (
	// SweepEvery is the longest time between two reads of the Leases. They are also read when a heartbeat is due. The
	// Leases are polled because a watch would wake this process for every heartbeat of every node.
	SweepEvery = 7 * time.Second
	// Two sweeps are at least minPause apart, and at least pausePerNode for each node in the cluster.
	minPause, pausePerNode = 250 * time.Millisecond, time.Millisecond
	sweepTimeout           = 15 * time.Second
	// rowsPerRead is how many Leases in a LIST cost about as much as one GET.
	rowsPerRead = 50
	// A kubelet renews its Lease four times per Lease duration.
	defaultLeaseSeconds, beatsPerLease = 40, 4
)

// Heartbeat is what the reads of a node's Lease have shown. Only a successful read proves that a node is silent, so
// time in which Moorage could not reach the API server never counts. The zero value means that nothing was read.
type Heartbeat struct {
	// Last is the time of the latest heartbeat, by this process's clock. Every is the interval between heartbeats.
	Last  time.Time
	Every time.Duration
	// ReadAt is when the latest read began. MissedAt is the first of the consecutive reads that found a heartbeat missed.
	ReadAt, MissedAt time.Time

	// renewed is the Lease's renewTime, by the node's clock. changed says that it has advanced between two reads.
	renewed time.Time
	changed bool
	// watchedSince is the time of the first read after the last long gap between reads.
	watchedSince time.Time
}

// Known reports whether the Lease has been read at least once.
func (h Heartbeat) Known() bool { return !h.ReadAt.IsZero() }

// Missed reports whether a heartbeat is overdue, which is a reason to ask the cloud about the machine. It allows for
// the kubelet's jitter of 4%.
func (h Heartbeat) Missed() bool        { return h.Known() && !h.ReadAt.Before(h.missedAt()) }
func (h Heartbeat) missedAt() time.Time { return h.Last.Add(h.Every + h.Every/20) }

// nextRead returns when a read could show something new. After a heartbeat that is only late, the next read is soon.
func (h Heartbeat) nextRead() time.Time {
	switch {
	case !h.Known() || h.SilenceConfirmed():
		return h.ReadAt.Add(SweepEvery)
	case h.Missed():
		return h.ReadAt.Add(time.Second)
	default:
		return h.missedAt()
	}
}

// stale reports whether the Lease is stale, which is the first of the two signals for a failover.
func (h Heartbeat) stale() bool { return h.Known() && !h.ReadAt.Before(h.StaleAt()) }

// StaleAt is the time from which a read that finds no new heartbeat counts as the first signal for a failover.
func (h Heartbeat) StaleAt() time.Time { return h.Last.Add(h.Every + h.Every/8) }

// SilentSince returns since when Moorage itself has seen the node silent, or zero if the node is not silent. The time
// restarts in a new term, and after a period in which the Lease could not be read.
func (h Heartbeat) SilentSince() time.Time {
	if !h.Missed() {
		return time.Time{}
	}
	return engine.Latest(h.Last, h.watchedSince)
}

// Renewing reports whether the node has been seen to renew its Lease, and has missed no beat since.
func (h Heartbeat) Renewing() bool {
	return h.changed && !h.Missed() && !h.Outdated(time.Now())
}

// Outdated reports whether the reads of the Lease have been failing for too long to show anything.
func (h Heartbeat) Outdated(now time.Time) bool { return now.Sub(h.ReadAt) >= 2*SweepEvery }

// SilenceConfirmed reports whether the node has stayed silent for a whole heartbeat interval since Moorage first found
// a heartbeat missed. The API server was reachable in that time, so the kubelet has had a chance to renew its Lease.
func (h Heartbeat) SilenceConfirmed() bool { return h.Missed() && h.ReadAt.Sub(h.MissedAt) >= h.Every }

// withRead returns the Heartbeat after a read that began at the given time. lease is empty if the node has no Lease.
func (h Heartbeat) withRead(lease coordinationv1.LeaseSpec, at time.Time) Heartbeat {
	if at.Before(h.ReadAt) {
		return h
	}
	next := h
	next.ReadAt = at
	if at.Sub(h.ReadAt) > 2*SweepEvery {
		next.watchedSince = at
	}
	leaseSeconds := cmp.Or(ptr.Deref(lease.LeaseDurationSeconds, 0), defaultLeaseSeconds)
	next.Every = time.Duration(leaseSeconds) * time.Second / beatsPerLease
	switch renewed := lease.RenewTime; {
	case renewed == nil && !h.Known():
		next.Last = at
	case renewed == nil, h.Known() && renewed.Time.Equal(h.renewed):
	default:
		next.Last, next.renewed, next.changed = renewed.Time, renewed.Time, h.Known() && renewed.After(h.renewed)
		// Regardless of the node's clock, a new renewal happened before this read and after the previous read.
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
	api *cache.API

	mu     sync.Mutex
	byNode map[string]Heartbeat
	// onSilence, if set, is called after each sweep that finds a node with disks silent, or heard again.
	onSilence func()
}

// OnSilence registers f to be called after each sweep that finds a node with disks silent, or heard again.
func (h *Heartbeats) OnSilence(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onSilence = f
}

// ReportSilence calls the function that OnSilence was given.
func (h *Heartbeats) ReportSilence() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.onSilence != nil {
		h.onSilence()
	}
}

// NewHeartbeats returns Heartbeats that know no node yet.
func NewHeartbeats(api *cache.API) *Heartbeats {
	return &Heartbeats{api: api, byNode: map[string]Heartbeat{}}
}

// Of returns what is known of a node.
func (h *Heartbeats) Of(node string) Heartbeat {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byNode[node]
}

// UntilNextSweep returns the delay until the next sweep, which is when the first of the nodes' heartbeats is due.
func (h *Heartbeats) UntilNextSweep(clusterSize int) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	pause := SweepEvery
	for _, heartbeat := range h.byNode {
		pause = min(pause, time.Until(heartbeat.nextRead()))
	}
	return min(max(pause, minPause, time.Duration(clusterSize)*pausePerNode), SweepEvery)
}

func (h *Heartbeats) recordRead(node string, lease coordinationv1.LeaseSpec, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.byNode[node] = h.byNode[node].withRead(lease, at)
}

// Check returns the request that reads a node's Lease once more.
func (h *Heartbeats) Check(node string) engine.Request[struct{}] { return readLease{h, node} }

func (h *Heartbeats) read(ctx context.Context, node string) error {
	var lease coordinationv1.Lease
	at := time.Now()
	key := client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: node}
	err := client.IgnoreNotFound(h.api.Client.Get(ctx, key, &lease))
	if err == nil {
		h.recordRead(node, lease.Spec, at)
	}
	return err
}

// Sweep reads the Leases of the given nodes, one by one or in one list, whichever is cheaper. It forgets all other
// nodes.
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
	at := time.Now()
	err := h.api.ListNodeLeases(ctx, func(node string, spec coordinationv1.LeaseSpec) { wanted[node] = spec })
	if err != nil {
		return err
	}
	for _, node := range nodes {
		h.recordRead(node, wanted[node], at)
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
