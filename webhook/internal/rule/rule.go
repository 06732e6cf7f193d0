// Package rule decides what to say of a new claim, pod, volume or class, and what to write on it. It reads only a
// state.Cluster.
package rule

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
)

// maxFindings is as many refusals, and as many warnings, as anybody reads.
const maxFindings = 8

// Rules are the rules in one cluster.
type Rules struct {
	Cluster  *cache.Cluster
	Settings *config.Run
	// Scheduler returns the second scheduler's name while it is up, and "" otherwise.
	Scheduler func() string
}

// Verdict is what there is to say of an object.
type Verdict struct {
	// Refusals say why it can never work, and Warnings why it may not.
	Refusals, Warnings []string
	// Proof is what must be read live before the verdict is believed.
	Proof []cache.Ref
}

// Change is what to write on an object.
type Change struct {
	// Annotations has "" for one that must not be there, as on a copy of an older object.
	Annotations map[string]string
	// Class and Scheduler are set only where they change.
	Class, Scheduler string
	// ClaimRef, if set, replaces a PV's.
	ClaimRef *corev1.ObjectReference
	// Proof is what should be read live before the change is made.
	Proof []cache.Ref
	// NeedsProof drops the change if Proof cannot be read.
	NeedsProof bool
}

// Validate judges an object that is about to be created.
func (r Rules) Validate(object cache.Object) Verdict {
	var v Verdict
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

// Mutate says what to write on an object that is about to be created.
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
	v.add(&v.Refusals, proof, fmt.Sprintf(format, args...))
}

func (v *Verdict) warn(proof []cache.Ref, format string, args ...any) {
	v.add(&v.Warnings, proof, fmt.Sprintf(format, args...))
}

func (v *Verdict) add(findings *[]string, proof []cache.Ref, message string) {
	if len(*findings) < maxFindings && !slices.Contains(*findings, message) {
		*findings, v.Proof = append(*findings, message), append(v.Proof, proof...)
	}
}
