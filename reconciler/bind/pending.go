package bind

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
)

const (
	// annNodeSelectedAt records when Moorage last selected the node for a claim whose pod has spec.nodeName, to limit
	// retries. A provisioner that cannot serve the node removes the selection, and there is no other node to try.
	annNodeSelectedAt = volume.Prefix + "node-selected-at"
	reselectAfter     = time.Minute
)

// decideUnmatched handles a claim that has no volumeName, and that no PV fits.
func decideUnmatched(s Snapshot, now time.Time) engine.Step {
	claim := s.Claim
	switch {
	case claim.DeletionTimestamp != nil:
		return engine.Done(reason.Settled.Withf("claim %q is being deleted", claim.Name))
	case claim.Labels[volume.LabelScrub] != "":
		return engine.Wait(reason.Binding.Withf("claim %q waits for the recycler to hand it its volume", claim.Name))
	case !storagehelpers.PersistentVolumeClaimHasClass(claim) && s.DefaultClass != nil:
		why := reason.DefaultClassAssigned.Withf("claim %q has no class, and gets the default class %q",
			claim.Name, s.DefaultClass.Name)
		return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) {
			c.Spec.StorageClassName = &s.DefaultClass.Name
		})
	case s.awaitsNode() && s.PodWithNode != nil && hasProvisioner(s.Class):
		return selectNode(claim, s.PodWithNode, now)
	case s.awaitsNode() || !hasProvisioner(s.Class):
		return engine.Wait(s.whyPending()).WithEvent(claim)
	}
	driver := string(volume.DriverOf(s.Class.Provisioner))
	if claim.Annotations[storagehelpers.AnnStorageProvisioner] == driver {
		return engine.Wait(s.whyPending()).WithEvent(claim)
	}
	return engine.Patch(claim, s.whyPending(), func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnStorageProvisioner, driver)
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnBetaStorageProvisioner, driver)
	})
}

// selectNode sets the selected-node annotation in place of the scheduler, for a pod that bypassed the scheduler.
func selectNode(claim *corev1.PersistentVolumeClaim, pod *corev1.Pod, now time.Time) engine.Step {
	node := pod.Spec.NodeName
	last, err := time.Parse(time.RFC3339, claim.Annotations[annNodeSelectedAt])
	if next := last.Add(reselectAfter); err == nil && !last.After(now) && now.Before(next) {
		return engine.WaitUntil(next, reason.SchedulerBypassed.Withf(
			"claim %q cannot be provisioned for node %q, which pod %q names in spec.nodeName", claim.Name, node, pod.Name).
			WithFix("Recreate pod %q without spec.nodeName, so that the scheduler can choose another node", pod.Name)).
			WithEvent(claim)
	}
	why := reason.NodeSelected.Withf("claim %q is for node %q, where pod %q was placed", claim.Name, node, pod.Name)
	return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnSelectedNode, node)
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, annNodeSelectedAt, now.UTC().Format(time.RFC3339))
	}).WithEvent(claim)
}

// whyPending says what an unmatched claim waits for.
func (s Snapshot) whyPending() reason.Reason {
	name, class := s.Claim.Name, volume.ClassOf(s.Claim)
	switch {
	case s.awaitsNode() && s.PodWithNode == nil:
		return s.whyNoNode()
	case s.Match.Returning != nil && !hasProvisioner(s.Class):
		return whyNotReusable(s.Claim, s.Match.Returning)
	case class != "" && s.Class == nil:
		return reason.ClassMissing.Withf("claim %q waits: there is no StorageClass %q to provision from, and %s",
			name, class, s.Match.Miss).
			WithFix("Create StorageClass %q, or recreate claim %q with one of the classes that exist: kubectl get storageclass",
				class, name)
	case class == "":
		return reason.NoVolumeFits.Withf("claim %q waits for a volume: %s", name, s.Match.Miss).
			WithFix("%s", howToSupplyVolume(s.Claim))
	case s.Class.Provisioner == storagehelpers.NotSupportedProvisioner:
		return reason.NoStaticVolumeFits.Withf("claim %q waits for a volume: %s. StorageClass %q creates no volumes, "+
			"because its provisioner is %s", name, s.Match.Miss, class, s.Class.Provisioner).
			WithFix("%s", howToSupplyVolume(s.Claim))
	case !hasProvisioner(s.Class):
		return reason.ProvisioningFailed.Withf("claim %q gets no new volume: its StorageClass %q names the provisioner %q, "+
			"which is misspelled or is no longer part of Kubernetes. Also, %s", name, class, s.Class.Provisioner, s.Match.Miss).
			WithFix("Recreate StorageClass %q with the name of a CSI driver as its provisioner, or create %s",
				class, describeFittingVolume(s.Claim))
	default:
		return reason.ExternalProvisioning.Withf("claim %q waits for provisioner %q to create its volume",
			name, volume.DriverOf(s.Class.Provisioner))
	}
}

func (s Snapshot) whyNoNode() reason.Reason {
	for _, pod := range s.Pods {
		if !volume.Finished(pod) {
			return reason.WaitForPodScheduled.Withf("claim %q waits for pod %q to be scheduled", s.Claim.Name, pod.Name)
		}
	}
	return reason.WaitForFirstConsumer.Withf("claim %q gets a volume once a pod uses it, and no pod uses it yet",
		s.Claim.Name)
}

// waitForNamed says why a claim cannot have the volume in its volumeName.
func waitForNamed(s Snapshot) engine.Step {
	claim, pv := s.Claim, s.Named
	var why reason.Reason
	switch {
	case claim.DeletionTimestamp != nil:
		return engine.Done(reason.Settled.Withf("claim %q is being deleted", claim.Name))
	case pv == nil:
		why = reason.NoVolumeFits.Withf("claim %q waits for volume %q, which does not exist",
			claim.Name, claim.Spec.VolumeName).
			WithFix("Create PersistentVolume %q, or recreate claim %q with the correct spec.volumeName",
				claim.Spec.VolumeName, claim.Name)
	case pv.Spec.ClaimRef == nil && volume.NamedMismatch(claim, pv) != "":
		mismatch := volume.NamedMismatch(claim, pv)
		why = reason.VolumeMismatch.Withf("claim %q names volume %q, which %s", claim.Name, pv.Name, mismatch).
			WithFix("%s", howToMatch(claim, pv, mismatch))
	case pv.Spec.ClaimRef != nil && claim.Name == holding.Name(pv.Spec.ClaimRef.UID):
		return engine.Wait(reason.Binding.Withf("holding claim %q waits to be given volume %q", claim.Name, pv.Name))
	case s.InMove:
		return engine.Wait(reason.Moving.Withf("claim %q waits for moorage undelete or moorage move to give it volume %q",
			claim.Name, pv.Name)).WithEvent(claim)
	case volume.StaleClaimRef(pv, claim) && deletedOnRelease(pv):
		why = whyStaleClaimRef(reason.VolumeTaken, claim, pv)
	case pv.Spec.ClaimRef != nil && (volume.Released(pv) || volume.ScrubInProgress(pv)):
		why = whyNotReusable(claim, pv)
	default:
		why = reason.VolumeTaken.Withf(
			"claim %q names volume %q, which is for another claim", claim.Name, pv.Name).
			WithFix("%s", howToUseAnotherVolume(claim))
	}
	return engine.Wait(why).WithEvent(claim)
}

func (s Snapshot) awaitsNode() bool {
	return volume.Delayed(s.Class) && !storagehelpers.IsDelayBindingProvisioning(s.Claim)
}

// hasProvisioner reports whether a class names a provisioner that can exist: not an in-tree one without a CSI driver.
func hasProvisioner(class *storagev1.StorageClass) bool {
	return class != nil && !strings.HasPrefix(string(volume.DriverOf(class.Provisioner)), inTreePrefix)
}
