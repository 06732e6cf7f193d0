package recycle

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/recycling"
	"moorage.dev/moorage/internal/volume"
)

// These annotations hold all of the recycler's state for a PV. The recycler removes them in its last write.
const (
	// annPod has the UID of the scrub pod that may be writing to the volume. An operator removes the annotation to confirm
	// that a lost pod has stopped.
	annPod = volume.Prefix + "scrub-pod"
	// annScrubbed has the UID of the scrub claim whose scrub succeeded.
	annScrubbed = volume.Prefix + "scrubbed"
	// annAfter is the earliest time at which the next scrub attempt may start.
	annAfter = volume.Prefix + "recycle-after"
	// annError says why the last scrub attempt failed, or why no attempt is made.
	annError = volume.Prefix + "recycle-error"
	// annFailures counts the failed scrub attempts, for the back-off.
	annFailures = volume.Prefix + "recycle-failures"
)

var annotations = []string{volume.AnnRecycling, annPod, annScrubbed, annAfter, annError, annFailures}

const namePrefix = "moorage-scrub-"

// record adds the recycler's own methods to the stored form.
type record recycling.Record

// recordOf returns the record that is stored on the PV, or else the initial record for a new recycling.
func recordOf(pv *corev1.PersistentVolume, scrubNamespace string) (record, error) {
	if !volume.ScrubInProgress(pv) {
		r := record{
			ScrubNamespace: scrubNamespace, Reserved: !metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnBoundByController),
		}
		if ref := pv.Spec.ClaimRef; ref != nil {
			r.Namespace, r.Claim, r.UID = ref.Namespace, ref.Name, ref.UID
		}
		return r, nil
	}
	stored, err := recycling.Of(pv)
	return record(stored), err
}

func (r record) store(pv *corev1.PersistentVolume) { recycling.Record(r).Write(pv) }

// scrubName returns the name of the scrub claim and pod. It is unique to this release of this PV, so a restored copy of
// the PV gets a different name.
func (r record) scrubName(pv *corev1.PersistentVolume) string {
	sum := sha256.Sum256([]byte(pv.UID + "/" + r.UID))
	readable := strings.ReplaceAll(pv.Name[:min(len(pv.Name), 32)], ".", "-")
	return fmt.Sprintf("%s%s-%x", namePrefix, readable, sum[:6])
}

// restoreClaimRef ends a recycling. If offer is false, the PV gets its old claimRef back, and so stays Released.
func (r record) restoreClaimRef(pv *corev1.PersistentVolume, offer bool) {
	clearAnnotations(pv)
	delete(pv.Annotations, storagehelpers.AnnBoundByController)
	switch {
	case !offer:
		pv.Spec.ClaimRef = volume.ClaimRef(r.Namespace, r.Claim, r.UID)
		if !r.Reserved {
			annotate(pv, storagehelpers.AnnBoundByController, "yes")
		}
	case r.Reserved:
		pv.Spec.ClaimRef = volume.ClaimRef(r.Namespace, r.Claim, "")
	default:
		pv.Spec.ClaimRef = nil
	}
}

func annotate(pv *corev1.PersistentVolume, key, value string) {
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, key, value)
}

func annotated(pv *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(annotations, func(key string) bool { return metav1.HasAnnotation(pv.ObjectMeta, key) })
}

func clearAnnotations(pv *corev1.PersistentVolume) {
	for _, key := range annotations {
		delete(pv.Annotations, key)
	}
}

// notBefore returns the time in annAfter, or the zero time if that is missing or invalid.
func notBefore(pv *corev1.PersistentVolume) time.Time {
	at, _ := time.Parse(time.RFC3339, pv.Annotations[annAfter])
	return at
}

// formatTime rounds up to a whole second, so that no wait is cut short.
func formatTime(at time.Time) string { return at.Add(time.Second - 1).UTC().Format(time.RFC3339) }

// noteFailure stores the error, and doubles the wait for the next attempt.
func noteFailure(pv *corev1.PersistentVolume, message string, now time.Time) {
	failures, _ := strconv.ParseUint(pv.Annotations[annFailures], 10, 31)
	annotate(pv, annFailures, strconv.FormatUint(failures+1, 10))
	annotate(pv, annAfter, formatTime(now.Add(engine.Persistent.After(int(failures)+1))))
	annotate(pv, annError, engine.Truncate(message))
}
