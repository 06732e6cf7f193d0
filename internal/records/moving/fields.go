package moving

import (
	"bytes"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
)

// isCreatorsEntry reports whether an entry of a claim's managedFields shows that a moorage command created the claim.
func isCreatorsEntry(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == volume.FieldManager && entry.Subresource == "" && entry.FieldsV1 != nil &&
		bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:accessModes"`))
}

func createdByMove(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(claim.ManagedFields, isCreatorsEntry)
}

// GiveUpFields ends a command's ownership of the fields of a claim that it created. Otherwise a server-side apply that
// changes a label or the size, as helm upgrade does, fails with a conflict. The command keeps the access modes, which
// nobody can change, as the sign that it created the claim.
func GiveUpFields(claim *corev1.PersistentVolumeClaim) {
	if i := slices.IndexFunc(claim.ManagedFields, isCreatorsEntry); i >= 0 {
		claim.ManagedFields[i].FieldsV1 = metav1.NewFieldsV1(`{"f:spec":{"f:accessModes":{}}}`)
	}
}
