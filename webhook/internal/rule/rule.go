// Package rule decides whether to refuse or warn about a new claim, pod, PV or StorageClass, and how to mutate it. It
// reads only a cache.Cluster.
package rule

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
)

// maxFindings limits the refusals, and separately the warnings, for one object. Nobody would read more.
const maxFindings = 8

// Rules validates and mutates objects for one cluster.
type Rules struct {
	Cluster  *cache.Cluster
	Settings *config.Run
	// Scheduler returns the second scheduler's name while it is up, and "" otherwise.
	Scheduler func() string
}

// Verdict is the result of validating an object.
type Verdict struct {
	// Refusals say why the object can never work. Warnings say why it may not work.
	Refusals, Warnings []string
	// Proof lists the objects that must be read live before the verdict is trusted.
	Proof []cache.Ref
}

// Change is the mutation to apply to an object.
type Change struct {
	// Annotations are set on the object. The value "" removes an annotation, such as one copied from an older object.
	Annotations map[string]string
	// Class and Scheduler are the new storageClassName and schedulerName, or "" for no change.
	Class, Scheduler string
	// Request, if set, replaces the size that a claim asks for.
	Request *resource.Quantity
	// ClaimRef, if set, replaces a PV's claimRef.
	ClaimRef *corev1.ObjectReference
	// Proof lists the objects that should be read live before the change is made.
	Proof []cache.Ref
	// NeedsProof means that the change is dropped if the objects in Proof cannot be read.
	NeedsProof bool
}

// Validate checks an object that is about to be created.
func (r Rules) Validate(object cache.Object) Verdict {
	v := CheckAnnotations(object)
	switch o := object.(type) {
	case *corev1.Pod:
		r.checkPod(&v, o)
	case *corev1.PersistentVolumeClaim:
		r.checkClaim(&v, o)
	case *corev1.PersistentVolume:
		r.checkVolume(&v, o)
	case *storagev1.StorageClass:
		r.checkClass(&v, o)
	}
	return v
}

// Mutate returns the change to apply to an object that is about to be created.
func (r Rules) Mutate(object cache.Object) Change {
	switch o := object.(type) {
	case *corev1.Pod:
		return r.mutatePod(o)
	case *corev1.PersistentVolumeClaim:
		return r.mutateClaim(o)
	case *corev1.PersistentVolume:
		return r.mutateVolume(o)
	default:
		return Change{}
	}
}

func (v *Verdict) refuse(proof []cache.Ref, format string, args ...any) {
	v.addFinding(&v.Refusals, proof, fmt.Sprintf(format, args...))
}

func (v *Verdict) warn(proof []cache.Ref, format string, args ...any) {
	v.addFinding(&v.Warnings, proof, fmt.Sprintf(format, args...))
}

func (v *Verdict) addFinding(findings *[]string, proof []cache.Ref, message string) {
	if len(*findings) < maxFindings && !slices.Contains(*findings, message) {
		*findings, v.Proof = append(*findings, message), append(v.Proof, proof...)
	}
}
