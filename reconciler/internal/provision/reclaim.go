package provision

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/internal/volume"
)

// volumeKey is one PV with one disk, so that no answer about another is ever taken for its own.
type volumeKey struct {
	name string
	uid  types.UID
}

func (k volumeKey) String() string { return k.name }

// reclaim is all that a decision about deleting one PV's disk rests on.
type reclaim struct {
	// pv is nil if it is gone, or is not this provisioner's to delete.
	pv      *corev1.PersistentVolume
	holders state.Holders
	erasure erasure
}

// deletes reports whether a PV's disk is this driver's provisioner's to delete, by the stock provisioner's rule.
func deletes(driver cloud.Driver, pv *corev1.PersistentVolume) bool {
	if volume.DiskOf(pv).Driver != driver {
		return false
	}
	by, provisioned := pv.Annotations[storagehelpers.AnnDynamicallyProvisioned]
	return volume.DriverOf(by) == driver || pv.Annotations[storagehelpers.AnnMigratedTo] == string(driver) || !provisioned && pv.Spec.CSI != nil
}

// condemned reports whether a PV is released with policy Delete (P7).
func condemned(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && wasBound(pv)
}

func wasBound(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
}

func gatherReclaim(c *state.Cluster, driver cloud.Driver, key volumeKey, live state.Live, m memory, latest func(cloud.DiskID) reading) reclaim {
	pv, confirmed := c.Volumes.Confirmed(live, "", key.name)
	if pv == nil || pv.UID != key.uid || !deletes(driver, pv) {
		return reclaim{}
	}
	r := reclaim{pv: pv}
	if !condemned(pv) {
		return r
	}
	disk := volume.DiskOf(pv)
	r.holders = c.HoldersOf(pv)
	for _, twin := range c.VolumesOf(disk) {
		if !condemned(twin) {
			r.holders = append(r.holders, state.Holder{Ref: state.RefOf(twin), Why: fmt.Sprintf("volume %q names the same disk and keeps it", twin.Name)})
		}
	}
	r.erasure = erasure{
		disk: disk.CloudID(), reading: latest(disk.CloudID()), last: m.deletes[disk.CloudID()], unread: c.HolderReads(pv, live),
		why: reason.DeletingDisk.Sayf("deleting disk %s of volume %q, which is released with policy Delete", disk, pv.Name),
	}
	if !confirmed || len(r.erasure.unread) > 0 {
		// The PV comes last, so that a late change of its policy still saves the disk.
		r.erasure.unread = append(r.erasure.unread, state.RefOf(pv))
	}
	return r
}

// decideReclaim deletes a released volume's disk and then its PV. The finalizer keeps the PV until then, so the order
// in which a user deletes pod, claim and PV does not matter.
func decideReclaim(r reclaim, now time.Time) guard.Step {
	pv := r.pv
	if pv == nil {
		return guard.Done(reason.Settled.Sayf("the volume is gone, or is not Moorage's to delete"))
	}
	var (
		protected = slices.Contains(pv.Finalizers, storagehelpers.PVDeletionProtectionFinalizer)
		deleted   = pv.DeletionTimestamp != nil
		toDelete  = pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	)
	switch {
	case protected && !toDelete:
		return letGo(pv, reason.FinalizerUpdated.Sayf("volume %q has policy %s, so its disk outlives it", pv.Name, pv.Spec.PersistentVolumeReclaimPolicy))
	case protected && deleted && !wasBound(pv):
		return letGo(pv, reason.FinalizerUpdated.Sayf("volume %q was deleted without being released, so its disk is kept", pv.Name))
	case !protected && deleted:
		// Taking the finalizer off is how an operator saves the disk of a deleted PV.
		return guard.Done(reason.Settled.Sayf("volume %q is being deleted, and no longer waits for its disk", pv.Name))
	case !protected && toDelete && (pv.Status.Phase == corev1.VolumeBound || condemned(pv)):
		return guard.Patch(pv, reason.FinalizerUpdated.Sayf("volume %q has policy Delete, so it must outlive its disk", pv.Name), func(pv *corev1.PersistentVolume) {
			controllerutil.AddFinalizer(pv, storagehelpers.PVDeletionProtectionFinalizer)
		})
	case !condemned(pv):
		return guard.Done(reason.Settled.Sayf("volume %q is not released with policy Delete", pv.Name))
	case len(r.holders) > 0:
		return guard.Wait(reason.DeletionWaits.Sayf("the disk of volume %q is not deleted yet: %s", pv.Name, r.holders)).Tell(pv)
	}

	step, gone := r.erasure.next(now)
	why := reason.DeletingDisk.Sayf("disk %s of volume %q is gone", r.erasure.disk, pv.Name)
	switch {
	case gone && deleted:
		return letGo(pv, why)
	case gone:
		return guard.Delete(pv, why)
	case step.Verb == guard.VerbRead || step.Ends() && step.Why == r.erasure.why:
		return step
	default:
		return step.Tell(pv)
	}
}

func letGo(pv *corev1.PersistentVolume, why reason.Reason) guard.Step {
	return guard.Patch(pv, why, func(pv *corev1.PersistentVolume) {
		controllerutil.RemoveFinalizer(pv, storagehelpers.PVDeletionProtectionFinalizer)
	})
}
