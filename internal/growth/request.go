package growth

import (
	"encoding/json"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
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
	giveUpField(claim.ManagedFields, "f:spec", "f:resources")
}

// GiveUpSizes ends Moorage's management of a StatefulSet's AnnSize, so that a manifest can set another value.
func GiveUpSizes(set *appsv1.StatefulSet) {
	giveUpField(set.ManagedFields, "f:metadata", "f:annotations", "f:"+AnnSize)
}

// giveUpField removes a field from Moorage's entries, and with it the parents that are then empty. An empty parent
// would count as a managed field.
func giveUpField(entries []metav1.ManagedFieldsEntry, path ...string) {
	for i, entry := range entries {
		var fields map[string]any
		if entry.Manager != volume.FieldManager || !manages(entry, strconv.Quote(path[len(path)-1])) ||
			json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		unstructured.RemoveNestedField(fields, path...)
		for depth := len(path) - 1; depth > 0; depth-- {
			if parent, _, _ := unstructured.NestedMap(fields, path[:depth]...); len(parent) == 0 {
				unstructured.RemoveNestedField(fields, path[:depth]...)
			}
		}
		text, _ := json.Marshal(fields) // It has just been decoded.
		entries[i].FieldsV1 = metav1.NewFieldsV1(string(text))
	}
}
