// Package attacher is the attach duty. It replaces the stock attacher sidecar, and attaches and detaches disks in the
// cloud as the VolumeAttachments ask. It does not decide which VolumeAttachments should exist.
package attacher

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	workers = 16
	// urgentFor is how long after a disk has left a failed machine its next attach counts as part of the failover.
	urgentFor = 5 * time.Minute
)

// Duty is the attach duty. The zero value is ready for use.
type Duty struct{ current atomic.Pointer[attacher] }

// attacher is the duty's state for one leadership term.
type attacher struct {
	duty.Env
	controller *engine.Controller[key, snapshot]
	// suspect has the keys of the disks that drift detection did not find on their machines, until they are verified.
	suspect sync.Map
	// leftUnused has the UIDs of the VolumeAttachments whose Node was deleted while its kubelet was not using the disk.
	leftUnused sync.Map
	// failedOver has the keys of the disks that have recently left a failed machine.
	failedOver *utilcache.Expiring
}

// Run does the attach duty until ctx ends. It is a duty.Run.
func (d *Duty) Run(ctx context.Context, env duty.Env) {
	e := &attacher{Env: env, failedOver: utilcache.NewExpiring()}
	e.controller = engine.New(env.Env, engine.Spec[key, snapshot]{
		Name: "attacher", Workers: workers, CallsLeaveWorker: true, Gather: e.gather, Decide: decide,
		Tenant: func(k key) string { return env.API.TenantOf(k.disk) },
		AfterStep: func(k key, step engine.Step) {
			if step.Verb == engine.VerbDone {
				e.suspect.Delete(k)
			}
		},
	})
	e.inheritCalls()
	e.watch(ctx)
	d.current.Store(e)
	defer d.current.Store(nil)
	e.controller.Run(ctx)
}

// Active reports whether the duty is running.
func (d *Duty) Active() bool { return d.current.Load() != nil }

// Repair queues a disk, so that its VolumeAttachments are checked against the cloud and corrected. It does nothing
// unless the duty is running.
func (d *Duty) Repair(disk volume.Disk) {
	if e, k := d.current.Load(), (key{disk: disk.Canonical()}); e != nil {
		e.suspect.Store(k, true)
		e.controller.Wake(k)
	}
}

func (e *attacher) gather(k key, pass engine.Pass) snapshot {
	_, suspect := e.suspect.Load(k)
	s := gather(e.API.Cluster, setup{e.Settings, e.Cloud.Traits()}, k, pass, suspect)
	if slices.ContainsFunc(s.attachments, attachment.leavesFailedMachine) {
		e.failedOver.Set(k, struct{}{}, urgentFor)
	}
	_, failedOver := e.failedOver.Get(k)
	for i := range s.attachments {
		a := &s.attachments[i]
		_, a.leftUnused = e.leftUnused.Load(a.UID)
		a.urgent = a.leavesFailedMachine() || failedOver && a.goal == opAttach
		a.callsQueued = e.controller.CallsAreQueued(a.urgent)
	}
	return s
}
