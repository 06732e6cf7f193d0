package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/volume"
)

func namespaceWaitsFor(condition corev1.NamespaceConditionType, message string) func(*scene) {
	return func(s *scene) {
		markDeleted(s.namespace)
		s.namespace.Status.Conditions = []corev1.NamespaceCondition{
			{Type: condition, Status: corev1.ConditionTrue, Message: message},
		}
	}
}

const waitsForOthers = "namespace: waits for something else"

var namespaceCases = []testCase{
	{"an active namespace", "namespace/shop", "namespace: active", isIdle, func(*scene) {}},
	{"a claim is about to go", "namespace/shop", "namespace: waits for its storage", waits, func(s *scene) {
		s.unused()
		markDeleted(s.namespace)
		s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Second), []string{volume.ClaimProtection}
	}},
	{"a namespace with no condition", "namespace/shop", waitsForOthers, stuck, func(s *scene) {
		markDeleted(s.namespace)
	}},
	{"an APIService is down", "namespace/shop", waitsForOthers, stuck, namespaceWaitsFor(
		corev1.NamespaceDeletionDiscoveryFailure, "Discovery failed for some groups, 1 failing: metrics.k8s.io/v1beta1")},
	{"another object's finalizer", "namespace/shop", waitsForOthers, stuck, namespaceWaitsFor(
		corev1.NamespaceFinalizersRemaining, "Some content in the namespace has finalizers remaining: example.com/cleanup")},
}
