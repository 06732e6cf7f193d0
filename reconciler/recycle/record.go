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

// All that the recycler knows of a PV is in these annotations. It takes them off in its last write.
const (
	// annPod has the UID of the pod that may be writing. An operator removes it to say that a lost one has stopped.
	annPod = volume.Prefix + "scrub-pod"
	// annScrubbed has the UID of the claim through which the scrub succeeded.
	annScrubbed = volume.Prefix + "scrubbed"
	// annAfter is the time before which no attempt at a scrub starts.
	annAfter = volume.Prefix + "recycle-after"
	// annError is why the last attempt at a scrub failed, or why none is made.
	annError = volume.Prefix + "recycle-error"
	// annFailures counts the failed attempts at a scrub, for the back-off.
	annFailures = volume.Prefix + "recycle-failures"
)

var annotations = []string{volume.AnnRecycling, annPod, annScrubbed, annAfter, annError, annFailures}

const namePrefix = "moorage-scrub-"

// record adds the recycler's own methods to the stored form.
type record recycling.Record

// recordOf returns the stored record, or else the one that a recycling of the PV would begin with.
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

// scrubName names the claim and the pod of this one release of this one PV. A restored copy of the PV gets another.
func (r record) scrubName(pv *corev1.PersistentVolume) string {
	sum := sha256.Sum256([]byte(pv.UID + "/" + r.UID))
	readable := strings.ReplaceAll(pv.Name[:min(len(pv.Name), 32)], ".", "-")
	return fmt.Sprintf("%s%s-%x", namePrefix, readable, sum[:6])
}

// restoreClaimRef ends a recycling. A volume that is not offered goes back to being its old claim's, and so stays
// Released.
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

// notBefore is the zero time if none is stored, or if it cannot be read.
func notBefore(pv *corev1.PersistentVolume) time.Time {
	at, _ := time.Parse(time.RFC3339, pv.Annotations[annAfter])
	return at
}

// stamp rounds up to a second, so that no wait is cut short.
func stamp(at time.Time) string { return at.Add(time.Second - 1).UTC().Format(time.RFC3339) }

// noteFailure stores the error, and doubles the wait for the next attempt.
func noteFailure(pv *corev1.PersistentVolume, message string, now time.Time) {
	failures, _ := strconv.ParseUint(pv.Annotations[annFailures], 10, 31)
	annotate(pv, annFailures, strconv.FormatUint(failures+1, 10))
	annotate(pv, annAfter, stamp(now.Add(engine.Persistent.After(int(failures)+1))))
	annotate(pv, annError, engine.Truncate(message))
}
