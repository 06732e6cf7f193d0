package admit

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/jsonlimit"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/webhook/internal/register"
	"moorage.dev/moorage/webhook/internal/rule"
)

var reviewKind = admissionv1.SchemeGroupVersion.WithKind("AdmissionReview")

// resource is the kind of object under review. It has few values, so that it can be a metric label.
type resource string

const (
	pods    resource = "pods"
	claims  resource = "persistentvolumeclaims"
	volumes resource = "persistentvolumes"
	classes resource = "storageclasses"
	sets    resource = "statefulsets"
	probes  resource = "probe"
	other   resource = "other"
)

var resources = map[metav1.GroupVersionResource]resource{
	{Version: "v1", Resource: string(pods)}:                                pods,
	{Version: "v1", Resource: string(claims)}:                              claims,
	{Version: "v1", Resource: string(classes), Group: storagev1.GroupName}: classes,
	{Version: "v1", Resource: string(volumes)}:                             volumes,
	{Version: "v1", Resource: string(sets), Group: appsv1.GroupName}:       sets,
	{Version: "v1", Resource: "configmaps"}:                                probes,
}

// resourceOf returns other for every request except a creation, a PV update in the mutating phase, or an update that
// may have a malformed annotation. This holds even if the webhook configuration sends more.
func resourceOf(phase register.Phase, request *admissionv1.AdmissionRequest) resource {
	known, ok := resources[request.Resource]
	reviewsUpdate := phase == register.Mutate && known == volumes ||
		phase == register.Validate && (known == claims || known == classes || known == sets)
	isReviewed := request.Operation == admissionv1.Create || request.Operation == admissionv1.Update && reviewsUpdate
	if ok && isReviewed && request.SubResource == "" {
		return known
	}
	return other
}

func (h *handler) answerReview(
	ctx context.Context, phase register.Phase, request *admissionv1.AdmissionRequest,
) ([]byte, error) {
	kind, outcome := resourceOf(phase, request), admitted
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	object, err := decodeObject(kind, request.Namespace, request.Object.Raw)
	switch {
	case err != nil:
	case kind == probes:
		response.Warnings = []string{h.Answer(phase)}
	case kind == other:
	case request.Operation == admissionv1.Update && phase == register.Validate:
		response.Warnings = rule.CheckAnnotations(object).Warnings
		if len(response.Warnings) > 0 {
			outcome = warned
		}
	case request.Operation == admissionv1.Update:
		outcome, err = h.mutateVolumeUpdate(ctx, request, object.(*corev1.PersistentVolume), response)
	case phase == register.Mutate:
		outcome, err = h.mutate(ctx, object, response, func() rule.Change { return h.Rules.Mutate(object) })
	default:
		outcome = h.validate(ctx, object, response)
	}
	if err != nil {
		return nil, err
	}
	admissions.WithLabelValues(string(phase), string(kind), string(outcome)).Inc()
	review := admissionv1.AdmissionReview{Response: response}
	review.SetGroupVersionKind(reviewKind)
	return json.Marshal(review)
}

// decodeObject returns nil for a resource that has no rules.
func decodeObject(kind resource, namespace string, text []byte) (cache.Object, error) {
	var object cache.Object
	switch kind {
	case pods:
		object = &corev1.Pod{}
	case claims:
		object = &corev1.PersistentVolumeClaim{}
	case volumes:
		object = &corev1.PersistentVolume{}
	case classes:
		object = &storagev1.StorageClass{}
	case sets:
		object = &appsv1.StatefulSet{}
	default:
		return nil, nil
	}
	var err error
	if pod, isPod := object.(*corev1.Pod); isPod {
		err = volume.DecodePod(text, pod)
	} else {
		err = jsonlimit.Check(text, jsonlimit.Object)
		if err == nil {
			err = json.Unmarshal(text, object)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("request.object is not one of %s: %w", kind, err)
	}
	object.SetNamespace(namespace)
	return object, nil
}

func (h *handler) mutateVolumeUpdate(
	ctx context.Context, request *admissionv1.AdmissionRequest, pv *corev1.PersistentVolume,
	response *admissionv1.AdmissionResponse,
) (result, error) {
	old, err := decodeObject(volumes, "", request.OldObject.Raw)
	if err != nil {
		return malformed, fmt.Errorf("reading request.oldObject: %w", err)
	}
	return h.mutate(ctx, pv, response, func() rule.Change {
		return h.Rules.MutateVolumeUpdate(old.(*corev1.PersistentVolume), pv)
	})
}

func (h *handler) mutate(
	ctx context.Context, object cache.Object, response *admissionv1.AdmissionResponse, decide func() rule.Change,
) (_ result, err error) {
	var change rule.Change
	began := time.Now()
	// If the live reads fail, the cache is good enough for most changes.
	readErr := h.decideWithLiveReads(ctx, func() []cache.Ref {
		change = decide()
		return change.Proof
	})
	if claim, isClaim := object.(*corev1.PersistentVolumeClaim); isClaim && readErr == nil {
		h.sizeReplicaClaim(ctx, claim, &change, began.Add(confirmTimeout))
	}
	operations := buildPatch(object, change)
	if len(operations) == 0 || readErr != nil && change.NeedsProof {
		return admitted, nil
	}
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	response.Patch, err = json.Marshal(operations)
	return mutated, err
}

func (h *handler) validate(ctx context.Context, object cache.Object, response *admissionv1.AdmissionResponse) result {
	var verdict rule.Verdict
	err := h.decideWithLiveReads(ctx, func() []cache.Ref {
		verdict = h.Rules.Validate(object)
		return verdict.Proof
	})
	response.Warnings = verdict.Warnings
	if len(verdict.Refusals) == 0 {
		if len(verdict.Warnings) > 0 {
			return warned
		}
		return admitted
	}
	message, log := strings.Join(verdict.Refusals, " "), h.Log.WithValues("object", cache.RefOf(object).String())
	if err == nil && h.Enforce {
		log.Info("refused", "why", message)
		response.Allowed = false
		response.Result = &metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: message,
		}
		return refused
	}
	response.Warnings = append(verdict.Refusals, verdict.Warnings...)
	if err != nil {
		log.Error(err, "admitted, because the refusal could not be confirmed", "why", message)
		return unconfirmed
	}
	log.Info("admitted, because of --admission=warn", "why", message)
	return wouldRefuse
}
