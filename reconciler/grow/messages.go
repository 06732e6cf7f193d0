package grow

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// WhyFilling returns the warning for a claim whose record is not Roomy. It has no fix.
func WhyFilling(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, record usage.Record) reason.Reason {
	subject := fmt.Sprintf("claim %q", claim.Name)
	if record.OfWholeServer(pv) {
		subject = fmt.Sprintf("the filesystem that claim %q shares with other volumes", claim.Name)
	}
	if record.Level == usage.Full {
		return reason.DiskFull.Withf("%s is full: %s", subject, describeUse(record.Figures))
	}
	return reason.DiskFilling.Withf("%s is filling up: %s%s",
		subject, describeUse(record.Figures), describeForecast(record.Figures))
}

func describeUse(f usage.Figures) string {
	if _, isInodes := f.Scarcest(usage.Roomy); isInodes {
		return fmt.Sprintf("%d%% of its %d inodes are used (each file takes one)", f.Inodes.Percent(), f.Inodes.Total())
	}
	return fmt.Sprintf("%d%% of its %s is used", f.Bytes.Percent(), terminal.Size(f.Bytes.Total()))
}

func describeForecast(f usage.Figures) string {
	if f.FullIn() >= notableForecast {
		return ""
	}
	return ", and at the present rate it is full at about " + formatTime(f.At.Add(f.FullIn()))
}

func formatTime(at time.Time) string { return at.UTC().Round(time.Minute).Format(time.RFC3339) }

func (s snapshot) whyFilling() reason.Reason {
	why := WhyFilling(s.claim, s.pv, s.stored)
	if s.stored.OfWholeServer(s.pv) {
		return why.WithFix("Free some space on the server, or enlarge the server's filesystem")
	}
	return why.WithFix("For the next step, run: moorage explain pvc/%s -n %s", s.claim.Name, s.claim.Namespace)
}

// WhyMisconfigured returns the warning for a malformed annotation.
func WhyMisconfigured(malformed *growth.Malformed) reason.Reason {
	if malformed.OnClass {
		return reason.GrowMisconfigured.Withf("%v", malformed).
			WithFix("Correct the annotation. Until then, Moorage grows no claim of this class")
	}
	return reason.GrowMisconfigured.Withf("%v", malformed).
		WithFix("Correct the annotation. Until then, Moorage does not grow this claim")
}

func (s snapshot) whyGrowing(size int64, owner growth.Owner) reason.Reason {
	forecast := ""
	if s.FullIn() < notableForecast {
		forecast = ", and it would be full in " + duration.HumanDuration(s.FullIn())
	}
	why := reason.Growing.Withf("growing claim %q from %s to %s, because %s%s",
		s.claim.Name, growth.Quantity(s.size()), growth.Quantity(size), describeUse(s.Figures), forecast)
	switch {
	case owner.Tool == growth.NoTool:
		return why
	case owner.Excluded:
		return why.WithFix("Flux has been told not to apply this claim. Keep it so until the manifest says %s, "+
			"or Flux can delete the claim and its data", growth.Quantity(size))
	default:
		return why.WithFix("Its size is also set by %s. Change the size there to %s, or the next apply fails",
			owner, growth.Quantity(size))
	}
}

func (s snapshot) blocked(code reason.Code, format string, args ...any) reason.Reason {
	return code.Withf("claim %q needs more room, but Moorage does not grow it, because %s",
		s.claim.Name, fmt.Sprintf(format, args...))
}

func (s snapshot) whyShareStays() reason.Reason {
	return s.blocked(reason.GrowthBlocked, "its usage is that of a filesystem which it shares with other volumes").
		WithFix("Free some space on the server, or enlarge the server's filesystem")
}

func (s snapshot) whyFilesystemLags() reason.Reason {
	return s.blocked(reason.GrowthBlocked, "its filesystem has only %s of the disk's %s",
		terminal.Size(s.stored.Capacity), growth.Quantity(s.size())).
		WithFix("Restart the claim's pod, so that the filesystem is grown as it is mounted. " +
			"On OpenStack, also check the Cinder driver's setting rescan-on-resize")
}

func (s snapshot) whyClassForbids() reason.Reason {
	if s.class == nil {
		return s.blocked(reason.GrowthBlocked, "it has no StorageClass that allows expansion").
			WithFix("Delete files that are not needed, or copy the data to a larger volume")
	}
	return s.blocked(reason.GrowthBlocked, "StorageClass %q does not allow expansion", s.class.Name).
		WithFix("If the class's driver can expand volumes, set allowVolumeExpansion: true on the class")
}

func (s snapshot) whyLargest() reason.Reason {
	return s.blocked(reason.GrowLimitReached, "%s is the largest size of its disk type", growth.Quantity(s.size())).
		WithFix("Delete files that are not needed, or move some of the data to another volume")
}

func (s snapshot) whyAtLimit(policy growth.Policy) reason.Reason {
	where := "the claim"
	if policy.LimitedByClass {
		where = fmt.Sprintf("StorageClass %q, which applies to all of its claims", s.class.Name)
	}
	return s.blocked(reason.GrowLimitReached, "it has %s, and its limit is %s",
		growth.Quantity(s.size()), growth.Quantity(policy.Limit)).
		WithFix("Raise the annotation %s on %s. Or grow this claim once with moorage resize, "+
			"or delete files that are not needed", volume.AnnGrowLimit, where)
}

func (s snapshot) whyNoChangeLeft(n need) reason.Reason {
	why := s.blocked(reason.GrowthBlocked, "the cloud allows %d changes to a disk in 24 hours, and this disk has had %d",
		n.rules.ChangesPerDay, len(n.changes))
	if len(n.changes) < n.rules.ChangesPerDay {
		return why.WithFix("Moorage saves the remaining change for when the disk is about to be full. "+
			"Otherwise it grows the claim at %s", formatTime(n.allowedAt()))
	}
	return why.WithFix("Moorage grows the claim at %s. Until then, delete files that are not needed",
		formatTime(n.allowedAt()))
}

func (s snapshot) whyNoRoom(ceiling growth.Ceiling) reason.Reason {
	return s.blocked(reason.GrowthBlocked, "%s allows no larger request", ceiling.SetBy).
		WithFix("Raise the storage limit in %s, in namespace %q", ceiling.SetBy, s.claim.Namespace)
}

func (s snapshot) whyOwned(owner growth.Owner, size int64) reason.Reason {
	why := s.blocked(reason.GrowthBlocked, "its size is set by %s, and applying the old size again would fail", owner)
	if owner.MayDelete() {
		why = s.blocked(reason.GrowthBlocked,
			"its size is set by %s, and Flux can delete a claim that is larger than its manifest", owner)
	}
	change := fmt.Sprintf("Change the size in the claim's manifest to %s, and apply it", growth.Quantity(size))
	ownLimit := volume.AnnGrowLimit + "=SIZE"
	switch {
	case owner.Tool == growth.FluxHelmRelease:
		return why.WithFix("%s", change)
	case owner.MayDelete():
		return why.WithFix("%s. Or, to let Moorage grow the claim, annotate the claim with %s and with %s. %s",
			change, growth.FluxExclusion, ownLimit, growth.KeepFluxExclusion)
	case owner.Excluded:
		return s.blocked(reason.GrowthBlocked, "it belongs to %s, and such a claim needs a limit of its own", owner).
			WithFix("Flux has already been told not to apply it, so annotate the claim with %s. %s",
				ownLimit, growth.KeepFluxExclusion)
	default:
		return why.WithFix("%s. Or, to let Moorage grow the claim anyway, annotate the claim with %s. "+
			"Each growth then fails your next apply, until you update the manifest. Do not opt in if your tool replaces "+
			"what it cannot update, because that deletes the claim", change, ownLimit)
	}
}
