// Package failover moves disks off machines that are proven off.
//
// A failover needs two signals: the node's Lease is no longer renewed, and the cloud reports that the machine is off.
// The duty then taints the node, force-deletes the pods that hold disks, clears volumesInUse and deletes the other
// pods. It reads both signals again before each step. The attach/detach controller, stock's or Moorage's, does the
// rest. If the Node is gone, the duty deletes the VolumeAttachments itself.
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

// controller is the duty's state for one leadership term. Losing it is safe, because only the taint records a failover.
type controller struct {
	Gatherer
	heartbeats *nodehealth.Heartbeats
	metrics    *stepMetrics
	wake       func(Machine)
	// wokeAllAt is when a sweep last woke the machines whose silence was already confirmed.
	wokeAllAt time.Time

	// admitting makes it atomic to count a zone's failovers and to add a machine to them.
	admitting sync.Mutex
	// admitted are the machines whose Node is about to be tainted, or whose taint may not be in the cache yet.
	admitted map[Machine]bool
}

// Run returns the failover duty. Unless --duties names it, the duty only reports what it would do. The fence function
// runs alongside it, and shares its heartbeats.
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
		heartbeats: nodehealth.NewHeartbeats(env.API),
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
			delay := c.sweepLeases(ctx)
			select {
			case <-time.After(delay):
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
		s.Power = s.gatherPower(pass)
		s.LastCheck = engine.Last(pass.Record, s.readLease).Outcome
		s.LastChange = pass.Record.LastChange()
	}
	c.admitToZone(&s, time.Now())
	return s
}

// admitToZone counts the failovers in the zone of a machine that is about to be tainted. If the machine's failover can
// start, it reserves a place in the zone's limit until the machine's next gather.
func (c *controller) admitToZone(s *Snapshot, now time.Time) {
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
	c.metrics.recordStep(m, step, c.heartbeats.Of(m.Node))
	if step.Why.Code == reason.FailoverFinished || step.Why.Code == reason.FailoverCalledOff {
		for _, next := range c.metrics.machinesIn(reason.FailoverCapped) { // This machine's zone has room again.
			c.wake(next)
		}
	}
}

// sweepLeases reads the Leases of the nodes that have disks or are failing over. While one of those nodes is silent it
// reads all Leases, because fence needs to know whether the other nodes are healthy. It returns the delay before the
// next sweep.
func (c *controller) sweepLeases(ctx context.Context) time.Duration {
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
	wasSilent := slices.ContainsFunc(names, silent)
	if !wasSilent {
		all = names
	}
	unchanged := c.longSilent(names)
	err := c.heartbeats.Sweep(ctx, all, len(nodes))
	if err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot read the nodes' Leases, so no machine is failed over")
	}
	for _, name := range names {
		if c.suspect(name) && !unchanged[name] {
			c.wakeMachinesOf(name)
		}
	}
	if wasSilent || slices.ContainsFunc(names, silent) {
		c.heartbeats.ReportSilence()
	}
	if err != nil {
		return nodehealth.SweepEvery / 2
	}
	return c.heartbeats.UntilNextSweep(len(nodes))
}

// longSilent returns the nodes that the next sweep need not wake if they are still silent: their silence is confirmed,
// and no failover has begun. Hundreds of nodes can be silent at once. Every askEvery it returns none.
func (c *controller) longSilent(names []string) map[string]bool {
	nodes := map[string]bool{}
	if time.Since(c.wokeAllAt) >= askEvery {
		c.wokeAllAt = time.Now()
		return nodes
	}
	for _, name := range names {
		if c.heartbeats.Of(name).SilenceConfirmed() && !volume.FailingOver(c.Cluster.Nodes.Get("", name)) {
			nodes[name] = true
		}
	}
	return nodes
}

// watch subscribes to the cache. It does not watch pods, because a suspect machine is decided again every few seconds.
func (c *controller) watch(ctx context.Context) {
	c.Cluster.Attachments.Each(ctx, func(va *storagev1.VolumeAttachment) {
		m := c.machineOf(va)
		if c.suspect(m.Node) || c.nodeOf(m) == nil {
			c.wake(m)
		}
	})
	c.Cluster.CSINodes.Each(ctx, func(csiNode *storagev1.CSINode) { c.wakeMachinesOf(csiNode.Name) })
	c.Cluster.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		switch {
		case current == nil:
			c.wakeMachinesOf(old.Name)
		case old == nil || old.UID != current.UID || c.suspect(current.Name):
			c.wakeMachinesOf(current.Name)
		}
	})
}

func (c *controller) suspect(node string) bool {
	return c.heartbeats.Of(node).Missed() || volume.FailingOver(c.Cluster.Nodes.Get("", node))
}

func (c *controller) wakeMachinesOf(node string) {
	for _, m := range c.Machines(node) {
		c.wake(m)
	}
}
