package safeguard

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
)

// maxEvidence limits the length of an entry's Objects and Evidence.
const maxEvidence = 16

// entryFor returns the history entry for a step, with the objects that it affects and the live reads that justify it.
func entryFor(proposal engine.Proposal) history.Entry {
	step := proposal.Step
	entry := history.Entry{
		At: proposal.At.UTC(), Kind: string(step.Harm), Controller: proposal.Key.Controller, Step: step.String(),
		Reason: step.Why.Name, Message: engine.Truncate(step.Why.Message),
	}
	addObject := func(obj cache.Object) {
		entry.Objects = append(entry.Objects, cache.RefOf(obj).String())
		switch obj := obj.(type) {
		case *corev1.PersistentVolume:
			if ref := obj.Spec.ClaimRef; ref != nil {
				entry.Objects = append(entry.Objects,
					engine.Truncate(cache.Ref{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name}.String()))
			}
		case *corev1.PersistentVolumeClaim:
			if deleted, err := holding.Of(obj); err == nil {
				claim := cache.Ref{Kind: cache.Claim, Namespace: deleted.Claim.Namespace, Name: deleted.Claim.Name}
				entry.Objects = append(entry.Objects, engine.Truncate(claim.String()))
			}
		case *corev1.Pod:
			for _, name := range volume.ClaimNames(obj) {
				entry.Objects = append(entry.Objects,
					engine.Truncate(cache.Ref{Kind: cache.Claim, Namespace: obj.Namespace, Name: name}.String()))
			}
		case *storagev1.VolumeAttachment:
			entry.Objects = append(entry.Objects,
				cache.Ref{Kind: cache.Volume, Name: ptr.Deref(obj.Spec.Source.PersistentVolumeName, "")}.String())
		}
	}
	if step.Old != nil {
		addObject(step.Old)
		entry.Evidence = append(entry.Evidence, fmt.Sprintf("%s had UID %s", cache.RefOf(step.Old), step.Old.GetUID()))
	}
	for _, event := range step.Events {
		addObject(event.On)
	}
	for _, ref := range step.RestsOn {
		found := fmt.Sprintf("%s had UID %s", ref, proposal.Live[ref])
		switch {
		case ref.Name == "":
			found = fmt.Sprintf("%s: all were listed, and none blocked the step", ref)
		case proposal.Live[ref] == "":
			found = fmt.Sprintf("%s did not exist", ref)
		}
		entry.Evidence = append(entry.Evidence, engine.Truncate(found))
		if ref.Name != "" {
			entry.Objects = append(entry.Objects, engine.Truncate(ref.String()))
		}
	}
	slices.Sort(entry.Objects)
	entry.Objects = slices.Compact(entry.Objects)
	entry.Objects = entry.Objects[:min(len(entry.Objects), maxEvidence)]
	entry.Evidence = entry.Evidence[:min(len(entry.Evidence), maxEvidence)]
	return entry
}
