package check

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/grow"
)

// This file says what the duty grow does about a claim. None of that is stuck, because the claim's pods still run.

// verdictLasts is how long an event of the duty counts. The duty repeats one that still applies every 30 minutes.
const verdictLasts = 35 * time.Minute

// Growth returns nil if there is nothing to say: no annotation asks for growth, and the duty is off.
func (c *Checker) Growth(claim *corev1.PersistentVolumeClaim) *diagnosis.Growth {
	class := c.Classes.Get("", volume.ClassOf(claim))
	policy, malformed := growth.PolicyOf(claim, class)
	switch {
	case malformed != nil:
		return &diagnosis.Growth{State: diagnosis.Misconfigured, Message: grow.WhyMisconfigured(malformed).Message}
	case policy.Limit == 0 && (!c.Settings.Does(config.Grow) || c.Limited || !facts.HasFilesystem(claim)):
		return nil
	case policy.Limit == 0:
		return &diagnosis.Growth{State: diagnosis.NoLimit, Message: describeNoLimit(claim, class)}
	}
	g := &diagnosis.Growth{Limit: policy.Limit, Percent: policy.Percent, LimitSetOn: claimObject(claim)}
	if policy.LimitedByClass {
		g.LimitSetOn = classObject(class)
	}
	thresholdFrom := "the default"
	if _, has := claim.Annotations[volume.AnnGrowAt]; has {
		g.PercentSetOn, thresholdFrom = claimObject(claim), "set on the claim"
	} else if class != nil && class.Annotations[volume.AnnGrowAt] != "" {
		g.PercentSetOn, thresholdFrom = classObject(class), "set on "+describeSetter(classObject(class))
	}
	g.State, g.Message = c.judgeGrowth(claim, g)
	g.Message += fmt.Sprintf(". The limit for automatic growth is %s (set on %s), and the threshold is %d%% full (%s)",
		growth.Quantity(g.Limit), describeSetter(g.LimitSetOn), g.Percent, thresholdFrom)
	return g
}

func describeSetter(object diagnosis.Object) string {
	if object.Kind == diagnosis.Claim {
		return "the claim"
	}
	return fmt.Sprintf("StorageClass %q", object.Name)
}

func describeNoLimit(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) string {
	cause := "neither the claim nor its StorageClass has the annotation " + volume.AnnGrowLimit
	if own, _ := growth.Parse(claim.Annotations); own.Off { // PolicyOf has found no error.
		cause = volume.AnnGrowLimit + " is off on the claim"
	} else if class != nil && class.Annotations[volume.AnnGrowLimit] != "" {
		cause = volume.AnnGrowLimit + " is off on " + describeSetter(classObject(class))
	}
	return fmt.Sprintf("Moorage does not grow claim %q automatically, because %s", claim.Name, cause)
}

func (c *Checker) judgeGrowth(
	claim *corev1.PersistentVolumeClaim, g *diagnosis.Growth,
) (diagnosis.GrowthState, string) {
	u, size, class := c.UsageOf(claim), sizeOf(claim), c.Classes.Get("", volume.ClassOf(claim))
	it := fmt.Sprintf("claim %q", claim.Name)
	stays := "Moorage does not grow " + it + ", because "
	switch {
	case !c.Installed && c.SettingsUnread:
		return diagnosis.GrowthUnknown, "it is unknown whether Moorage has the duty grow, which " + it + " needs"
	case !c.Installed:
		return diagnosis.DutyOff, "nothing grows " + it + ", because Moorage is not installed"
	case !c.Settings.Does(config.Grow):
		return diagnosis.DutyOff, stays + "the duty grow is off. Add grow to the duties in Moorage's Helm values"
	case !c.GrowRuns():
		return diagnosis.DutyOff, "nothing grows " + it + " while Moorage is not running"
	case claim.Status.Phase == corev1.ClaimBound && !facts.HasFilesystem(claim):
		return diagnosis.Blocked, stays + "a raw block device has no usage to measure"
	case volume.Resizing(claim):
		return diagnosis.Growing, fmt.Sprintf("%s is growing from %s to %s now",
			it, claim.Status.Capacity.Storage(), claim.Spec.Resources.Requests.Storage())
	case size >= g.Limit:
		return diagnosis.AtLimit, fmt.Sprintf("%s has reached its limit. Either resize it by hand, or raise the "+
			"annotation %s on %s", it, volume.AnnGrowLimit, describeSetter(g.LimitSetOn))
	case !c.Limited && class == nil:
		return diagnosis.Blocked, stays + "its StorageClass does not exist"
	case !c.Limited && !ptr.Deref(class.AllowVolumeExpansion, false):
		return diagnosis.Blocked, fmt.Sprintf("%sStorageClass %q does not have allowVolumeExpansion: true", stays, class.Name)
	case c.Pause().Requested().Holds(c.Now):
		return diagnosis.Paused, it + " does not grow while Moorage is paused"
	case !u.Known() || u.FromKubelet:
		return diagnosis.GrowthUnknown, it + " cannot grow until Moorage has current figures for it"
	}
	switch event := c.verdictOfDuty(claim, u, g.Percent); {
	case event != nil && event.Reason == reason.GrowLimitReached.Name:
		return diagnosis.AtLimit, "the latest event says: " + event.Message
	case event != nil:
		return diagnosis.Blocked, "the latest event says: " + event.Message
	case u.Shared:
		return diagnosis.Blocked, stays + "it shares its filesystem with other volumes"
	case u.Lagging:
		return diagnosis.Growing,
			"the disk of " + it + " has grown, and the kubelet has not yet reported the larger filesystem"
	case 100*u.Fraction() >= float64(g.Percent):
		return diagnosis.GrowthUnknown, it + " needs more room now, and no event shows why it has not grown yet"
	default:
		return diagnosis.Watching, it + " does not need more room yet"
	}
}

// verdictOfDuty returns the event that says why the duty does not grow a claim, if that event still applies.
func (c *Checker) verdictOfDuty(claim *corev1.PersistentVolumeClaim, u facts.Usage, percent int) *corev1.Event {
	// The record can be five points behind the figures that the duty acts on.
	if 100*u.Fraction() < float64(percent-5) && u.Level == usage.Roomy && u.FullIn() > time.Hour {
		return nil
	}
	since := c.Now.Add(-verdictLasts)
	for _, changed := range u.Disk.Changes {
		since = engine.Latest(since, changed)
	}
	event := c.LastEvent(claim,
		reason.Growing.Name, reason.GrowLimitReached.Name, reason.GrowthBlocked.Name, reason.WriteRefused.Name)
	if !facts.IsWarning(event) || facts.RaisedAt(event).Before(since) {
		return nil
	}
	return event
}

func sizeOf(claim *corev1.PersistentVolumeClaim) int64 {
	return max(claim.Status.Capacity.Storage().Value(), claim.Spec.Resources.Requests.Storage().Value())
}
