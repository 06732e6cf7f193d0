package reconciler

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// publishSettings keeps the leader's settings where the commands on a laptop find them.
func publishSettings(ctx context.Context, env duty.Env) {
	text, err := env.Settings.Publish()
	if err != nil {
		logr.FromContextOrDiscard(ctx).Error(err, "cannot publish the settings")
		return
	}
	namespace, data := env.Settings.Namespace, map[string]string{config.PublishedKey: text}
	why := reason.Settled.Withf("the settings are kept in ConfigMap %s/%s", namespace, config.PublishedName)
	publisher := reconcile.New(env.Env, reconcile.Spec[string, *corev1.ConfigMap]{
		Name: "settings", Workers: 1,
		Gather: func(name string, _ reconcile.Pass) *corev1.ConfigMap { return env.API.ConfigMaps.Get(namespace, name) },
		Decide: func(stored *corev1.ConfigMap, _ time.Time) reconcile.Step {
			switch {
			case stored == nil:
				return reconcile.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: config.PublishedName}, Data: data}, why)
			case stored.Data[config.PublishedKey] != text:
				return reconcile.Patch(stored, why, func(c *corev1.ConfigMap) { c.Data = data })
			default:
				return reconcile.Done(why)
			}
		},
	})
	env.API.ConfigMaps.Each(ctx, func(c *corev1.ConfigMap) {
		if c.Name == config.PublishedName {
			publisher.Wake(c.Name)
		}
	})
	publisher.Wake(config.PublishedName)
	publisher.Run(ctx)
}
