package grow

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/volume"
)

const (
	// readEvery is the time between two reads of a kubelet that has a claim which may grow. Any other kubelet with
	// claims is read on every slowRounds-th round.
	readEvery  = 13 * time.Second
	slowRounds = 5
	// keptConnections limits the memory for open connections, which is about 65 KiB each. Any further kubelet costs a
	// TLS handshake for each read.
	keptConnections = 440
)

// readers has a goroutine for each node, so that a silent kubelet delays no other.
type readers struct {
	cluster  *cache.Cluster
	kubelets *kubelets
	readings *readings
	every    time.Duration
	wake     func(types.NamespacedName)

	running sync.WaitGroup
	mu      sync.Mutex
	nodes   map[string]*nodeState
	// kept has the nodes whose connection stays open between reads.
	kept sets.Set[string]
}

type nodeState struct {
	hasClaims bool
	// failure is nil if the last read worked. failures counts the reads that have failed in a row.
	failure  *failure
	failures int
}

// start begins to read a node, unless that has begun already. The reader ends once the Node is gone.
func (r *readers) start(ctx context.Context, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nodes[name] != nil || ctx.Err() != nil {
		return
	}
	r.nodes[name] = &nodeState{}
	r.running.Go(func() {
		timer := time.NewTimer(rand.N(r.every))
		defer timer.Stop()
		for round := 0; ; round++ {
			select {
			case <-ctx.Done():
				return
			case <-timer.C:
			}
			timer.Reset(r.every)
			node := r.cluster.Nodes.Get("", name)
			if node == nil {
				r.forget(ctx, name)
				return
			}
			r.readNode(ctx, node, round%slowRounds == 0)
		}
	})
}

func (r *readers) forget(ctx context.Context, name string) {
	r.mu.Lock()
	delete(r.nodes, name)
	r.kept.Delete(name)
	r.mu.Unlock()
	if r.cluster.Nodes.Get("", name) != nil { // It was created again meanwhile.
		r.start(ctx, name)
	}
}

// wait returns once all readers have ended. The context of start must have ended.
func (r *readers) wait() {
	r.mu.Lock() // A start that is in progress finishes first.
	r.nodes = nil
	r.mu.Unlock()
	r.running.Wait()
	r.kubelets.http.CloseIdleConnections()
}

func (r *readers) readNode(ctx context.Context, node *corev1.Node, isSlowRound bool) {
	mounts := kubeletstats.MountsOn(r.cluster, node.Name)
	isReadOften := slices.ContainsFunc(mounts, r.mayGrow)
	keepOpen := r.reserveConnection(node.Name, isReadOften)
	if len(mounts) == 0 {
		r.note(ctx, node.Name, false, nil)
		return
	}
	if !isSlowRound && !isReadOften {
		return
	}
	samples, failed := r.kubelets.read(ctx, node, mounts, keepOpen)
	r.note(ctx, node.Name, true, failed)
	for _, sample := range samples {
		if isNew := r.readings.add(node.Name, sample, time.Now()); isNew {
			r.wake(client.ObjectKeyFromObject(sample.Claim))
		}
	}
}

// reserveConnection reports whether a node's connection may stay open. The transport's own limit would not do: it
// closes the connection that has been idle longest, which is the one that is needed next.
func (r *readers) reserveConnection(node string, isWanted bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !isWanted {
		r.kept.Delete(node)
	} else if r.kept.Len() < keptConnections {
		r.kept.Insert(node)
	}
	return r.kept.Has(node)
}

func (r *readers) mayGrow(m kubeletstats.Mount) bool {
	policy, _ := growth.PolicyOf(m.Claim, r.cluster.Classes.Get("", volume.ClassOf(m.Claim)))
	return policy.Limit > 0
}

func (r *readers) note(ctx context.Context, node string, hasClaims bool, failed *failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.nodes[node]
	if ctx.Err() != nil {
		return
	}
	if failed == nil {
		*state = nodeState{hasClaims: hasClaims}
		return
	}
	if state.failure == nil || state.failure.cause != failed.cause {
		logr.FromContextOrDiscard(ctx).Info("cannot read a kubelet", "node", node, "cause", failed.cause, "error", failed.err)
	}
	*state = nodeState{hasClaims, failed, state.failures + 1}
}

// report counts the kubelets that have claims, and returns a warning for each that has failed twice in a row.
func (r *readers) report() (answering int, warnings []engine.Event) {
	failing := map[string]*failure{}
	r.mu.Lock()
	for name, state := range r.nodes {
		if state.failures >= 2 {
			failing[name] = state.failure
		} else if state.hasClaims {
			answering++
		}
	}
	r.mu.Unlock()
	for name, failed := range failing {
		if node := r.cluster.Nodes.Get("", name); node != nil {
			warnings = append(warnings, engine.Event{On: node, Why: failed.why(name)})
		}
	}
	return answering, warnings
}
