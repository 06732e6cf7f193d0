package fakenode

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// Node is one kubelet. It does nothing while its heartbeat is stopped or its machine is not running.
type Node struct {
	Spec
	fleet *Fleet

	// reporting is held during each write, so that no write reaches the API server after StopHeartbeat has returned.
	reporting sync.Mutex
	silent    atomic.Bool

	mu   sync.Mutex
	uses map[corev1.UniqueVolumeName]*use
}

// use records that a node needs an attachable volume. It exists from when the first pod wants the volume until the last
// pod has unmounted it.
type use struct {
	pods int
	// reported is set once the Node's volumesInUse lists the volume. verified is set once a later live read has found the
	// volume in volumesAttached.
	reported, verified atomic.Bool
}

// StopHeartbeat disconnects the node. Its Lease, its status and its pods stay as they are, and its volumes stay
// mounted.
func (n *Node) StopHeartbeat() {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	n.silent.Store(true)
}

// MarkUnreachable stops the heartbeat, and makes the node look as if it had been unreachable for the given time: its
// Lease is stale, and its Ready condition is Unknown.
func (n *Node) MarkUnreachable(ctx context.Context, since time.Duration) error {
	n.StopHeartbeat()
	return n.setHealth(ctx, time.Now().Add(-since), corev1.ConditionUnknown)
}

// Resume undoes StopHeartbeat and MarkUnreachable.
func (n *Node) Resume(ctx context.Context) error {
	n.silent.Store(false)
	return n.setHealth(ctx, time.Now(), corev1.ConditionTrue)
}

func (n *Node) setHealth(ctx context.Context, renewed time.Time, ready corev1.ConditionStatus) error {
	if err := n.renewLease(ctx, renewed); err != nil {
		return err
	}
	return n.patchStatus(ctx, "conditions", []corev1.NodeCondition{readyCondition(ready)})
}

func (n *Node) alive() bool {
	cloud := n.fleet.options.Cloud
	return !n.silent.Load() && (cloud == nil || cloud.Power(n.Instance) == fakecloud.Running)
}

func (n *Node) heartbeat() {
	for ctx := n.fleet.ctx; sleep(ctx, wait.Jitter(n.fleet.options.Heartbeat, 0.04)); {
		n.report(func() { _ = n.renewLease(ctx, time.Now()) }) // The next heartbeat retries.
	}
}

func (n *Node) report(write func()) {
	n.reporting.Lock()
	defer n.reporting.Unlock()
	if n.alive() {
		write()
	}
}

// reportStatus keeps volumesInUse up to date. Like the kubelet, it writes only periodically.
func (n *Node) reportStatus() {
	var written []corev1.UniqueVolumeName
	for ctx := n.fleet.ctx; sleep(ctx, n.fleet.options.StatusTick); {
		node, err := n.fleet.nodeCache.Get(n.Name)
		if err != nil {
			continue
		}
		n.mu.Lock()
		uses := maps.Clone(n.uses)
		n.mu.Unlock()
		names := slices.Sorted(maps.Keys(uses))
		current := slices.Equal(names, written) && slices.Equal(names, node.Status.VolumesInUse)
		if !current {
			n.report(func() { current = n.patchStatus(ctx, "volumesInUse", names) == nil })
		}
		if current {
			written = names
			for _, u := range uses {
				u.reported.Store(true)
			}
		}
	}
}

func (n *Node) acquire(name corev1.UniqueVolumeName) *use {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.uses[name] == nil {
		n.uses[name] = &use{}
	}
	n.uses[name].pods++
	return n.uses[name]
}

func (n *Node) release(name corev1.UniqueVolumeName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.uses[name].pods--
	if n.uses[name].pods == 0 {
		delete(n.uses, name)
	}
}

func (n *Node) renewLease(ctx context.Context, at time.Time) error {
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"renewTime": metav1.NewMicroTime(at)}})
	if err == nil {
		leases := n.fleet.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		_, err = leases.Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (n *Node) patchStatus(ctx context.Context, field string, value any) error {
	patch, err := json.Marshal(map[string]any{"status": map[string]any{field: value}})
	if err == nil {
		_, err = n.fleet.client.CoreV1().Nodes().PatchStatus(ctx, n.Name, patch)
	}
	return err
}
