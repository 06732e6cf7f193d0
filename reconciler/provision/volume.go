package provision

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

const (
	// slowAfter is how long a disk's creation may take before the claim gets a warning.
	slowAfter = 2 * time.Minute
	// unattendedAfter is long enough for another provisioner to have created a PV for the disk, and for the owner to have
	// chosen to keep the disk.
	unattendedAfter = 15 * time.Minute
)

// waitUntilUsable waits until the wanted disk is usable, and writes its PV.
func (s snapshot) waitUntilUsable(e intent.Disk, now time.Time) engine.Step {
	if !s.needsDisk() && len(s.unread()) > 0 {
		return engine.Read(s.unread()...)
	}
	if why := s.whyUnwanted(e, now); why != "" {
		return s.updateIntent(reason.DiskDiscarded.Withf("disk %s is not needed: %s", e.ID, why),
			func(in *intent.Intent) { in.GiveUpDisk(e.ID) })
	}

	r := s.readings[e.ID]
	awaitEnd := func(after time.Time) engine.Step {
		return engine.Wait(reason.Provisioning.Withf("the cloud is making disk %s for claim %q", e.ID, s.key)).
			Awaiting(engine.Await{Disk: e.ID, After: after, During: poll.During{Operation: poll.Create, Began: e.At}})
	}
	switch {
	case !r.At.After(e.At):
		return awaitEnd(e.At)
	case r.Err != nil:
		return s.withClaimEvent(engine.WaitForReadableDisk(e.ID, r, reason.ProvisioningFailed, reason.Provisioning))
	case r.Missing() && r.At.Sub(e.At) > s.visibilityTimeout(), r.Value.State == cloud.DiskFailed,
		r.Value.State == cloud.DiskDeleting:
		return s.recordLostDisk(e, r, now)
	case r.Value.State == cloud.DiskReady:
		return s.createVolume(r.Value, now)
	case r.Found && r.At.Sub(e.At) > slowAfter:
		return s.withClaimEvent(engine.WaitForDisk(e.ID, poll.Next(e.At, r.At), reason.ProvisioningSlow.Withf(
			"disk %s of claim %q has been %s for over %s", e.ID, s.key, r.Value.Status, slowAfter).
			WithFix("Wait if this is a large restore or clone. Otherwise ask the cloud's administrator why disk %s is not ready",
				e.ID)))
	default:
		return awaitEnd(poll.Next(e.At, r.At))
	}
}

// whyUnwanted says why a disk must be deleted. It returns "" if the disk should get its PV.
func (s snapshot) whyUnwanted(e intent.Disk, now time.Time) string {
	p := s.intent.Plan
	switch {
	case e.Adopted || s.mayHaveBeenUsed(now):
		return ""
	case s.claim == nil || s.claim.DeletionTimestamp != nil && s.claim.Spec.VolumeName == "":
		return fmt.Sprintf("claim %q was deleted", s.key)
	case s.claim.Spec.VolumeName == p.Disk.Name:
		return ""
	case !s.needsDisk():
		return fmt.Sprintf("claim %q has another volume", s.key)
	case p.FollowsNode && (s.topology.node == nil || !s.reaches(p.Disk.Zone, volume.NodeZone(s.topology.node))):
		return fmt.Sprintf("claim %q has lost its node in that zone", s.key)
	default:
		return ""
	}
}

// mayHaveBeenUsed reports whether a PV may have been created and deleted while Moorage was not running, with its disk
// kept on purpose.
func (s snapshot) mayHaveBeenUsed(now time.Time) bool {
	in := s.intent
	retained := in.Plan.Volume.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete
	return s.claim == nil && in.Term != s.term && (retained || now.Sub(in.Asked) > unattendedAfter)
}

// recordLostDisk discards a disk that the cloud accepted and then failed to create.
func (s snapshot) recordLostDisk(e intent.Disk, r reading, now time.Time) engine.Step {
	kind, message := cloud.Invalid, fmt.Sprintf("disk %s vanished after the cloud had accepted it", e.ID)
	switch {
	case r.Value.State == cloud.DiskFailed:
		// This is how a cloud may say that no back end in the zone has room.
		kind = cloud.ZoneUnavailable
		message = fmt.Sprintf("disk %s went to status %q after the cloud had accepted it", e.ID, r.Value.Status)
	case s.traits.WhyVanished != nil:
		message += ", " + s.traits.WhyVanished(s.intent.Plan.Disk)
	}
	next := s.editedIntent(func(in *intent.Intent) {
		in.GiveUpDisk(e.ID)
		s.recordFailure(in, kind, message, now)
	})
	return s.withClaimEvent(s.storeIntent(next, s.whyFailed(*next.LastFailure)))
}

func (s snapshot) createVolume(disk cloud.Disk, now time.Time) engine.Step {
	p := s.intent.Plan
	if s.needsDisk() && disk.Zone != p.Disk.Zone && s.traits.OwnZones && !s.anyNodeReaches(disk.Zone) {
		// A PV's node affinity cannot be changed later, and this PV would match no node.
		return s.withClaimEvent(engine.Wait(s.whyOutOfReach(disk.Zone)))
	}

	pv := s.volumeFor(disk)
	why := reason.ProvisioningSucceeded.Withf("made volume %q: disk %s in zone %s", pv.Name, disk.ID, disk.Zone)
	if s.mayHaveBeenUsed(now) {
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Finalizers = corev1.PersistentVolumeReclaimRetain, nil
		return engine.Create(pv, reason.DiskKept.Withf(
			"claim %q was deleted while Moorage was not running, and its disk %s may have been used. "+
				"The disk is kept as volume %q", s.key, disk.ID, pv.Name).
			WithFix("If nobody needs the data, set the volume's policy to Delete: %s", volume.DeleteCommand(pv))).
			WithEvent(s.stored)
	}
	step := s.withClaimEvent(engine.Create(pv, why))
	if s.claim != nil && volume.MultiNode(pv.Spec.AccessModes) && (!disk.MultiAttach || !volume.MultiAttach(pv)) {
		step = step.WithEvents(engine.Event{On: s.claim, Why: reason.DiskNotShareable.Withf(
			"claim %q asks for several nodes, but only one at a time can attach its disk %s", s.key, disk.ID).
			WithFix("To share a disk, use volumeMode Block and a StorageClass whose volume type has multiattach")})
	}
	return step
}

// volumeFor returns the PV as the stock provisioner would write it, so that the stock sidecars can manage it (P10).
func (s snapshot) volumeFor(disk cloud.Disk) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.name,
			Annotations: map[string]string{
				storagehelpers.AnnDynamicallyProvisioned: string(s.traits.Driver), volume.AnnZone: string(disk.Zone),
			},
		},
		Spec: *s.intent.Plan.Volume.DeepCopy(),
	}
	pv.Spec.CSI.VolumeHandle = string(disk.ID)
	pv.Spec.Capacity = corev1.ResourceList{
		corev1.ResourceStorage: *resource.NewQuantity(int64(disk.SizeGiB)*class.GiB, resource.BinarySI),
	}
	pv.Spec.NodeAffinity = s.affinity(disk.Zone)
	if pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		pv.Finalizers = []string{storagehelpers.PVDeletionProtectionFinalizer}
	}
	return pv
}

func (s snapshot) affinity(zone cloud.Zone) *corev1.VolumeNodeAffinity {
	switch {
	case s.topology.disabled:
		return nil
	case s.topology.node != nil:
		return s.ZoneMap.Affinity(s.traits, zone, []*corev1.Node{s.topology.node})
	default:
		return s.ZoneMap.Affinity(s.traits, zone, s.topology.nodes)
	}
}
