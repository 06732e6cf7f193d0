package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
	"moorage.dev/moorage/reconciler/grow"
)

// This file judges pods by the usage of their claims. A full disk alone is not stuck: its pod may only read.

const (
	// plainlyRoomy is the used part under which figures clear a claim. They can be two minutes and five points behind.
	plainlyRoomy = 0.9
	// fillsSoonAfter is how long after a pod's failure a full disk must have been seen, to count as its cause.
	fillsSoonAfter = time.Hour
)

func (c *Checker) whyFilling(claim *corev1.PersistentVolumeClaim, u facts.Usage) reason.Reason {
	return grow.WhyFilling(claim, c.Volumes.Get("", claim.Spec.VolumeName), u.Record)
}

// usageOf is unknown for a volume without a claim. Nothing measures the volumes of a pod that has ended, so the last
// figures count for those.
func (s podSubject) usageOf(use cache.Use) facts.Usage {
	switch {
	case use.Claim == nil:
		return facts.Usage{}
	case s.hasEnded():
		return s.LastUsageOf(use.Claim)
	default:
		return s.UsageOf(use.Claim)
	}
}

func (s podSubject) isFull(use cache.Use) bool {
	isReadOnly := use.Source.PersistentVolumeClaim != nil && use.Source.PersistentVolumeClaim.ReadOnly
	return !isReadOnly && s.usageOf(use).Level == usage.Full
}

// hasRoom is false for a share, where a quota on the directory does not show in the figures. It is also false for a
// pod that has ended, whose files may have been deleted since.
func (s podSubject) hasRoom(use cache.Use) bool {
	u := s.usageOf(use)
	return u.Known() && !u.Shared && !s.hasEnded() && u.Level == usage.Roomy && u.Fraction() < plainlyRoomy
}

// blame completes a finding with a volume that isFull.
func (s podSubject) blame(f *finding, use cache.Use) *finding {
	u := s.usageOf(use)
	cause := s.whyFilling(use.Claim, u).Message
	if u.Stale {
		cause = "when it was last measured, " + strings.Replace(cause, " is full", " was full", 1)
	}
	f.Cause, f.Check = f.Cause+". The likely cause: "+cause, string(symptom.DiskFull)
	return s.offerGrowth(f, use.Claim)
}

func isNotReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue
	})
}

func (s podSubject) runsUnready() bool { return Runs(s.pod) && isNotReady(s.pod) }

func podUnreadyOnFullDisk(s podSubject) *finding {
	i := slices.IndexFunc(s.uses, s.isFull)
	if i < 0 || s.below.State == diagnosis.Stuck { // A dead node or a failed resize is the better explanation.
		return nil
	}
	why := reason.DiskFull.Withf("pod %q is running, but is not Ready", s.pod.Name)
	if volume.Resizing(s.uses[i].Claim) {
		return s.blame(s.waiting(why), s.uses[i]) // The claim becomes stuck if it does not grow.
	}
	return s.blame(s.stuckAfter(s.Patience, why), s.uses[i])
}

// blameFullDisk completes the finding for a container that has failed without saying why. It returns nil if none of the
// container's volumes is full.
func (s podSubject) blameFullDisk(f *finding, c corev1.ContainerStatus) *finding {
	exit := lastExit(c)
	if exit.Reason == "OOMKilled" || !slices.ContainsFunc(s.uses, s.isFull) {
		return nil
	}
	for _, use := range s.suspectsOfExit(c.Name, "") {
		filledLater := s.hasEnded() && s.usageOf(use).At.Sub(exit.FinishedAt.Time) > fillsSoonAfter
		if s.isFull(use) && !filledLater {
			return s.blame(f, use).quoting(exit.Message)
		}
	}
	return nil
}

func containerCrashesOnFullDisk(s podSubject) *finding {
	for _, c := range containersOf(s.pod) {
		if !isCrashing(c) {
			continue
		}
		why := reason.PodNotStarted.Withf("container %q of pod %q is in %s", c.Name, s.pod.Name, crashLoop)
		if f := s.blameFullDisk(s.stuck(why), c); f != nil {
			return f
		}
	}
	return nil
}

func isOutOfSpace(name symptom.Name) bool {
	return name == symptom.DiskFull || name == symptom.InodesExhausted
}

// narrowByUsage returns the volumes that an error about space can be about: the full ones, or else those that are not
// known to have room.
func (s podSubject) narrowByUsage(suspects []cache.Use) []cache.Use {
	if slices.ContainsFunc(suspects, s.isFull) {
		return slices.DeleteFunc(slices.Clone(suspects), func(use cache.Use) bool { return !s.isFull(use) })
	}
	return slices.DeleteFunc(slices.Clone(suspects), s.hasRoom)
}

// clearClaims completes the finding for an error about space, when all the container's claims have room.
func (s podSubject) clearClaims(f *finding, container string, uses []cache.Use) *finding {
	var claims []string
	for _, use := range uses {
		claims = append(claims, fmt.Sprintf("claim %q is %.0f%% full", use.ClaimName, 100*s.usageOf(use).Fraction()))
	}
	f.Cause += fmt.Sprintf(": container %q has run out of space, but its claims have room (%s)",
		container, terminal.AbbreviateList(claims))
	f.Check = "claims have room"
	return f.fix("Check whether the path in the error is in an emptyDir, in /dev/shm or on the node's own disk. " +
		"If the path is in a claim, the container may write large files and delete them when it fails. " +
		"The figures can also be two minutes old, so run this command again before you grow the claim")
}

// addFigures says how full a claim is that an error has called full.
func (s podSubject) addFigures(f *finding, claim *corev1.PersistentVolumeClaim) {
	if u := s.UsageOf(claim); u.Level != usage.Roomy {
		f.Cause += ". The kubelet's figures show that " + s.whyFilling(claim, u).Message
	}
}

// FillingNote returns the warning and the advice for a claim that is filling or full, or "". g is its Growth.
func (c *Checker) FillingNote(claim *corev1.PersistentVolumeClaim, g *diagnosis.Growth) string {
	u := c.UsageOf(claim)
	if u.Level == usage.Roomy {
		return ""
	}
	warning := c.whyFilling(claim, u).Message
	if g != nil && g.State == diagnosis.Watching {
		return fmt.Sprintf("%s. Moorage is set to grow the claim at %d%%, or sooner if it fills quickly", warning, g.Percent)
	}
	advice := c.offerGrowth(&finding{}, claim)
	if advice.Next != "" {
		return warning + ". " + advice.Action + ". Run: " + advice.Next
	}
	return warning + ". " + advice.Action
}

// FillingEventNote is for a user who cannot read the record on the PV. It quotes nothing, because a tenant can write
// the event.
func (c *Checker) FillingEventNote(claim *corev1.PersistentVolumeClaim) string {
	if !c.Limited || c.LastWarning(claim, c.Now.Add(-verdictLasts), reason.DiskFull.Name, reason.DiskFilling.Name) == nil {
		return ""
	}
	return fmt.Sprintf("a recent event says that claim %q is full or filling up. To read it, run: %s",
		claim.Name, eventsCommand(claimObject(claim)))
}
