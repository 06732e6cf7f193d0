package rebind

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// RaiseEvent tells a claim's owner what an administrator has done. That has happened whether or not the event can be
// stored.
func RaiseEvent(ctx context.Context, c client.Client, claim *corev1.PersistentVolumeClaim, why reason.Reason) {
	now := metav1.Now()
	_ = c.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: claim.Namespace, GenerateName: "moorage-"},
		InvolvedObject: *volume.ClaimRef(claim.Namespace, claim.Name, claim.UID),
		Type:           corev1.EventTypeNormal, Reason: why.Name, Message: engine.Truncate(why.Message),
		Source: corev1.EventSource{Component: "moorage"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
