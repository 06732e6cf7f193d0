// Package webhook_test tests admission through a real API server. That server gives up on a slow webhook without a
// word, so the tests ask with dry runs until the answer is the expected one.
package webhook_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
)

// answer is what the API server says to a dry run.
type answer struct {
	object   client.Object
	warnings []string
	err      error
}

func (a *answer) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	a.warnings = append(a.warnings, text)
}

func (a *answer) String() string {
	return fmt.Sprintf("error %v, warnings %q, annotations %v", a.err, a.warnings, a.object.GetAnnotations())
}

// annotated reports whether the mutating webhook has answered.
func (a *answer) annotated() bool {
	annotations := a.object.GetAnnotations()
	return a.err == nil && annotations["moorage.dev/class-reason"]+annotations["moorage.dev/disks"] != ""
}

func (a *answer) warns(texts ...string) bool {
	return a.err == nil && slices.ContainsFunc(a.warnings, func(warning string) bool { return holds(warning, texts) })
}

func holds(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func try(b *bed.Bed, object client.Object) *answer {
	b.T().Helper()
	a := &answer{object: object.DeepCopyObject().(client.Object)}
	config := rest.CopyConfig(b.Config)
	config.WarningHandlerWithContext = a
	c, err := client.New(config, client.Options{Mapper: b.Client.RESTMapper()})
	b.Must(err)
	a.err = c.Create(b.T().Context(), a.object, client.DryRunAll)
	return a
}

func await(b *bed.Bed, object client.Object, what string, expected func(*answer) bool) (a *answer) {
	b.T().Helper()
	b.Eventually(fmt.Sprintf("%q to be %s", object.GetName(), what), func() error {
		a = try(b, object)
		if !expected(a) {
			return fmt.Errorf("the answer is: %s", a)
		}
		return nil
	})
	return a
}

func wantRefused(b *bed.Bed, object client.Object, texts ...string) {
	b.T().Helper()
	await(b, object, fmt.Sprintf("refused with %q", texts), func(a *answer) bool {
		return a.err != nil && holds(a.err.Error(), append(texts, "moorage.dev"))
	})
}

func wantWarned(b *bed.Bed, object client.Object, texts ...string) {
	b.T().Helper()
	await(b, object, fmt.Sprintf("admitted with the warning %q", texts), func(a *answer) bool { return a.warns(texts...) })
}

// wantClean returns the object as it would be stored.
func wantClean[T client.Object](b *bed.Bed, object T) T {
	b.T().Helper()
	return await(b, object, "annotated, with no warning",
		func(a *answer) bool { return a.annotated() && len(a.warnings) == 0 }).object.(T)
}

// wantUntouched is for an object that the webhook would annotate, warn of or refuse, were it asked.
func wantUntouched(b *bed.Bed, object client.Object) {
	b.T().Helper()
	if a := try(b, object); a.err != nil || a.annotated() || len(a.warnings) > 0 {
		b.T().Errorf("%s/%s was not left alone: %s", object.GetNamespace(), object.GetName(), a)
	}
}

// boundClaim creates a claim that is bound to a new disk.
func boundClaim(b *bed.Bed, name, zone string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	b.T().Helper()
	pv, claim := b.DiskVolume(name, "1Gi", "", zone), b.Claim(name, "1Gi", "")
	pv.Spec.ClaimRef, claim.Spec.VolumeName = &corev1.ObjectReference{Namespace: b.Namespace, Name: name}, pv.Name
	b.Create(pv, claim)
	return claim, b.WaitBound(claim)
}

func shared(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	return claim
}
