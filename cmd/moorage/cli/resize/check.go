package resize

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

// action is what the command does about one claim.
type action int

const (
	// leave is for a claim that has the size already.
	leave action = iota
	// await is for a claim that asks for the size already.
	await
	// setRequest raises the request, or lowers a larger request that has failed.
	setRequest
)

// isLarger reports whether the size would shrink the disk. A disk that the cloud has rounded up does not count.
func (s subject) isLarger(size int64) bool { return size < s.diskSize() && size != s.requested() }

// chooseAction looks only at the claim and its PV. It runs again, on live reads, just before the request is set.
func (s subject) chooseAction(size int64) (action, error) {
	name, requested := s.claim.Name, growth.Quantity(s.requested())
	switch {
	case s.pv != nil && s.pv.Annotations[moving.AnnMove] != "", slices.Contains(s.claim.Finalizers, moving.Finalizer):
		return leave, fmt.Errorf("a move or an undelete of claim %q has not finished. Finish it first. "+
			"To see how, run: %s", name, s.explainCommand())
	case s.claim.DeletionTimestamp != nil:
		return leave, fmt.Errorf("claim %q is being deleted", name)
	case !s.isBound():
		return leave, fmt.Errorf("claim %q is not bound to a volume, and only a bound claim can be resized. "+
			"To see why, run: %s", name, s.explainCommand())
	case s.isLarger(size):
		return leave, fmt.Errorf("claim %q has %s, and a disk cannot shrink to %s",
			name, growth.Quantity(s.diskSize()), growth.Quantity(size))
	case s.requested() <= size && size <= s.capacity():
		return leave, nil
	case s.requested() == size:
		return await, nil
	case s.requested() < size:
		return setRequest, nil
	case size == s.capacity():
		return leave, fmt.Errorf("claim %q has %s and asks for %s, and Kubernetes cannot cancel a resize. "+
			"Once that resize has failed, you can replace it with one to any size above %[2]s. To see its state, run: %[4]s",
			name, growth.Quantity(size), requested, s.explainCommand())
	case !s.hasResizerFailed():
		return leave, fmt.Errorf("claim %q is already being resized to %s. To wait for that, pass --size %[2]s",
			name, requested)
	default:
		return setRequest, nil
	}
}

// checkClass says why nothing would act on a larger request.
func (s subject) checkClass() error {
	name := s.claim.Name
	switch {
	case volume.ClassOf(s.claim) == "":
		return fmt.Errorf("claim %q has no StorageClass, and Kubernetes resizes only claims whose class allows that", name)
	case s.class == nil:
		return fmt.Errorf("StorageClass %q of claim %q does not exist. Create it, with allowVolumeExpansion: true",
			volume.ClassOf(s.claim), name)
	case s.pv.Spec.NFS != nil || s.pv.Spec.HostPath != nil:
		return fmt.Errorf("claim %q is on an NFS or hostPath volume, which Kubernetes cannot resize. "+
			"Enlarge the server's filesystem instead", name)
	case !ptr.Deref(s.class.AllowVolumeExpansion, false):
		return fmt.Errorf("StorageClass %q does not allow expansion. If its driver can expand volumes, run: "+
			`kubectl patch storageclass %[1]s -p '{"allowVolumeExpansion":true}'`, s.class.Name)
	default:
		return nil
	}
}

func (s subject) checkOwner(owner growth.Owner, size int64) error {
	if !owner.MayDelete() {
		return nil
	}
	refusal := fmt.Errorf("the size of claim %q is set by %s, and Flux can delete a claim that is larger than its "+
		"manifest. Change the claim's spec.resources.requests.storage to %s in git instead",
		s.claim.Name, owner, growth.Quantity(size))
	if owner.Tool == growth.FluxHelmRelease {
		return fmt.Errorf("%w, through the release's values", refusal)
	}
	return fmt.Errorf("%w. Or tell Flux to stop applying the claim, and then resize it: "+
		"kubectl annotate pvc %s -n %s %s\n%s",
		refusal, s.claim.Name, s.claim.Namespace, growth.FluxExclusion, growth.KeepFluxExclusion)
}

// checkDiskType does not know the type of a disk that has a VolumeAttributesClass, which can change the type.
func (s subject) checkDiskType(size int64) error {
	if largest := class.LargestSize(s.class); size > largest && ptr.Deref(s.pv.Spec.VolumeAttributesClassName, "") == "" {
		return fmt.Errorf("the disk type of StorageClass %q has a largest size of %s", s.class.Name, growth.Quantity(largest))
	}
	return nil
}

// changesInDay returns the disk's changes that count toward the cloud's limit. Only the duty grow records them.
func (s subject) changesInDay(now time.Time) []time.Time {
	changes := usage.Of(s.pv).Disk.ChangesInDay(now)
	if s.requested() > s.diskSize() && !s.hasResizerFailed() {
		changes = append(changes, now) // The resizer is at work on an earlier request.
	}
	return changes
}

func (s subject) checkChangesPerDay(now time.Time) error {
	allowed, changes := providers.ResizeRulesOf(volume.DiskOf(s.pv).Driver).ChangesPerDay, s.changesInDay(now)
	if allowed == 0 || len(changes) < allowed {
		return nil
	}
	return fmt.Errorf("the cloud allows %d changes to a disk in 24 hours, and the disk of claim %q has had %d. "+
		"Try again after %s", allowed, s.claim.Name, len(changes),
		changes[len(changes)-allowed].Add(usage.Day).UTC().Format(time.RFC3339))
}

// describeCloudLimit returns a note about the cloud's limit on changes, or "".
func (s subject) describeCloudLimit(now time.Time) string {
	rules, changes := providers.ResizeRulesOf(volume.DiskOf(s.pv).Driver), s.changesInDay(now)
	switch {
	case rules.ChangesPerDay == 0:
		return ""
	case usage.Of(s.pv).Disk.Size == 0:
		return fmt.Sprintf("The cloud allows %d changes to a disk in 24 hours. Moorage could not check how many "+
			"there have been, because it counts them only while its duty grow is on.", rules.ChangesPerDay)
	case len(changes) == rules.ChangesPerDay-1:
		return fmt.Sprintf("After this resize, the cloud allows no further change to the disk of claim %q until %s.",
			s.claim.Name, changes[0].Add(usage.Day).UTC().Format(time.RFC3339))
	case len(changes) > 0 && now.Sub(changes[len(changes)-1]) < rules.Settles(s.diskSize()):
		return fmt.Sprintf("The cloud may still be working on the last change to the disk of claim %q. "+
			"If so, this resize starts only after that change.", s.claim.Name)
	default:
		return ""
	}
}

// spendAllowance counts the claim's growth against the quotas, which the claims before it have already drawn on.
func (s subject) spendAllowance(allowance growth.Allowance, size int64) error {
	// A quota goes on counting a failed request that was lowered.
	counted := s.claim.DeepCopy()
	if s.allocated() > s.requested() {
		counted.Spec.Resources.Requests = counted.Status.AllocatedResources
	}
	if ceiling := allowance.CeilingFor(counted); size > ceiling.Bytes {
		return fmt.Errorf("%s lets claim %q grow only to %s, counting the other claims of this resize. "+
			"Raise the storage limit there, or pick a smaller size", ceiling.SetBy, s.claim.Name,
			growth.Quantity(ceiling.Bytes))
	}
	allowance.Spend(counted, max(size, s.requested(), s.allocated()))
	return nil
}
