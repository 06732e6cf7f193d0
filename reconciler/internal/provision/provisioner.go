package provision

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// provisioner runs decide for every claim and intent, and makes its calls.
type provisioner struct {
	*reconcile.Controller[claimKey, snapshot]
	env      duty.Env
	setup    setup
	memories table[claimKey, memory]
	// waiting has the claims that a change of a class, a node or another claim may help.
	waiting table[claimKey, struct{}]
}

func newProvisioner(env duty.Env, set setup) *provisioner {
	p := &provisioner{env: env, setup: set}
	p.Controller = reconcile.New(env.Env, reconcile.Spec[claimKey, snapshot]{Name: "provision", Workers: claimWorkers, Gather: p.gather, Decide: p.decide, Call: p.call})
	return p
}

func (p *provisioner) gather(key claimKey, pass reconcile.Pass) snapshot {
	p.waiting.set(key, struct{}{}) // Before the cache is read, so that no change is missed.
	s := gather(p.env.API.Cluster, p.setup, key, pass.Live, p.memories.get(key), p.env.Poller.Disks.Latest)
	s.pvMayLand = pass.MayLandUntil(reconcile.Attempt{Target: s.volumeRef()})
	return s
}

func (p *provisioner) decide(s snapshot, now time.Time) reconcile.Step {
	if !s.needsDisk() {
		p.waiting.forget(s.key)
		if s.intent == nil {
			p.memories.forget(s.key)
		}
	}
	step := decide(s, now)
	key := s.key
	arm(p.env, step, func() { p.Wake(key) })
	return step
}

func (p *provisioner) call(ctx context.Context, key claimKey, action reconcile.Action) error {
	m, err := perform(ctx, p.env.Cloud, p.env.API.Client, time.Now, p.memories.get(key), action)
	p.memories.set(key, m)
	return err
}

func (p *provisioner) run(ctx context.Context) {
	api := p.env.API
	api.Claims.Each(ctx, p.claimChanged)
	api.ConfigMaps.Each(ctx, p.intentChanged)
	api.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			p.wakeIfIntended(claimKey{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID})
			if claim := api.Claims.Get(ref.Namespace, ref.Name); claim != nil {
				p.claimChanged(claim)
			}
		}
	})
	api.Pods.Subscribe(ctx, func(old, current *corev1.Pod) {
		if old != nil && (current == nil || old.Status.Phase != current.Status.Phase) && len(old.Spec.Volumes) > 0 {
			for _, use := range api.Uses(old) {
				if use.Claim != nil {
					p.claimChanged(use.Claim)
				}
			}
		}
	})
	api.Classes.Subscribe(ctx, func(_, _ *storagev1.StorageClass) { p.wakeWaiting(func(claimKey) bool { return true }) })
	api.Nodes.Subscribe(ctx, func(old, current *corev1.Node) {
		if old == nil || current == nil || !maps.Equal(old.Labels, current.Labels) {
			p.wakeWaiting(func(claimKey) bool { return true })
		}
	})
	api.Claims.Subscribe(ctx, func(_, current *corev1.PersistentVolumeClaim) {
		if current != nil && current.Status.Phase == corev1.ClaimBound {
			p.wakeClonesOf(current.Namespace, current.Name)
		}
	})
	api.Volumes.Subscribe(ctx, func(_, current *corev1.PersistentVolume) {
		if current != nil && current.Status.Phase == corev1.VolumeBound && current.Spec.ClaimRef != nil {
			p.wakeClonesOf(current.Spec.ClaimRef.Namespace, current.Spec.ClaimRef.Name)
		}
	})
	p.Run(ctx)
}

func (p *provisioner) claimChanged(claim *corev1.PersistentVolumeClaim) {
	if p.setup.asks(claim) {
		p.Wake(keyOf(claim))
	} else {
		p.wakeIfIntended(keyOf(claim))
	}
}

func (p *provisioner) wakeIfIntended(key claimKey) {
	if stored := p.env.API.ConfigMaps.Get(p.setup.Namespace, intentName(key.UID)); stored != nil {
		p.intentChanged(stored)
	}
}

// intentChanged takes the key from the intent itself, so that one intent never has two workers.
func (p *provisioner) intentChanged(stored *corev1.ConfigMap) {
	if !isIntent(stored) {
		return
	}
	if in, err := decode(stored); err == nil {
		p.Wake(in.Claim)
		return
	}
	uid := types.UID(strings.TrimPrefix(stored.Name, intentPrefix))
	p.Wake(claimKey{UID: uid})
	p.wakeWaiting(func(key claimKey) bool { return key.UID == uid })
}

func (p *provisioner) wakeClonesOf(namespace, name string) {
	p.wakeWaiting(func(key claimKey) bool {
		return key.Namespace == namespace && sourceOf(p.env.API.Claims.Get(key.Namespace, key.Name)) == source{fromClaim, name}
	})
}

func (p *provisioner) wakeWaiting(affected func(claimKey) bool) {
	for key := range p.waiting.values.Range {
		if affected(key.(claimKey)) {
			p.Wake(key.(claimKey))
		}
	}
}

// perform makes one call, and returns the memory with its answer.
func perform(ctx context.Context, provider cloud.Provider, api client.Reader, clock func() time.Time, m memory, action reconcile.Action) (memory, error) {
	var err error
	began := clock()
	switch a := action.(type) {
	case search:
		m.found, err = provider.FindDisks(ctx, a.name)
		m.search = m.search.next(began, clock(), err)
	case create:
		m.created, err = provider.CreateDisk(ctx, a.spec)
		m.sent, m.create = a.call, m.create.next(began, clock(), err)
	case remove:
		err = provider.DeleteDisk(ctx, a.disk)
		deletes := map[cloud.DiskID]try{}
		maps.Copy(deletes, m.deletes)
		deletes[a.disk] = deletes[a.disk].next(began, clock(), err)
		m.deletes = deletes
		if cloud.KindOf(err) == cloud.DiskNotFound {
			err = nil
		}
	case lookUp:
		m.lookedUp, err = a.read(ctx, api)
		m.lookup = m.lookup.next(began, clock(), err)
	case checkInitialized:
		done := false
		if initializer, can := provider.(cloud.Initializer); can {
			done, err = initializer.Initialized(ctx, a.disk)
		} else {
			err = fmt.Errorf("%s does not tell whether a disk is initialized", provider.Driver())
		}
		if m.initialization = m.initialization.next(began, clock(), err); done {
			m.initialized = a.disk
		}
	}
	return m, err
}
