package reconciler

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/reconciler/duty"
)

// publisher stores the leader's settings in a ConfigMap for the CLI to read. If the duties are stopped, it also stores
// the cause.
type publisher struct {
	*engine.Controller[string, publishedSnapshot]
	stopped atomic.Pointer[string]
}

type publishedSnapshot struct {
	namespace string
	stored    *corev1.ConfigMap
	data      map[string]string
}

func newPublisher(ctx context.Context, env duty.Env) *publisher {
	text, err := published.Encode(env.Settings)
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot publish the settings")
	}
	p, namespace := &publisher{}, env.Settings.Namespace
	p.Controller = engine.New(env.Env, engine.Spec[string, publishedSnapshot]{
		Name: "settings", Workers: 1, Decide: decidePublished,
		Gather: func(name string, _ engine.Pass) publishedSnapshot {
			s := publishedSnapshot{namespace, env.API.ConfigMaps.Get(namespace, name), map[string]string{published.Key: text}}
			if cause := p.stopped.Load(); cause != nil {
				s.data[published.StoppedKey] = *cause
			}
			return s
		},
	})
	env.API.ConfigMaps.Changes(ctx, func(c *corev1.ConfigMap) {
		if c.Name == published.ConfigMapName {
			p.Wake(c.Name)
		}
	})
	p.Wake(published.ConfigMapName)
	return p
}

// setStopped publishes why the duties are stopped. Pass nil once they resume.
func (p *publisher) setStopped(cause *string) {
	p.stopped.Store(cause)
	p.Wake(published.ConfigMapName)
}

func decidePublished(s publishedSnapshot, _ time.Time) engine.Step {
	why := reason.Settled.Withf("the settings are kept in ConfigMap %s/%s", s.namespace, published.ConfigMapName)
	switch {
	case s.stored == nil:
		return engine.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: published.ConfigMapName}, Data: s.data,
		}, why)
	case !maps.Equal(s.stored.Data, s.data):
		return engine.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = s.data })
	default:
		return engine.Done(why)
	}
}
