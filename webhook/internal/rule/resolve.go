package rule

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

const (
	// annAlphaClass used to request a new disk, regardless of its value. Nothing in Kubernetes reads it any more.
	annAlphaClass = "volume.alpha.kubernetes.io/storage-class"

	// annClass is the class that a claim had when it was created.
	annClass = volume.Prefix + "class"
)

// classSource is why a claim has its class.
type classSource string

const (
	byField      classSource = "named by spec.storageClassName"
	byBeta       classSource = "named by the beta annotation"
	byDefault    classSource = "the default class"
	byAlpha      classSource = "named by the alpha annotation"
	alphaDefault classSource = "the alpha annotation names no class, and this is the default class"
	alphaOnly    classSource = "the alpha annotation names no class, and this is the cloud's only class"
	noneWanted   classSource = "the claim asks for a volume without a class"
	noneFound    classSource = "the claim names no class, and none applies"
)

var allClasses = cache.Ref{Kind: cache.Class}

func (r Rules) mutateClaim(claim *corev1.PersistentVolumeClaim) Change {
	var change Change
	name, why := r.givenClass(claim)
	if hasOnlyAlphaClass(claim) {
		// A claim's class cannot be changed later, and the right StorageClass may have been created a moment ago.
		change.Proof = []cache.Ref{allClasses}
		if class, alphaWhy := r.resolveAlphaClass(claim); class != nil && (why != byField || class.Name == name) {
			if class.Name != name {
				change.Class = class.Name
			}
			name, why = class.Name, alphaWhy
		}
	}
	change.Annotations = map[string]string{annClass: name, volume.AnnClassReason: string(why)}
	r.unmarkExportedClaim(&change, claim)
	return change
}

// givenClass is the class that a claim arrives with. The API server has filled in the default by now.
func (r Rules) givenClass(claim *corev1.PersistentVolumeClaim) (string, classSource) {
	name := volume.ClassOf(claim)
	switch {
	case name == "" && claim.Spec.StorageClassName == nil &&
		!metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation):
		return "", noneFound
	case name == "":
		return "", noneWanted
	case metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation):
		return name, byBeta
	}
	if class := r.Cluster.DefaultClass(); class != nil && class.Name == name && !authorSetClass(claim) {
		return name, byDefault
	}
	return name, byField
}

// hasOnlyAlphaClass reports whether the alpha annotation is the only way in which a claim asks for a class. It is false
// for a claim with a volumeName or a selector, because adding a class could keep that claim from binding to its PV.
func hasOnlyAlphaClass(claim *corev1.PersistentVolumeClaim) bool {
	return metav1.HasAnnotation(claim.ObjectMeta, annAlphaClass) &&
		!metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation) &&
		ptr.Deref(claim.Spec.StorageClassName, "unset") != "" && claim.Spec.VolumeName == "" && claim.Spec.Selector == nil &&
		!authorSetClass(claim)
}

func (r Rules) resolveAlphaClass(claim *corev1.PersistentVolumeClaim) (*storagev1.StorageClass, classSource) {
	name := strings.ToLower(strings.TrimSpace(claim.Annotations[annAlphaClass]))
	if class := r.Cluster.Classes.Get("", name); class != nil {
		return class, byAlpha
	}
	if class := r.Cluster.DefaultClass(); class != nil {
		return class, alphaDefault
	}
	isForeign := func(class *storagev1.StorageClass) bool { return !r.isOfOurCloud(class) }
	if classes := slices.DeleteFunc(r.Cluster.Classes.List(), isForeign); len(classes) == 1 {
		return classes[0], alphaOnly
	}
	return nil, noneFound
}

func (r Rules) isOfOurCloud(class *storagev1.StorageClass) bool {
	driver := r.Settings.Cloud.Driver()
	return driver != "" && volume.DriverOf(class.Provisioner) == driver
}

// authorSetClass reports whether the client set spec.storageClassName, as opposed to admission filling in the default.
// managedFields show this, because they are recorded before admission.
func authorSetClass(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(claim.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var fields struct {
			Spec struct {
				Class *struct{} `json:"f:storageClassName"`
			} `json:"f:spec"`
		}
		return entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil &&
			fields.Spec.Class != nil
	})
}
