package check

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const attacherPrefix = "external-attacher/"

// ownerOf returns the program that should remove a finalizer. driver may be "".
func (c *Checker) ownerOf(finalizer string, driver cloud.Driver) program {
	switch domain, _, _ := strings.Cut(finalizer, "/"); domain {
	case "kubernetes.io", "batch.kubernetes.io", metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents:
		return controllerManager
	case "snapshot.storage.kubernetes.io":
		return snapshotController
	case "external-attacher":
		return c.attacherOf(driver)
	case "provisioner.storage.kubernetes.io", "external-provisioner.volume.kubernetes.io":
		return c.provisionerOf(driver)
	case strings.TrimSuffix(volume.Prefix, "/"):
		return c.moorage()
	default:
		// A project's pods usually have its domain's name: velero.io, cnpg.io.
		labels := strings.Split(domain, ".")
		return findByName("the controller of "+domain, labels[max(0, len(labels)-2)])
	}
}

var nouns = map[diagnosis.Kind]string{
	diagnosis.Claim: "claim", diagnosis.Volume: "volume", diagnosis.Pod: "pod", diagnosis.Snapshot: "VolumeSnapshot",
	diagnosis.ConfigMap: "ConfigMap",
}

// title names the subject in a sentence.
func (s subject) title() string { return fmt.Sprintf("%s %q", nouns[s.object.Kind], s.object.Name) }

func (s subject) driverOfVolume() cloud.Driver {
	if s.object.Kind != diagnosis.Volume {
		return ""
	}
	return volume.DiskOf(s.Volumes.Get("", s.object.Name)).Driver
}

func (s subject) whyKept(finalizer string) reason.Reason {
	return reason.FinalizerRemains.Withf("%s was deleted, but still has the finalizer %s, which belongs to %s",
		s.title(), finalizer, s.ownerOf(finalizer, s.driverOfVolume()).name)
}

// keptByFinalizer names the finalizer that keeps a deleted object. risk says what follows if it is removed by hand.
func (s subject) keptByFinalizer(obj metav1.Object, risk string) *finding {
	finalizers := obj.GetFinalizers()
	if len(finalizers) == 0 {
		return s.waiting(reason.FinalizerRemains.Withf("%s is being deleted", s.title()))
	}
	// Moorage's finalizers wait for the others.
	finalizer := finalizers[max(0, slices.IndexFunc(finalizers, func(f string) bool { return !isMoorages(f) }))]
	return s.because(s.whyKept(finalizer)).
		orCheckRunning(s.ownerOf(finalizer, s.driverOfVolume())).
		lastResort(removeFinalizersCommand(s.object, obj, finalizer),
			"This removes the finalizer, and skips the work that it stands for. %s", risk)
}

func isMoorages(finalizer string) bool { return strings.HasPrefix(finalizer, volume.Prefix) }

// MoorageFinalizers returns those of an object's finalizers that are Moorage's.
func MoorageFinalizers(obj metav1.Object) []string {
	return slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(f string) bool { return !isMoorages(f) })
}

// keptByMoorage is the finding for a deleted object that has a finalizer of Moorage's. whyStays is the cause if Moorage
// is running.
func (s subject) keptByMoorage(obj metav1.Object, whyStays string) *finding {
	switch {
	case s.MoorageIsAbsent():
		whyStays = "Moorage is not installed in this cluster, so the deletion cannot finish by itself"
	case !s.MoorageMayRun():
		whyStays = "The deletion cannot finish by itself while Moorage is not running. To see why, run moorage doctor"
	case s.SettingsUnread:
		whyStays = "You do not have permission to check whether Moorage runs in this cluster"
	}
	why := reason.FinalizerRemains.Withf("%s was deleted, and is kept by Moorage's finalizer %s. %s",
		s.title(), strings.Join(MoorageFinalizers(obj), " and its finalizer "), whyStays)
	if s.MoorageIsAbsent() {
		return s.stuck(why)
	}
	return s.because(why)
}
