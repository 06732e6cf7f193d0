package reconciler

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// publisher keeps the leader's settings where the commands on a laptop find them, and why its duties are stopped if they are.
type publisher struct {
	*reconcile.Controller[string, publishedSnapshot]
	stopped atomic.Pointer[string]
}

type publishedSnapshot struct {
	namespace string
	stored    *corev1.ConfigMap
	data      map[string]string
}

func newPublisher(ctx context.Context, env duty.Env) *publisher {
	text, err := env.Settings.Publish()
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot publish the settings")
	}
	p, namespace := &publisher{}, env.Settings.Namespace
	p.Controller = reconcile.New(env.Env, reconcile.Spec[string, publishedSnapshot]{
		Name: "settings", Workers: 1, Decide: decidePublished,
		Gather: func(name string, _ reconcile.Pass) publishedSnapshot {
			s := publishedSnapshot{namespace, env.API.ConfigMaps.Get(namespace, name), map[string]string{config.PublishedKey: text}}
			if cause := p.stopped.Load(); cause != nil {
				s.data[config.StoppedKey] = *cause
			}
			return s
		},
	})
	env.API.ConfigMaps.Changes(ctx, func(c *corev1.ConfigMap) {
		if c.Name == config.PublishedName {
			p.Wake(c.Name)
		}
	})
	p.Wake(config.PublishedName)
	return p
}

// setStopped takes nil once the duties go on.
func (p *publisher) setStopped(cause *string) {
	p.stopped.Store(cause)
	p.Wake(config.PublishedName)
}

func decidePublished(s publishedSnapshot, _ time.Time) reconcile.Step {
	why := reason.Settled.Withf("the settings are kept in ConfigMap %s/%s", s.namespace, config.PublishedName)
	switch {
	case s.stored == nil:
		return reconcile.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: config.PublishedName}, Data: s.data}, why)
	case !maps.Equal(s.stored.Data, s.data):
		return reconcile.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = s.data })
	default:
		return reconcile.Done(why)
	}
}
