// Package taint converts the failover taint of release 3ed667b, whose effect was NoExecute, to NoSchedule. Kubernetes
// itself acts on the stored taint, so this conversion needs a write and cannot happen on read.
package taint

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

// NeedsUpgrade reports whether a Node, which may be nil, has the old taint and no taint that conflicts with the new
// one. A Node can have only one taint with a given key and effect.
func NeedsUpgrade(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, isOld) &&
		!slices.ContainsFunc(node.Spec.Taints, conflictsWithNew)
}

// Upgrade converts the taint of a Node for which NeedsUpgrade is true.
func Upgrade(node *corev1.Node) {
	node.Spec.Taints[slices.IndexFunc(node.Spec.Taints, isOld)].Effect = corev1.TaintEffectNoSchedule
}

func isOld(taint corev1.Taint) bool {
	return volume.IsFailoverTaint(taint) && taint.Effect == corev1.TaintEffectNoExecute
}

func conflictsWithNew(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeOutOfService && taint.Effect == corev1.TaintEffectNoSchedule
}
