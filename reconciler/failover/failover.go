// Package failover moves disks off machines that are proven off.
//
// It needs two signals: a node Lease that is no longer renewed, and the cloud's word. It then taints the node,
// force-deletes the pods that hold disks, clears volumesInUse and deletes the other pods, reading both signals again
// before each. The attach decisions, stock's or Moorage's, do the rest. Where the Node is gone, it deletes the
// VolumeAttachments itself.
package failover

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/nodehealth"
)

const workers = 8

// controller is the duty's memory for one term. All of it can be lost: the taint alone records a failover.
type controller struct {
	Gatherer
	heartbeats *nodehealth.Heartbeats
	metrics    *stepMetrics
	wake       func(Machine)

	// admitting makes one step of counting a zone's failovers and joining them.
	admitting sync.Mutex
	// admitted are the machines whose taint is decided on, and may not be in the cache yet.
	admitted map[Machine]bool
}

// Run returns the duty. Unless that is named, it only says what it would do. Fence runs beside it, on the same
// heartbeats.
func Run(fence func(context.Context, duty.Env, *nodehealth.Heartbeats)) duty.Run {
	return func(ctx context.Context, env duty.Env) { run(ctx, env, fence) }
}

func run(ctx context.Context, env duty.Env, fence func(context.Context, duty.Env, *nodehealth.Heartbeats)) {
	c := &controller{
		Gatherer: Gatherer{Cluster: env.API.Cluster, Traits: env.Cloud.Traits(), Policy: Policy{
			Acts:        env.Settings.Does(config.Failover),
			ZonePercent: env.Settings.Failover.ZonePercent,
			Replace:     env.Settings.Mode == config.Replace,
		}},
		heartbeats: nodehealth.NewHeartbeats(env.API.Client),
		metrics:    newStepMetrics(),
		admitted:   map[Machine]bool{},
	}
	machines := engine.New(env.Env, engine.Spec[Machine, Snapshot]{
		Name: "failover", Workers: workers, Gather: c.gather, Decide: Decide, AfterStep: c.afterStep,
	})
	c.wake = machines.Wake
	c.watch(ctx)

	defer c.metrics.reset()
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-time.After(c.sweep(ctx)):
			case <-ctx.Done():
			}
		}
	})
	running.Go(func() { fence(ctx, env, c.heartbeats) })
	machines.Run(ctx)
	running.Wait()
}

func (c *controller) gather(m Machine, pass engine.Pass) Snapshot {
	s := c.Machine(m)
	s.Heartbeat, s.readLease = c.heartbeats.Of(m.Node), c.heartbeats.Check(m.Node)
	if s.suspect() {
		s.Power, s.LastCheck, s.LastChange = s.gatherPower(pass), engine.Last(pass.Record, s.readLease).Outcome,
			pass.Record.LastChange()
	}
	c.admit(&s, time.Now())
	return s
}

// admit counts the zone of a machine that is about to be tainted, and keeps its place there until its next gather.
func (c *controller) admit(s *Snapshot, now time.Time) {
	c.admitting.Lock()
	defer c.admitting.Unlock()
	delete(c.admitted, s.Machine)
	if s.Node == nil || s.tainted() || !s.Power.State.ProvenOff() {
		return
	}
	admitted := map[string]bool{}
	for m := range c.admitted {
		admitted[m.Node] = true
	}
	s.Zone = c.ZoneOf(s.Node, admitted)
	if Decide(*s, now).Why.Code == reason.FailoverStarted {
		c.admitted[s.Machine] = true
	}
}

func (c *controller) afterStep(m Machine, step engine.Step) {
	c.metrics.count(m, step, c.heartbeats.Of(m.Node))
	if step.Why.Code == reason.FailoverFinished || step.Why.Code == reason.FailoverCalledOff {
		for _, next := range c.metrics.machinesIn(reason.FailoverCapped) { // One of them may get this place in its zone.
			c.wake(next)
		}
	}
}

// sweep reads the Leases of the nodes that have something to lose. While one of those is silent it reads all, as fence
// asks how the others fare. It returns the pause before the next sweep.
func (c *controller) sweep(ctx context.Context) time.Duration {
	nodes := c.Cluster.Nodes.List()
	var names, all []string
	for _, node := range nodes {
		all = append(all, node.Name)
		if len(node.Status.VolumesAttached)+len(node.Status.VolumesInUse) > 0 || volume.FailingOver(node) ||
			len(c.Cluster.AttachmentsOn(node.Name)) > 0 {
			names = append(names, node.Name)
		}
	}
	silent := func(name string) bool { return c.heartbeats.Of(name).Missed() }
	if !slices.ContainsFunc(names, silent) {
		all = names
	}
	err := c.heartbeats.Sweep(ctx, all, len(nodes))
	if err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot read the nodes' Leases, so no machine is failed over")
	}
	for _, name := range names {
		if c.suspect(name) {
			c.wakeNamed(name)
		}
	}
	if slices.ContainsFunc(names, silent) {
		c.heartbeats.ReportSilence()
	}
	if err != nil {
		return nodehealth.SweepEvery / 2
	}
	return c.heartbeats.UntilNextSweep(len(nodes))
}

// watch needs no pods: a machine that is in question is decided again every few seconds in any case.
func (c *controller) watch(ctx context.Context) {
	c.Cluster.Attachments.Each(ctx, func(va *storagev1.VolumeAttachment) {
		m := c.machineOf(va)
		if c.suspect(m.Node) || c.nodeOf(m) == nil {
			c.wake(m)
		}
	})
	c.Cluster.CSINodes.Each(ctx, func(csiNode *storagev1.CSINode) { c.wakeNamed(csiNode.Name) })
	c.Cluster.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		switch {
		case current == nil:
			c.wakeNamed(old.Name)
		case old == nil || old.UID != current.UID || c.suspect(current.Name):
			c.wakeNamed(current.Name)
		}
	})
}

func (c *controller) suspect(node string) bool {
	return c.heartbeats.Of(node).Missed() || volume.FailingOver(c.Cluster.Nodes.Get("", node))
}

func (c *controller) wakeNamed(node string) {
	for _, m := range c.Machines(node) {
		c.wake(m)
	}
}
