package growth

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"moorage.dev/moorage/internal/volume"
)

// AnnResizedFrom is on a claim whose request Moorage has raised. It has the request before the last raise.
const AnnResizedFrom = volume.Prefix + "resized-from"

// Raise sets a claim's request. The annotation keeps Moorage's entry in managedFields after GiveUpRequest, and with it
// the time of the raise.
func Raise(claim *corev1.PersistentVolumeClaim, bytes int64) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, AnnResizedFrom, claim.Spec.Resources.Requests.Storage().String())
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = *Quantity(bytes)
}

// HoldsRequest reports whether Moorage is the field manager of a request that it has raised. A server-side apply of a
// still larger size, as by Helm 4, would then fail with a conflict.
func HoldsRequest(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[AnnResizedFrom] != "" && slices.ContainsFunc(claim.ManagedFields, isRaise)
}

func isRaise(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == volume.FieldManager && manages(entry, `"f:requests"`)
}

// GiveUpRequest ends Moorage's management of the request. That takes a write of its own, after the raise.
func GiveUpRequest(claim *corev1.PersistentVolumeClaim) {
	for i, entry := range claim.ManagedFields {
		var fields map[string]any
		if !isRaise(entry) || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		unstructured.RemoveNestedField(fields, "f:spec", "f:resources")
		if spec, _, _ := unstructured.NestedMap(fields, "f:spec"); len(spec) == 0 {
			delete(fields, "f:spec")
		}
		text, _ := json.Marshal(fields) // It has just been decoded.
		claim.ManagedFields[i].FieldsV1 = metav1.NewFieldsV1(string(text))
	}
}
