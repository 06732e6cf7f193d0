package deletion

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// exportedClaimGrace is how long a PV that was applied from an export waits for its claim to be applied too.
	exportedClaimGrace = 30 * time.Second
	// boundOrReleased names a condition in the engine's Record. If it began before the "released" condition, Moorage saw
	// the PV Bound, so the PV is not waiting for an exported claim.
	boundOrReleased = "bound or released"
)

// Clones returns the clones of a disk that are in progress.
type Clones func(cloud.DiskID) cache.Holders

// volumeKey identifies a PV by name and UID, so that a result for an earlier PV of the same name, and its disk, is
// never applied to this PV.
type volumeKey struct {
	name string
	uid  types.UID
}

func keyOf(pv *corev1.PersistentVolume) volumeKey { return volumeKey{pv.Name, pv.UID} }

func (k volumeKey) String() string { return k.name }

// snapshot holds everything that the decision to delete one PV's disk depends on.
type snapshot struct {
	// pv is nil if the PV is gone, or if this provisioner is not responsible for deleting it.
	pv      *corev1.PersistentVolume
	holders cache.Holders
	disk    Disk
	// unsupported says what the volume is, if only the stock driver can delete it.
	unsupported string
	// earlyReleaseSeen is when the release was first seen. It is set only for a PV that was released just after its
	// creation and was never seen Bound, and whose claim may therefore still be applied.
	earlyReleaseSeen time.Time
}

func gather(c *cache.Cluster, driver cloud.Driver, key volumeKey, pass engine.Pass, clonesOf Clones) snapshot {
	pv, confirmed := c.Volumes.Confirmed(pass.Live, "", key.name)
	if pv == nil || pv.UID != key.uid || !volume.DeletedBy(pv, driver) {
		return snapshot{}
	}
	r := snapshot{pv: pv}
	if traits := providers.Of(driver); traits != nil {
		r.unsupported = traits.UnsupportedVolume(pv)
	}
	if at := pv.Status.LastPhaseTransitionTime; pv.Status.Phase == corev1.VolumeBound && at != nil &&
		time.Since(at.Time) < time.Hour {
		// Skip PVs that became Bound over an hour ago. They need no record, and most PVs are that old.
		pass.Record.Since(boundOrReleased)
	}
	if !volume.ReleasedForDeletion(pv) {
		return r
	}
	released, at := pass.Record.Since("released"), pv.Status.LastPhaseTransitionTime
	seenBound := pass.Record.Since(boundOrReleased).Before(released)
	if !seenBound && at != nil && at.Sub(pv.CreationTimestamp.Time) < exportedClaimGrace {
		r.earlyReleaseSeen = released
	}
	disk := volume.DiskOf(pv)
	anyClaim := func(*corev1.PersistentVolumeClaim) bool { return true }
	r.holders = append(c.HoldersOf(pv), c.ClaimsStillNaming(pv, anyClaim)...)
	r.holders = append(r.holders, clonesOf(disk.CloudID())...)
	for _, twin := range c.TwinsOf(pv) {
		if !volume.ReleasedForDeletion(twin) {
			r.holders = append(r.holders, cache.Holder{
				Ref: cache.RefOf(twin), Why: fmt.Sprintf("volume %q names the same disk and keeps it", twin.Name),
				Fix: fmt.Sprintf("To keep the disk for volume %q, set volume %q to Retain. "+
					"Then delete that PersistentVolume, which leaves the disk", twin.Name, pv.Name),
			})
		}
	}
	r.disk = GatherDisk(disk.CloudID(), pass)
	r.disk.Why = reason.DeletingDisk.Withf("deleting disk %s of volume %q, which is released with policy Delete",
		disk, pv.Name)
	// Read the PV last, so that a late change of its reclaim policy still saves the disk.
	last := append(cache.TwinReads(), cache.RefOf(pv))
	r.disk.RestsOn = append(c.HolderReads(pv, nil), last...)
	if unread := c.HolderReads(pv, pass.Live); !confirmed || len(unread) > 0 {
		r.disk.Unread = append(unread, last...)
	}
	return r
}

// decide deletes a released volume's disk and then its PV. The finalizer keeps the PV until then, so the order
// in which a user deletes pod, claim and PV does not matter.
func decide(r snapshot, now time.Time) engine.Step {
	pv := r.pv
	if pv == nil {
		return engine.Done(reason.Settled.Withf("the volume is gone, or is not Moorage's to delete"))
	}
	var (
		protected = slices.Contains(pv.Finalizers, storagehelpers.PVDeletionProtectionFinalizer)
		deleted   = pv.DeletionTimestamp != nil
		toDelete  = pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	)
	switch {
	case protected && !toDelete:
		return removeFinalizer(pv, reason.FinalizerUpdated.Withf("volume %q has policy %s, so its disk outlives it",
			pv.Name, pv.Spec.PersistentVolumeReclaimPolicy))
	case protected && deleted && !volume.WasBound(pv):
		return removeFinalizer(pv,
			reason.FinalizerUpdated.Withf("volume %q was deleted without being released, so its disk is kept", pv.Name))
	case !protected && deleted:
		// An operator saves the disk of a deleted PV by removing the finalizer.
		return engine.Done(reason.Settled.Withf("volume %q is being deleted, and no longer waits for its disk", pv.Name))
	case !protected && toDelete && (pv.Status.Phase == corev1.VolumeBound || volume.ReleasedForDeletion(pv)):
		why := reason.FinalizerUpdated.Withf("volume %q has policy Delete, so it must outlive its disk", pv.Name)
		return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
			controllerutil.AddFinalizer(pv, storagehelpers.PVDeletionProtectionFinalizer)
		})
	case !volume.ReleasedForDeletion(pv):
		return engine.Done(reason.Settled.Withf("volume %q is not released with policy Delete", pv.Name))
	case r.unsupported != "": // P7: the cloud would not find such a disk, so it would wrongly count as deleted.
		return engine.Wait(reason.VolumeFailedDelete.Withf(
			"volume %q is %s, which Moorage does not delete", pv.Name, r.unsupported).
			WithFix("Remove provision from Moorage's duties, so that the stock driver deletes volume %q", pv.Name)).
			WithEvent(pv)
	case len(r.holders) > 0:
		why := reason.DeletionWaits.Withf("the disk of volume %q is not deleted yet: %s", pv.Name, r.holders.Cause())
		return engine.Wait(why.WithFix("%s", r.holders.Fix())).WithEvent(pv)
	case now.Before(r.earlyReleaseSeen.Add(exportedClaimGrace)):
		return engine.WaitUntil(r.earlyReleaseSeen.Add(exportedClaimGrace), reason.DeletionWaits.Withf(
			"volume %q is new, and names a claim that does not exist. Its disk is deleted in %s, unless a claim names it",
			pv.Name, exportedClaimGrace)).WithEvent(pv)
	}

	step, gone := r.disk.Next(now)
	why := reason.DeletingDisk.Withf("disk %s of volume %q is gone", r.disk.id, pv.Name)
	switch {
	case gone && deleted:
		return removeFinalizer(pv, why).Destructive(duty.DropsDiskRecord)
	case gone:
		return engine.Delete(pv, why).Destructive(duty.DropsDiskRecord)
	case step.Verb == engine.VerbRead || step.Ends() && step.Why == r.disk.Why:
		return step
	default:
		return step.WithEvent(pv)
	}
}

func removeFinalizer(pv *corev1.PersistentVolume, why reason.Reason) engine.Step {
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
		controllerutil.RemoveFinalizer(pv, storagehelpers.PVDeletionProtectionFinalizer)
	})
}
