// Package attacher is the attach duty: it carries VolumeAttachments out in the cloud, in place of the stock attacher sidecar.
// Which attachments should exist is decided elsewhere.
package attacher

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/internal/duty"
)

const (
	workers = 16
	// callTimeout bounds a call when no Lease does.
	callTimeout = time.Minute
)

// Duty is the attach duty. The zero value is ready for use.
type Duty struct{ current atomic.Pointer[attacher] }

// attacher is one term of the duty.
type attacher struct {
	duty.Env
	controller *reconcile.Controller[key, snapshot]
	memory     *memory
	calls      sync.WaitGroup
}

// Run is a duty.Run.
func (d *Duty) Run(ctx context.Context, env duty.Env) {
	e := &attacher{Env: env, memory: newMemory()}
	e.controller = reconcile.New(env.Env, reconcile.Spec[key, snapshot]{
		Name: "execute", Workers: workers, Gather: e.gather, Decide: e.decide,
		Call: func(_ context.Context, k key, action reconcile.Action) error {
			e.start(ctx, k, action.(call))
			return nil
		},
	})
	e.watch(ctx)
	d.current.Store(e)
	e.controller.Run(ctx)
	d.current.Store(nil)
	e.calls.Wait()
}

// Active reports whether the duty is being done.
func (d *Duty) Active() bool { return d.current.Load() != nil }

// Repair has a disk's attachments checked against the cloud, and corrected, if the duty is being done.
func (d *Duty) Repair(disk volume.Disk) {
	e := d.current.Load()
	if e == nil {
		return
	}
	for _, va := range e.API.AttachmentsOf(disk) {
		e.memory.update(va.UID, func(p progress) progress {
			if p.goal.operation != opNone {
				return p
			}
			return p.towards(goal{opVerify, cloud.InstanceID(va.Annotations[volume.AnnInstance])}, time.Now())
		})
	}
	e.controller.Wake(key{disk: disk.Canonical()})
}

func (e *attacher) gather(k key, pass reconcile.Pass) snapshot {
	s := gather(e.API.Cluster, e.Settings, k, pass.Live)
	latest := e.Poller.Disks.Latest(k.disk.CloudID())
	for i := range s.attachments {
		a := &s.attachments[i]
		a.machine, a.detachMayLand = e.Poller.Instances.Latest(a.instance()), e.memory.detachMayLand(routeOf(k, a.instance()))
		a.progress = e.memory.update(a.UID, func(p progress) progress { return a.advance(p, time.Now()).seeing(latest) })
		e.forgetIfGone(a.VolumeAttachment)
	}
	return s
}

// advance points progress at what the attachment now calls for, and notes what a later pass can no longer see.
func (a attachment) advance(p progress, now time.Time) progress {
	wanted := goal{a.operationNeeded(), a.instance()}
	if wanted.operation == opNone && p.goal.operation == opVerify {
		wanted.operation = opVerify
	}
	p = p.towards(wanted, now)
	if wanted.operation == opDetach && a.sameMachine && a.disk.InUseOn(a.node) && a.seemsUsed() {
		p.usedAt = now
	}
	return p
}

// decide also asks the poller for what a wait is for, so that no worker waits on the cloud.
func (e *attacher) decide(s snapshot, now time.Time) reconcile.Step {
	step := decide(s, now)
	wanted, _ := step.Action.(readings)
	k := s.key
	wake := func() { e.controller.Wake(k) }
	for _, r := range wanted {
		if r.instance != "" {
			e.Poller.Instances.Wake(r.instance, r.after, wake)
		} else {
			e.Poller.Disks.Wake(r.disk, r.after, wake)
		}
	}
	return step
}

// start sends a call from a goroutine of its own, so that a slow machine or zone holds up no worker.
func (e *attacher) start(ctx context.Context, k key, c call) {
	uid := c.attachment.UID
	if c.operation == opNone {
		e.memory.update(uid, func(p progress) progress { return p.towards(goal{}, time.Now()) })
		return
	}
	finish := func(change func(progress) progress) {
		e.memory.update(uid, change)
		e.forgetIfGone(c.attachment)
		e.controller.Wake(k)
	}
	e.memory.update(uid, func(p progress) progress { p.calling = true; return p })

	// Nova works on one server's disks in turn, so calls would time out in its queue. One that waits here is decided again.
	serial := e.Cloud.Driver() == cloud.Cinder
	if serial && !e.memory.enter(c.instance, func() { finish(func(p progress) progress { p.calling = false; return p }) }) {
		return
	}
	e.calls.Go(func() {
		accepted, err := e.send(ctx, c)
		now, turn := time.Now(), time.Time{}
		if cloud.KindOf(err) == cloud.Throttled {
			turn = e.memory.nextTurn(now)
		}
		if c.operation == opDetach && cloud.Unanswered(err) {
			e.memory.noteSilence(routeOf(k, c.instance), now)
		}
		if serial {
			e.memory.leave(c.instance)
		}
		finish(func(p progress) progress { return p.after(c.operation, accepted, err, now, turn) })
	})
}

func (e *attacher) send(ctx context.Context, c call) (accepted cloud.Attachment, err error) {
	ctx, cancel := lease.Bound(ctx, callTimeout)
	defer cancel()
	if c.operation == opAttach {
		accepted, err = e.Cloud.Attach(ctx, c.disk, c.instance)
	} else {
		err = e.Cloud.Detach(ctx, c.disk, c.instance)
	}
	if err != nil {
		log := logr.FromContextOrDiscard(ctx)
		if kind := cloud.KindOf(err); kind == cloud.Throttled || kind == cloud.NotAttached {
			log = log.V(1)
		}
		log.Info("the cloud did not accept a call", "controller", "execute", "call", c.String(), "answer", err.Error())
	}
	return accepted, err
}
