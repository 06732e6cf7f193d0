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
	g.Message = fmt.Sprintf("claim %q may grow up to %s (set on %s), once it is %d%% full (%s). %s",
		claim.Name, growth.Quantity(g.Limit), describeSetter(g.LimitSetOn), g.Percent, thresholdFrom, g.Message)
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
	switch {
	case !c.Installed && c.SettingsUnread:
		return diagnosis.GrowthUnknown, "Whether Moorage does the duty grow is unknown"
	case !c.Installed:
		return diagnosis.DutyOff, "Nothing grows it, because Moorage is not installed"
	case !c.Settings.Does(config.Grow):
		return diagnosis.DutyOff,
			"Nothing grows it, because the duty grow is off. Add grow to the duties in Moorage's Helm values"
	case !c.GrowRuns():
		return diagnosis.DutyOff, "Nothing grows it while Moorage is not running"
	case claim.Status.Phase == corev1.ClaimBound && !facts.HasFilesystem(claim):
		return diagnosis.Blocked, "Moorage does not grow it, because a raw block device has no usage to measure"
	case volume.Resizing(claim):
		return diagnosis.Growing, fmt.Sprintf("It is growing from %s to %s now",
			claim.Status.Capacity.Storage(), claim.Spec.Resources.Requests.Storage())
	case size >= g.Limit:
		return diagnosis.AtLimit, fmt.Sprintf(
			"It has reached that limit. To let it grow further, raise the annotation %s on %s",
			volume.AnnGrowLimit, describeSetter(g.LimitSetOn))
	case !c.Limited && (class == nil || !ptr.Deref(class.AllowVolumeExpansion, false)):
		return diagnosis.Blocked, "Moorage cannot grow it, because it has no StorageClass with allowVolumeExpansion: true"
	case c.Pause().Requested().Holds(c.Now):
		return diagnosis.Paused, "It does not grow while Moorage is paused"
	case !u.Known() || u.FromKubelet:
		return diagnosis.GrowthUnknown, "Moorage has no current figures for it, and grows only a claim that it can measure"
	}
	switch event := c.verdictOfDuty(claim, u, g.Percent); {
	case event != nil && event.Reason == reason.GrowLimitReached.Name:
		return diagnosis.AtLimit, "Its latest event says: " + event.Message
	case event != nil:
		return diagnosis.Blocked, "Its latest event says: " + event.Message
	case u.Shared:
		return diagnosis.Blocked, "Moorage does not grow it, because it shares its filesystem with other volumes"
	case u.Lagging:
		return diagnosis.Growing, "Its disk has grown, and the kubelet has not yet reported the larger filesystem"
	case 100*u.Fraction() >= float64(g.Percent):
		return diagnosis.GrowthUnknown, "It needs more room now, and no event shows why it has not grown yet"
	default:
		return diagnosis.Watching, "It does not need more room yet"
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
