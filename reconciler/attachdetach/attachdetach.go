// Package attachdetach decides, in replace mode and for every CSI driver, which disks belong on which nodes.
//
// A disk's worker creates the disk's VolumeAttachments, and marks those that should be deleted. A node's worker
// computes the Node's volumesAttached from the VolumeAttachments, and deletes the marked ones. An attacher, stock's or
// Moorage's, does the attach and the detach.
package attachdetach

import (
	"context"
	"sync"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	workers = 16
)

// Run runs the disk, node and pod controllers until ctx ends.
func Run(ctx context.Context, env duty.Env) {
	g := &Gatherer{Cluster: env.API.Cluster, ForceAfter: env.Settings.ForceDetachAfter}
	decideDisk := func(s DiskSnapshot, now time.Time) engine.Step {
		step := DecideDisk(s, now)
		if step.Verb == engine.VerbCreate && env.BeginStockHeadStart != nil {
			if until := env.BeginStockHeadStart(now); now.Before(until) {
				return engine.WaitUntil(until, step.Why).WithEvents(step.Events...)
			}
		}
		return step
	}
	disks := engine.New(env.Env, engine.Spec[volume.Disk, DiskSnapshot]{
		Name: "attach-disk", Workers: workers, Tenant: env.API.TenantOf, Gather: g.Disk, Decide: decideDisk,
	})
	nodes := engine.New(env.Env,
		engine.Spec[string, NodeSnapshot]{Name: "attach-node", Workers: workers, Gather: g.Node, Decide: DecideNode})
	pods := engine.New(env.Env, engine.Spec[cache.Ref, PodSnapshot]{
		Name: "attach-pod", Workers: 1, Tenant: cache.Ref.Tenant, Gather: g.Pod, Decide: DecidePod,
	})
	if env.Cloud != nil {
		g.CloudDriver = env.Cloud.Driver()
	}
	for _, write := range g.inheritedWrites() {
		nodes.Inherit(write.Target.Name, write)
	}
	Watch(ctx, env.API.Cluster, Wakers{Disk: disks.Wake, Node: nodes.Wake, Pod: pods.Wake})

	var running sync.WaitGroup
	for _, run := range []func(context.Context){disks.Run, nodes.Run, pods.Run} {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
}

// Gatherer builds the snapshots. It keeps no state.
type Gatherer struct {
	Cluster    *cache.Cluster
	ForceAfter time.Duration
	// CloudDriver is the CSI driver of the configured cloud, or "" if there is no cloud.
	CloudDriver cloud.Driver
}
