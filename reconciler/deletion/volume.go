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
	// claimFollowsWithin is how long the claim of a PV that is applied from an export is given to be applied too.
	claimFollowsWithin = 30 * time.Second
	// boundOrReleased is older than a release only for a PV that was seen Bound, whose claim is not still to come.
	boundOrReleased = "bound or released"
)

// Clones returns the copies that are being made of a disk.
type Clones func(cloud.DiskID) cache.Holders

// volumeKey is one PV with one disk, so that no answer about another is ever taken for its own.
type volumeKey struct {
	name string
	uid  types.UID
}

func keyOf(pv *corev1.PersistentVolume) volumeKey { return volumeKey{pv.Name, pv.UID} }

func (k volumeKey) String() string { return k.name }

// snapshot is all that a decision about deleting one PV's disk rests on.
type snapshot struct {
	// pv is nil if it is gone, or is not this provisioner's to delete.
	pv      *corev1.PersistentVolume
	holders cache.Holders
	disk    Disk
	// unsupported says what the volume is, if only the stock driver can delete it.
	unsupported string
	// arrived is set for a PV that was created moments before its release, and never seen Bound, to when it was first
	// seen.
	arrived time.Time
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
		pass.Record.Since(boundOrReleased) // An older PV needs no note, and most are older.
	}
	if !volume.ReleasedForDeletion(pv) {
		return r
	}
	released, at := pass.Record.Since("released"), pv.Status.LastPhaseTransitionTime
	if !pass.Record.Since(boundOrReleased).Before(released) && at != nil &&
		at.Sub(pv.CreationTimestamp.Time) < claimFollowsWithin {
		r.arrived = released
	}
	disk := volume.DiskOf(pv)
	r.holders = append(c.HoldersOf(pv),
		c.ClaimsStillNaming(pv, func(*corev1.PersistentVolumeClaim) bool { return true })...)
	r.holders = append(r.holders, clonesOf(disk.CloudID())...)
	for _, twin := range c.TwinsOf(pv) {
		if !volume.ReleasedForDeletion(twin) {
			r.holders = append(r.holders,
				cache.Holder{Ref: cache.RefOf(twin), Why: fmt.Sprintf("volume %q names the same disk and keeps it", twin.Name)})
		}
	}
	r.disk = GatherDisk(disk.CloudID(), pass)
	r.disk.Why = reason.DeletingDisk.Withf("deleting disk %s of volume %q, which is released with policy Delete",
		disk, pv.Name)
	// The PV comes last, so that a late change of its policy still saves the disk.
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
		// Taking the finalizer off is how an operator saves the disk of a deleted PV.
		return engine.Done(reason.Settled.Withf("volume %q is being deleted, and no longer waits for its disk", pv.Name))
	case !protected && toDelete && (pv.Status.Phase == corev1.VolumeBound || volume.ReleasedForDeletion(pv)):
		return engine.Patch(pv, reason.FinalizerUpdated.Withf("volume %q has policy Delete, so it must outlive its disk",
			pv.Name), func(pv *corev1.PersistentVolume) {
			controllerutil.AddFinalizer(pv, storagehelpers.PVDeletionProtectionFinalizer)
		})
	case !volume.ReleasedForDeletion(pv):
		return engine.Done(reason.Settled.Withf("volume %q is not released with policy Delete", pv.Name))
	case r.unsupported != "": // P7: it would not be found, and so pass for deleted.
		return engine.Wait(reason.VolumeFailedDelete.Withf(
			"volume %q is %s, which Moorage does not delete: leave the duty provision to the stock driver",
			pv.Name, r.unsupported)).WithEvent(pv)
	case len(r.holders) > 0:
		return engine.Wait(reason.DeletionWaits.Withf("the disk of volume %q is not deleted yet: %s", pv.Name, r.holders)).
			WithEvent(pv)
	case now.Before(r.arrived.Add(claimFollowsWithin)):
		return engine.WaitUntil(r.arrived.Add(claimFollowsWithin), reason.DeletionWaits.Withf(
			"volume %q is new, and names a claim that does not exist. Its disk is deleted in %s, unless a claim names it",
			pv.Name, claimFollowsWithin)).WithEvent(pv)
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
