package provision

import (
	"cmp"
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// provisioner runs decide for every claim and intent.
type provisioner struct {
	*engine.Controller[intent.Claim, snapshot]
	env     duty.Env
	setup   setup
	blocked *blockedClaims
}

func newProvisioner(env duty.Env, set setup) *provisioner {
	p := &provisioner{env: env, setup: set, blocked: newBlockedClaims()}
	p.Controller = engine.New(env.Env, engine.Spec[intent.Claim, snapshot]{
		Name: "provision", Workers: workers, Gather: p.gather, Decide: decide,
		Tenant: func(key intent.Claim) string { return key.Namespace },
	})
	return p
}

func (p *provisioner) gather(key intent.Claim, pass engine.Pass) snapshot {
	p.blocked.add(key) // Add the key before reading the cache, so that no change is missed.
	s := gather(p.env.API.Cluster, p.setup, key, pass)
	if !s.needsDisk() || s.waitsOnlyForCloud() {
		p.blocked.remove(key)
	}
	began := p.blocked.setAwaited(key, s.topology.awaited)
	if began {
		p.Wake(key) // The sibling may have been bound since the cache was read.
	}
	return s
}

func (p *provisioner) run(ctx context.Context) {
	api := p.env.API
	for _, stored := range api.ConfigMaps.List() {
		if in, err := intent.Decode(stored); err == nil {
			p.Inherit(in.Claim, volumeCreation(in.Plan.Disk.Name))
		}
	}
	api.Claims.Each(ctx, p.claimChanged)
	api.ConfigMaps.Each(ctx, p.intentChanged)
	api.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			p.wakeIfHasIntent(intent.Claim{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID})
			if claim := api.Claims.Get(ref.Namespace, ref.Name); claim != nil {
				p.claimChanged(claim)
			}
		}
	})
	api.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		pod := cmp.Or(old, current)
		if (old == nil || current == nil || old.Status.Phase != current.Status.Phase) && len(pod.Spec.Volumes) > 0 {
			for _, use := range api.Uses(pod) {
				if use.Claim != nil {
					p.claimChanged(use.Claim)
				}
			}
		}
	})
	api.Classes.Subscribe(ctx, func(_, _ *storagev1.StorageClass) { p.wakeAll(p.blocked.all()) })
	api.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		if old == nil || current == nil || !maps.Equal(old.Labels, current.Labels) {
			p.wakeAll(p.blocked.all())
			for _, claim := range api.ClaimsSelecting(cmp.Or(old, current).Name) {
				p.claimChanged(claim)
			}
		}
	})
	api.Claims.Subscribe(ctx, func(_, current *corev1.PersistentVolumeClaim) {
		if current != nil && current.Status.Phase == corev1.ClaimBound {
			p.wakeDependentsOf(current.Namespace, current.Name)
		}
	})
	api.Volumes.Subscribe(ctx, func(_, current *corev1.PersistentVolume) {
		if current != nil && current.Status.Phase == corev1.VolumeBound && current.Spec.ClaimRef != nil {
			p.wakeDependentsOf(current.Spec.ClaimRef.Namespace, current.Spec.ClaimRef.Name)
		}
	})
	p.Run(ctx)
}

func (p *provisioner) claimChanged(claim *corev1.PersistentVolumeClaim) {
	if volume.AsksProvisioner(claim, p.setup.traits.Driver) {
		p.Wake(intent.ClaimOf(claim))
	} else {
		p.wakeIfHasIntent(intent.ClaimOf(claim))
	}
}

func (p *provisioner) wakeIfHasIntent(key intent.Claim) {
	if stored := p.env.API.ConfigMaps.Get(p.setup.Namespace, intent.Name(key.UID)); stored != nil {
		p.intentChanged(stored)
	}
}

// intentChanged wakes the key that is stored in the intent itself, so that one intent never has two workers.
func (p *provisioner) intentChanged(stored *corev1.ConfigMap) {
	if !intent.Is(stored) {
		return
	}
	if in, err := intent.Decode(stored); err == nil {
		p.Wake(in.Claim)
		return
	}
	uid := intent.ClaimUID(stored)
	p.Wake(intent.Claim{UID: uid})
	if key, blocked := p.blocked.withUID(uid); blocked {
		p.Wake(key)
	}
}

// wakeDependentsOf wakes the clones of a claim that has been bound, and the siblings that waited to learn its zone.
func (p *provisioner) wakeDependentsOf(namespace, name string) {
	for _, clone := range p.env.API.ClaimsWithSource(namespace, name) {
		p.claimChanged(clone)
	}
	p.wakeAll(p.blocked.awaiting(types.NamespacedName{Namespace: namespace, Name: name}))
}

func (p *provisioner) wakeAll(keys []intent.Claim) {
	for _, key := range keys {
		p.Wake(key)
	}
}
