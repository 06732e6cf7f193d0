package provision

import (
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
)

const annAllowModeChange = "snapshot.storage.kubernetes.io/allow-volume-mode-change"

type sourceKind int

const (
	fromNothing sourceKind = iota
	fromSnapshot
	fromClaim
	fromPopulator
	// fromOtherNamespace is a source outside the claim's namespace.
	fromOtherNamespace
)

// source is a claim's data source. name is the source object's name. For fromPopulator it is the kind and API group
// instead, and for fromOtherNamespace it is the namespace.
type source struct {
	kind sourceKind
	name string
}

func sourceOf(claim *corev1.PersistentVolumeClaim) source {
	if claim == nil {
		return source{}
	}
	ref := claim.Spec.DataSourceRef
	if local := claim.Spec.DataSource; ref == nil && local != nil {
		ref = &corev1.TypedObjectReference{APIGroup: local.APIGroup, Kind: local.Kind, Name: local.Name}
	}
	if ref == nil {
		return source{}
	}
	found := source{name: ref.Name}
	switch group := ptr.Deref(ref.APIGroup, ""); {
	case group == snapshotv1.GroupName && ref.Kind == "VolumeSnapshot":
		found.kind = fromSnapshot
	case group == "" && ref.Kind == "PersistentVolumeClaim":
		found.kind = fromClaim
	default:
		return source{fromPopulator, ref.Kind + "." + group}
	}
	if namespace := ptr.Deref(ref.Namespace, ""); namespace != "" && namespace != claim.Namespace {
		return source{fromOtherNamespace, namespace}
	}
	return found
}

// neededLookup returns the request for the objects that the claim needs and whose kinds are not cached.
func (s snapshot) neededLookup() lookupRequest {
	needed := lookupRequest{attributes: ptr.Deref(s.claim.Spec.VolumeAttributesClassName, "")}
	if source := sourceOf(s.claim); source.kind == fromSnapshot {
		needed.namespace, needed.snapshot = s.claim.Namespace, source.name
	}
	return needed
}

// ensureLookup returns nil once there is a recent, usable result for neededLookup.
func (s snapshot) ensureLookup(now time.Time) *engine.Step {
	needed, have := s.neededLookup(), s.lastLookup()
	switch {
	case needed == lookupRequest{}:
		return nil
	case !now.Before(s.lookupExpiry()):
		why := reason.WaitingForDataSource.Withf("claim %q needs its %s", s.key, needed.objects())
		return ptr.To(engine.Query(needed, why))
	case have.Err != nil:
		why := reason.ProvisioningFailed.Withf("cannot read the %s of claim %q: %v", needed.objects(), s.key, have.Err)
		return ptr.To(s.retryLookup(why))
	case needed.attributes != "" && have.Value.attributes == nil:
		return ptr.To(s.retryLookup(reason.ProvisioningFailed.Withf(
			"VolumeAttributesClass %q of claim %q does not exist", needed.attributes, s.key).
			WithFix("Create VolumeAttributesClass %q, or recreate the claim with another one", needed.attributes)))
	default:
		return nil
	}
}

func (a lookupRequest) objects() string {
	snapshot := fmt.Sprintf("VolumeSnapshot %q", a.snapshot)
	attributes := fmt.Sprintf("VolumeAttributesClass %q", a.attributes)
	switch {
	case a.attributes == "":
		return snapshot
	case a.snapshot == "":
		return attributes
	default:
		return snapshot + " and " + attributes
	}
}

func (s snapshot) lookupExpiry() time.Time {
	last := s.lastLookup()
	return engine.Latest(last.Ended.Add(engine.Polling.After(last.Count)), last.RetryAt)
}

func (s snapshot) lastLookup() engine.Result[lookupResult] {
	return engine.Last(s.calls, s.neededLookup())
}

// retryLookup waits until the next lookup is due. It polls because a watch would need the snapshot CRDs to be
// installed.
func (s snapshot) retryLookup(why reason.Reason) engine.Step {
	return s.withClaimEvent(engine.WaitUntil(s.lookupExpiry(), why))
}

func (s snapshot) snapshotToRestore() (cloud.SnapshotID, *engine.Step) {
	found := s.lastLookup().Value
	snap, content := found.snapshot, found.content
	name := sourceOf(s.claim).name
	code, problem, fix := reason.ProvisioningFailed, "", "Recreate the claim from another snapshot"
	switch {
	case snap == nil:
		problem = "does not exist"
		fix = fmt.Sprintf("Create VolumeSnapshot %q in namespace %q, or recreate the claim from another snapshot",
			name, s.key.Namespace)
	case snap.DeletionTimestamp != nil && !hasRestoringFinalizer(snap):
		problem = "is being deleted, and stays Terminating until this claim is deleted"
	case !volumesnapshot.Ready(snap) && volumesnapshot.LastError(snap) != "":
		problem = "has failed: " + volumesnapshot.LastError(snap)
		fix = "Fix the cause of that error, or recreate the claim from another snapshot"
	case !volumesnapshot.Ready(snap) || snapshotID(content) == "":
		code, problem, fix = reason.WaitingForDataSource, "is not ready to use yet", ""
	case content.Spec.VolumeSnapshotRef.UID != snap.UID || content.Spec.VolumeSnapshotRef.Namespace != snap.Namespace:
		// Otherwise a tenant could read any snapshot in the cluster by naming its content.
		problem = fmt.Sprintf("names VolumeSnapshotContent %q, which is bound to another snapshot", content.Name)
	case cloud.Driver(content.Spec.Driver) != s.traits.Driver:
		problem = fmt.Sprintf("belongs to driver %q", content.Spec.Driver)
		fix = fmt.Sprintf("Recreate the claim with a StorageClass of driver %q", content.Spec.Driver)
	case volumesnapshot.RestoreSize(snap).CmpInt64(class.SizeGiB(s.claim)*class.GiB) > 0:
		problem = fmt.Sprintf("holds %s, more than the claim requests", volumesnapshot.RestoreSize(snap))
		fix = fmt.Sprintf("Recreate the claim with a request of at least %s", volumesnapshot.RestoreSize(snap))
	case content.Spec.SourceVolumeMode != nil && !allowsModeChange(content) &&
		(*content.Spec.SourceVolumeMode == corev1.PersistentVolumeBlock) != class.IsBlock(s.claim):
		problem = fmt.Sprintf("was taken from a volume with volumeMode %s", *content.Spec.SourceVolumeMode)
		fix = fmt.Sprintf("Recreate the claim with volumeMode %s, or allow the change of mode: "+
			"kubectl annotate volumesnapshotcontent %s --overwrite %s=true",
			*content.Spec.SourceVolumeMode, terminal.ShellWord(content.Name), annAllowModeChange)
	default:
		return snapshotID(content), s.protectSnapshot(snap)
	}
	why := code.Withf("claim %q restores VolumeSnapshot %q, which %s", s.key, name, problem).WithFix("%s", fix)
	return "", ptr.To(s.retryLookup(why))
}

// cloneSourceReadingAge is how long a reading of the source disk stays valid. Only its zone, size and encryption
// matter.
const cloneSourceReadingAge = 30 * time.Second

func (s snapshot) diskToClone(now time.Time) (cloud.Disk, *engine.Step) {
	disk := volume.DiskOf(s.cloneSourceVolume)
	r := s.readings[disk.CloudID()]
	name := sourceOf(s.claim).name
	code, problem, fix := reason.ProvisioningFailed, "", fmt.Sprintf("Recreate claim %q with another data source", s.key)
	whyBlocked := func() reason.Reason {
		return code.Withf("claim %q clones claim %q, which %s", s.key, name, problem).WithFix("%s", fix)
	}
	switch {
	case s.cloneSource == nil:
		problem = "does not exist"
		fix = fmt.Sprintf("Create claim %q in namespace %q, or recreate the clone with another data source",
			name, s.key.Namespace)
	case s.cloneSource.UID == s.key.UID:
		problem = "is the claim itself"
	case s.cloneSource.DeletionTimestamp != nil && !hasCloneFinalizer(s.cloneSource):
		problem = "is being deleted"
	case !volume.Paired(s.cloneSource, s.cloneSourceVolume) || s.cloneSource.Status.Phase != corev1.ClaimBound:
		code, problem, fix = reason.WaitingForDataSource, "is not bound yet", ""
	case disk.Driver != s.traits.Driver:
		problem = fmt.Sprintf("is not a disk of %s", s.traits.Driver)
		fix = fmt.Sprintf("Recreate claim %q with the StorageClass of claim %q", s.key, name)
	case s.unsupportedVolume(s.cloneSourceVolume) != "":
		problem = fmt.Sprintf("is %s, and that is not supported", s.unsupportedVolume(s.cloneSourceVolume))
		fix = useStockProvisioner
	case class.IsBlock(s.cloneSource) != class.IsBlock(s.claim):
		problem = "has another volumeMode"
		fix = fmt.Sprintf("Recreate claim %q with volumeMode %s",
			s.key, ptr.Deref(s.cloneSource.Spec.VolumeMode, corev1.PersistentVolumeFilesystem))
	case now.Sub(r.At) > cloneSourceReadingAge:
		why := reason.Provisioning.Withf("reading disk %s, which claim %q clones", disk, s.key)
		return cloud.Disk{}, ptr.To(engine.WaitForDisk(disk.CloudID(), now.Add(-cloneSourceReadingAge), why))
	case r.Err != nil:
		step := engine.WaitForReadableDisk(disk.CloudID(), r, code, reason.Provisioning)
		return cloud.Disk{}, ptr.To(s.withClaimEvent(step))
	case !r.Found:
		// The disk may be so new that some reads do not show it yet.
		code, problem = reason.WaitingForDataSource, fmt.Sprintf("names disk %s, and the cloud does not list that disk", disk)
		fix = fmt.Sprintf("If this lasts, check whether disk %s was deleted", disk)
		step := engine.WaitForDisk(disk.CloudID(), r.At.Add(2*time.Second), whyBlocked())
		return cloud.Disk{}, ptr.To(s.withClaimEvent(step))
	case int64(r.Value.SizeGiB) > class.SizeGiB(s.claim):
		problem = fmt.Sprintf("holds %dGi, more than the clone requests", r.Value.SizeGiB)
		fix = fmt.Sprintf("Recreate claim %q with a request of at least %dGi", s.key, r.Value.SizeGiB)
	case !hasCloneFinalizer(s.cloneSource):
		why := reason.FinalizerUpdated.Withf("claim %q must outlive its copy to claim %q",
			intent.ClaimOf(s.cloneSource), s.key)
		return cloud.Disk{}, ptr.To(engine.Patch(s.cloneSource, why, func(claim *corev1.PersistentVolumeClaim) {
			claim.Finalizers = append(claim.Finalizers, volume.CloneProtection)
		}))
	default:
		return r.Value, nil
	}
	return cloud.Disk{}, ptr.To(s.withClaimEvent(engine.Wait(whyBlocked())))
}

// unsupportedVolume describes a PV if Moorage cannot create a disk in the same location. Otherwise it returns "".
func (set setup) unsupportedVolume(pv *corev1.PersistentVolume) string {
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, rule := range term.MatchExpressions {
				if where := set.traits.UnsupportedNodes[rule.Key]; where != "" && rule.Operator == corev1.NodeSelectorOpIn {
					return "on " + where
				}
			}
		}
	}
	return set.traits.UnsupportedVolume(pv)
}
