package cloudsync

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// refusalLasts is how long an attach that was refused as full lowers a node's slots. The limit must expire, because
	// only another attach can show that the cause is gone.
	refusalLasts = time.Hour
	unknown      = -1
)

// slotSnapshot is what is known about how many disks one node can attach.
type slotSnapshot struct {
	node   *corev1.Node
	driver cloud.Driver
	// read is set if the cloud has described the machine. offered is how many of the machine's slots the cluster can use,
	// or unknown.
	read    bool
	offered int
	// attached counts the disks that are attached to the node, which has at least that many slots.
	attached int
	refusal  refusal
	// nextRead is the reading after which the slots are decided again.
	nextRead engine.Await
}

// refusal records the last attach that was refused because a machine was full.
type refusal struct {
	at       time.Time
	instance cloud.InstanceID
	// held is how many of the cluster's disks the machine had then. offered is how many slots the first reading after the
	// refusal showed for the cluster, or unknown.
	held, offered int
}

func decideSlots(s slotSnapshot, now time.Time) engine.Step {
	if s.node == nil {
		return engine.Done(reason.Settled.Withf("the node has no machine that is known"))
	}
	published, known := volume.Slots(s.node, s.driver)
	if !known {
		published = unknown
	}
	slots := published
	if s.read {
		slots = s.offered
	}
	if r := s.refusal; now.Sub(r.at) < refusalLasts && (r.offered == unknown || s.offered <= r.offered) {
		if proven := max(r.held, s.attached); slots == unknown || proven < slots {
			slots = proven
		}
	}

	why := reason.CloudSurveyed.Withf("node %q has room for %d of the cluster's disks", s.node.Name, slots)
	if slots == unknown {
		why = reason.CloudSurveyed.Withf("the cloud does not tell how many disks node %q has room for", s.node.Name)
	}
	if slots == published {
		return engine.Done(why).Awaiting(s.nextRead)
	}
	return engine.Patch(s.node, why, func(node *corev1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, volume.AnnSlots(s.driver), strconv.Itoa(slots))
		if slots == unknown {
			delete(node.Annotations, volume.AnnSlots(s.driver))
		}
	})
}

// gatherSlots counts a disk as the cluster's if a VolumeAttachment on the node or any PV names it. Without the PVs, a
// disk that was just detached, and that a stale reading still shows, would lower the node's slots.
func gatherSlots(
	c *cache.Cluster, node *corev1.Node, driver cloud.Driver, machine poll.Reading[cloud.Instance],
) slotSnapshot {
	s := slotSnapshot{node: node, driver: driver, read: machine.Found, offered: unknown}
	var ours []cloud.DiskID
	for _, va := range c.AttachmentsOn(node.Name) {
		if va.Spec.Attacher == string(driver) {
			ours = append(ours, c.DiskOf(va).CloudID())
			if va.Status.Attached {
				s.attached++
			}
		}
	}
	if machine.Value.Slots == 0 {
		return s
	}
	s.offered = machine.Value.Slots
	for _, id := range machine.Value.Disks {
		if !slices.Contains(ours, id) && len(c.VolumesOf(volume.Disk{Driver: driver, Handle: string(id)})) == 0 {
			s.offered = max(s.offered-1, 0)
		}
	}
	return s
}

// slotPublisher publishes slots during one leadership term.
type slotPublisher struct {
	duty.Env
	controller *engine.Controller[string, slotSnapshot]

	mu       sync.Mutex
	refusals map[string]refusal
}

func publishSlots(ctx context.Context, env duty.Env) {
	p := &slotPublisher{Env: env, refusals: map[string]refusal{}}
	p.controller = engine.New(env.Env,
		engine.Spec[string, slotSnapshot]{Name: "slots", Workers: workers, Gather: p.gather, Decide: decideSlots})
	env.API.Attachments.Subscribe(ctx, p.noteRefusal)
	for _, va := range env.API.Attachments.List() {
		p.noteRefusal(nil, va)
	}
	env.API.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		name := volume.AnnSlots(env.Cloud.Driver())
		if current != nil && (old == nil || old.UID != current.UID || old.Annotations[name] != current.Annotations[name]) {
			p.controller.Wake(current.Name)
		}
	})
	env.API.CSINodes.Each(ctx, func(csiNode *storagev1.CSINode) { p.controller.Wake(csiNode.Name) })
	p.controller.Run(ctx)
}

func (p *slotPublisher) machineOf(name string) (*corev1.Node, cloud.InstanceID) {
	node := p.API.Nodes.Get("", name)
	return node, volume.InstanceOf(node, p.API.CSINodes.Get("", name), p.Cloud.Driver())
}

// noteRefusal records that a machine is full when an attacher, stock's or Moorage's, reports that error. In a burst,
// attaches that are still in progress count as held until they are refused too.
func (p *slotPublisher) noteRefusal(old, va *storagev1.VolumeAttachment) {
	if va == nil || va.Spec.Attacher != string(p.Cloud.Driver()) {
		return
	}
	name := va.Spec.NodeName
	_, instance := p.machineOf(name)
	p.mu.Lock()
	defer p.mu.Unlock()
	if volume.RefusedAsFull(va) &&
		(old == nil || old.Status.AttachError == nil || old.Status.AttachError.Message != va.Status.AttachError.Message) {
		holding := slices.DeleteFunc(p.API.AttachmentsOn(name), func(other *storagev1.VolumeAttachment) bool {
			return other.Spec.Attacher != va.Spec.Attacher || other.Status.AttachError != nil
		})
		p.refusals[name] = refusal{at: time.Now(), instance: instance, held: len(holding), offered: unknown}
	}
	if _, refused := p.refusals[name]; refused {
		p.controller.Wake(name)
	}
}

func (p *slotPublisher) gather(name string, pass engine.Pass) slotSnapshot {
	node, instance := p.machineOf(name)
	var s slotSnapshot
	machine := pass.Instance(instance)
	if instance != "" {
		s = gatherSlots(p.API.Cluster, node, p.Cloud.Driver(), machine)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	r, refused := p.refusals[name]
	next := nextRound(p.Settings, machine.At)
	switch {
	case !refused:
	case r.instance != instance || time.Since(r.at) >= refusalLasts:
		delete(p.refusals, name)
	case !machine.At.After(r.at):
		s.refusal, next = r, r.at
	default:
		if r.offered == unknown {
			r.offered = s.offered
		}
		s.refusal, p.refusals[name] = r, r
	}
	s.nextRead = engine.Await{Instance: instance, After: next}
	return s
}
