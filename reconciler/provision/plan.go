package provision

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

// planDisk works out the disk and the PV for a claim that needs them, or returns the step that must come first.
func (s snapshot) planDisk(now time.Time) (intent.Plan, *engine.Step) {
	if blocker := s.checkPreconditions(); blocker != nil {
		return intent.Plan{}, blocker
	}
	if _, err := s.Classes().Parse(s.class); err != nil {
		return intent.Plan{}, s.refuseClaim(reason.ProvisioningFailed.Withf("%v", err).
			WithFix("Delete StorageClass %q and create it again with that corrected. Existing volumes are not affected",
				s.class.Name))
	}
	if blocker := s.ensureLookup(now); blocker != nil {
		return intent.Plan{}, blocker
	}
	c, err := s.parseClasses()
	if err != nil {
		return intent.Plan{}, ptr.To(s.retryLookup(reason.ProvisioningFailed.Withf("%v", err).
			WithFix("Recreate VolumeAttributesClass %q with that corrected, or recreate claim %q with another one",
				s.neededLookup().attributes, s.key)))
	}

	order := class.Order{Claim: s.claim, Name: s.name}
	var blocker *engine.Step
	switch sourceOf(s.claim).kind {
	case fromSnapshot:
		order.Snapshot, blocker = s.snapshotToRestore()
	case fromClaim:
		order.CloneOf, blocker = s.diskToClone(now)
	}
	if blocker != nil {
		return intent.Plan{}, blocker
	}
	p := intent.Plan{Volume: s.volumeSpec(c, order)}
	p.Disk, err = c.Disk(order)
	if err != nil {
		return intent.Plan{}, s.refuseClaim(reason.ProvisioningFailed.Withf("%v", err).
			WithFix("Recreate claim %q or StorageClass %q with that corrected", s.key, s.class.Name))
	}
	blocker = s.placeDisk(&p, c, order.CloneOf, now)
	return p, blocker
}

// parseClasses reads the claim's StorageClass, and its VolumeAttributesClass if that has been looked up.
func (s snapshot) parseClasses() (class.Class, error) {
	c, err := s.Classes().Parse(s.class)
	if attributes := s.lastLookup().Value.attributes; attributes != nil && err == nil {
		return c.With(attributes)
	}
	return c, err
}

// checkPreconditions makes the checks that need neither the class's parameters nor a call. It returns nil if all pass.
func (s snapshot) checkPreconditions() *engine.Step {
	source := sourceOf(s.claim)
	switch {
	case s.class == nil:
		name := volume.ClassOf(s.claim)
		return s.refuseClaim(reason.ProvisioningFailed.Withf("StorageClass %q of claim %q does not exist", name, s.key).
			WithFix("Create StorageClass %q, or recreate the claim with another class", name))
	case volume.DriverOf(s.class.Provisioner) != s.traits.Driver:
		why := reason.ProvisioningNotAsked.Withf("claim %q is for provisioner %q", s.key, s.class.Provisioner)
		return ptr.To(engine.Done(why))
	case source.kind == fromPopulator:
		why := reason.LeftToPopulator.Withf("claim %q waits for the volume populator of %s", s.key, source.name).
			WithFix("If this lasts, check that a populator for %s is installed and running", source.name)
		return ptr.To(s.withClaimEvent(engine.Wait(why)))
	case source.kind == fromOtherNamespace:
		return s.refuseClaim(reason.ProvisioningFailed.Withf(
			"claim %q has a data source in namespace %q, which is not supported", s.key, source.name).
			WithFix("Recreate the claim with a data source in namespace %q", s.key.Namespace))
	case s.claim.Spec.Selector != nil:
		return s.refuseClaim(reason.ProvisioningFailed.Withf(
			"claim %q has a selector, so it waits for a matching PV and gets no new disk", s.key).
			WithFix("Create a PersistentVolume with labels that match %.200q, or recreate the claim without spec.selector",
				metav1.FormatLabelSelector(s.claim.Spec.Selector)))
	case s.topology.selected == "" && volume.Delayed(s.class):
		why := reason.ProvisioningNotAsked.Withf("claim %q waits for the scheduler to choose a node for its first pod", s.key)
		return ptr.To(engine.Wait(why))
	case s.topology.selected != "" && s.topology.node == nil:
		return ptr.To(s.handleMissingNode())
	case s.topology.node != nil && s.traits.UnsupportedNode(s.topology.node.Labels) != "":
		return s.refuseUnsupported(s.traits.UnsupportedNode(s.topology.node.Labels))
	default:
		return nil
	}
}

func (s snapshot) refuseUnsupported(where string) *engine.Step {
	return s.refuseClaim(reason.ProvisioningFailed.Withf(
		"the disk of claim %q would be on %s, which is not supported", s.key, where).WithFix(useStockProvisioner))
}

const useStockProvisioner = "Remove provision from Moorage's duties, so that the stock driver provisions this disk " +
	"and all others"

// refuseClaim puts a warning on the claim, and waits for the claim, its class or the nodes to change.
func (s snapshot) refuseClaim(why reason.Reason) *engine.Step {
	return ptr.To(s.withClaimEvent(engine.Wait(why)))
}

func (s snapshot) handleMissingNode() engine.Step {
	switch {
	case !s.topology.nodeIsRead:
		return engine.Read(s.topology.nodeRef()) // The Node may just be too new for the cache.
	case s.topology.mayReschedule():
		return s.rescheduleClaim("its node " + s.topology.selected + " is gone")
	default:
		return *s.refuseClaim(reason.ProvisioningFailed.Withf("claim %q is for a pod on node %q, which does not exist",
			s.key, s.topology.selected).WithFix("Delete the pod, and recreate it on a node that exists"))
	}
}

func (s snapshot) rescheduleClaim(because string) engine.Step {
	why := reason.HandedBackToScheduler.Withf("another node must be chosen for claim %q: %s", s.key, because)
	return s.withClaimEvent(engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		delete(claim.Annotations, storagehelpers.AnnSelectedNode)
		// If the scheduler misses this change, its message does not show that. So record that it needs a reminder.
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnSchedulerWoken, volume.SchedulerWakeDue)
	}))
}

func (s snapshot) volumeSpec(c class.Class, order class.Order) corev1.PersistentVolumeSpec {
	csi := &corev1.CSIPersistentVolumeSource{Driver: string(s.traits.Driver), VolumeAttributes: c.VolumeAttributes(order)}
	if !class.IsBlock(s.claim) {
		csi.FSType = c.FSType
	}
	spec := corev1.PersistentVolumeSpec{
		PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: csi},
		AccessModes:                   s.claim.Spec.AccessModes,
		VolumeMode:                    s.claim.Spec.VolumeMode,
		StorageClassName:              s.class.Name,
		MountOptions:                  s.class.MountOptions,
		PersistentVolumeReclaimPolicy: ptr.Deref(s.class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
		ClaimRef: &corev1.ObjectReference{
			APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: s.key.Namespace, Name: s.key.Name, UID: s.key.UID,
		},
	}
	if name := s.neededLookup().attributes; name != "" {
		spec.VolumeAttributesClassName = &name
	}
	return spec
}
