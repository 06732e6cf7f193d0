package check

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/deletion"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
	"moorage.dev/moorage/reconciler/provision"
	"moorage.dev/moorage/reconciler/recycle"
)

// reclaimChecks are for a volume whose data is to be erased.
var reclaimChecks = []check[volumeSubject]{
	{name: "stock recycles", when: volumeSubject.isToBeRecycled, find: volumeRecycledByStock},
	{name: "nobody recycles", when: volumeSubject.isToBeRecycled, find: volumeHasNoRecycler},
	{name: "recycler's decision", when: volumeSubject.isToBeRecycled, find: volumeAsRecyclerDecides},
	{name: "still used", when: volumeSubject.isToBeDeleted, find: volumeStillUsed},
	{name: "nobody can delete it", when: volumeSubject.isToBeDeleted, find: volumeFailed},
	{name: "deletion fails", when: volumeSubject.isToBeDeleted, needs: needsEvents, find: volumeDeletionFails},
	{name: "deletion pending", when: volumeSubject.isToBeDeleted, find: volumeAwaitsDeletion},
}

func (s volumeSubject) isToBeRecycled() bool {
	return volume.ScrubInProgress(s.pv) || s.isReleased() && volume.BeingRecycled(s.pv)
}

func (s volumeSubject) isToBeDeleted() bool {
	return s.isReleased() && s.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func (s volumeSubject) orKeepData() string {
	return "To keep the data instead, set the volume to Retain: " + retainCommand(s.pv)
}

// fixHolders says what to do about the first object that may still use the volume.
func (s volumeSubject) fixHolders(holders cache.Holders) string {
	if fix := holders.Fix(); fix != "" {
		return fix
	}
	switch first := holders[0].Ref; first.Kind {
	case cache.Pod:
		return fmt.Sprintf("The volume's data is erased as soon as pod %s/%s stops. Stop that pod only if that is intended. "+
			"%s", first.Namespace, first.Name, s.orKeepData())
	case cache.Claim:
		return fmt.Sprintf("The volume's data is erased as soon as claim %s/%s is gone. "+
			"Delete that claim only if that is intended. %s", first.Namespace, first.Name, s.orKeepData())
	default:
		return fmt.Sprintf("The volume is erased once %s no longer uses the disk. %s", first, s.orKeepData())
	}
}

func volumeRecycledByStock(s volumeSubject) *finding {
	if s.Replaces() || volume.ScrubInProgress(s.pv) || volume.AsksForRecycling(s.pv) {
		return nil
	}
	if s.pv.Status.Phase == corev1.VolumeFailed {
		return s.because(reason.ScrubFailed.Withf("kube-controller-manager could not recycle volume %q", s.pv.Name)).
			quoting(s.pv.Status.Message).
			fix("If the data is not needed, erase the volume's files by hand, because the next claim can read all that is "+
				"left. Then check how to make the volume available again: %s --dry-run",
				command("moorage release", s.object))
	}
	if holders := s.HoldersOf(s.pv); len(holders) > 0 {
		return s.because(reason.RecycleWaiting.Withf("volume %q cannot safely be erased while %s",
			s.pv.Name, holders.Cause())).
			fix("%s", s.fixHolders(holders))
	}
	recycler := diagnosis.Object{Kind: diagnosis.Pod, Namespace: metav1.NamespaceDefault, Name: "recycler-for-" +
		s.pv.Name}
	return s.because(reason.RecycleWaiting.Withf("volume %q waits for kube-controller-manager's recycler", s.pv.Name)).
		fix("See why the recycler's pod does not finish: %s", eventsCommand(recycler))
}

func volumeHasNoRecycler(s volumeSubject) *finding {
	if s.Settings.Does(config.Recycle) {
		return nil
	}
	return s.because(reason.RecycleRefused.Withf("volume %q is to be recycled, but no Moorage runs with the duty recycle",
		s.pv.Name)).fix("To have the volume's files erased, add recycle to the duties in Moorage's Helm values. %s",
		s.orKeepData())
}

func volumeAsRecyclerDecides(s volumeSubject) *finding {
	step := recycle.Explain(s.Cluster, s.Settings, s.pv.Name, s.Now)
	if holders := s.HoldersOf(s.pv); step.Why.Code == reason.RecycleWaiting && len(holders) > 0 &&
		!volume.ScrubInProgress(s.pv) {
		return s.because(step.Why).orFix(s.fixHolders(holders))
	}
	return s.decided(step, s.moorage())
}

func volumeStillUsed(s volumeSubject) *finding {
	holders := s.HoldersOf(s.pv)
	if len(holders) == 0 {
		return nil
	}
	f := s.because(reason.DeletionWaits.Withf("volume %q is not deleted while %s", s.pv.Name, holders.Cause()))
	return s.offerRejoin(f.fix("%s", s.fixHolders(holders)), s.pv)
}

func volumeFailed(s volumeSubject) *finding {
	if s.pv.Status.Phase != corev1.VolumeFailed {
		return nil
	}
	f := s.because(reason.VolumeFailedDelete.Withf("volume %q has the reclaim policy Delete, but could not be deleted",
		s.pv.Name)).quoting(s.pv.Status.Message)
	return s.offerRejoin(f.fix(
		"Remove the volume's data in the storage system, if it is not needed. Then delete the volume: %s",
		command("kubectl delete", s.object)), s.pv)
}

func volumeDeletionFails(s volumeSubject) *finding {
	failure := s.LastWarning(s.pv, s.since, reason.VolumeFailedDelete.Name)
	if failure == nil {
		return nil
	}
	f := s.because(reason.VolumeFailedDelete.Withf("the disk of volume %q could not be deleted", s.pv.Name)).
		storageError(failure.Message, symptom.Subject{Volume: s.pv}, s.provisionerOf(volume.DiskOf(s.pv).Driver))
	return s.offerRejoin(f, s.pv)
}

func volumeAwaitsDeletion(s volumeSubject) *finding {
	driver := volume.DiskOf(s.pv).Driver
	why := reason.DeletingDisk.Withf("volume %q waits for its provisioner to delete it", s.pv.Name)
	if s.Does(config.Provision, driver) {
		own := deletion.Explain(s.Cluster, s.pv, provision.Clones(s.Cluster), s.Now)
		if own.Code != reason.Settled && own.Code != reason.Confirming {
			why = own
		}
	}
	return s.offerRejoin(s.because(why).orCheckRunning(s.provisionerOf(driver)), s.pv)
}
