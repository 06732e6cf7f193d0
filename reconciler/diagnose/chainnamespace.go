package diagnose

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// namespaceChain lists the deleted storage objects that are still in a namespace.
func (e *Explainer) namespaceChain(namespace *corev1.Namespace) diagnosis.Link {
	link := diagnosis.Link{Summary: phaseOf(namespace, namespace.Status.Phase)}
	for _, claim := range check.SortedByName(e.ClaimsIn(namespace.Name)) {
		if claim.DeletionTimestamp != nil {
			link.Links = append(link.Links, e.withPods(e.claimChain(claim, nil), e.PodsNaming(claim.Namespace, claim.Name)))
		}
	}
	for _, stored := range e.deletedIntents(namespace.Name) {
		link.Links = append(link.Links, e.intentLink(stored))
	}
	link.Finding = e.check.Namespace(namespace, len(link.Links) > 0)
	return link
}

func isDeletedIntent(stored *corev1.ConfigMap) bool {
	return stored.DeletionTimestamp != nil && slices.Contains(stored.Finalizers, intent.Finalizer)
}

// deletedIntents returns those of a namespace. Outside Moorage's namespace, they are copies that a restore has made.
func (e *Explainer) deletedIntents(namespace string) (deleted []*corev1.ConfigMap) {
	if namespace == e.Own {
		deleted = e.ConfigMaps.List()
	} else if e.check.IsTerminating(namespace) {
		for _, stored := range e.Intents.In(namespace) {
			deleted = append(deleted, &stored)
		}
	}
	return check.SortedByName(slices.DeleteFunc(deleted,
		func(stored *corev1.ConfigMap) bool { return !isDeletedIntent(stored) }))
}

func (e *Explainer) intentLink(stored *corev1.ConfigMap) diagnosis.Link {
	return diagnosis.Link{
		Finding: e.check.DeletedIntent(stored), Summary: "Terminating, the record of a disk that was being created",
	}
}

// blockedByMoorage returns the deleted intents, and the Terminating namespaces in which an object has one of Moorage's
// finalizers. within selects the namespaces.
func (e *Explainer) blockedByMoorage(within func(namespace string) bool) (subjects []diagnosis.Object) {
	namespaces := map[string]bool{}
	for _, claim := range e.Claims.List() {
		if within(claim.Namespace) && claim.DeletionTimestamp != nil && len(check.MoorageFinalizers(claim)) > 0 {
			namespaces[claim.Namespace] = true
		}
	}
	for _, stored := range e.deletedIntents(e.Own) {
		if within(e.Own) {
			subjects, namespaces[e.Own] = append(subjects, diagnosis.ObjectOf(diagnosis.ConfigMap, stored)), true
		}
	}
	for name := range namespaces {
		if e.check.IsTerminating(name) {
			subjects = append(subjects, diagnosis.Object{Kind: diagnosis.Namespace, Name: name})
		}
	}
	return subjects
}
