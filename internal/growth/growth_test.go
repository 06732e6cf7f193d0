package growth

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]string{
		"200Gi": "200Gi", " 200 GiB\r\n": "200Gi", "200gi": "200Gi", "1.5Ti": "1536Gi", "500GB": "500G", "500m": "500M",
		"1073741824": "1Gi", "2048ki": "2Mi", "2000K": "2M",
	} {
		if size, err := ParseSize(text); err != nil || Quantity(size).String() != want {
			t.Errorf("%q gave %s, %v, want %s", text, Quantity(size), err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a size", "-1Gi": "not a size", "1e999999999": "not a size", "1,5Ti": "not a size", "20%": "not a size",
		"500": "no unit", "1Ki": "between", "9999999999999999999Pi": "between", "9999999999999999999P": "between",
	} {
		if size, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %d, %v, want %q", text, size, err, want)
		}
	}
}

func TestParsePercent(t *testing.T) {
	for text, want := range map[string]int{"80%": 80, " 75 % ": 75, "90": 90, "0.8": 0, "100%": 0, "5%": 0, "": 0} {
		if got, err := Parse(map[string]string{volume.AnnGrowAt: text}); got.Percent != want || (err != nil) != (want == 0) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

const (
	created = `{"f:spec":{"f:accessModes":{},"f:resources":{"f:requests":{"f:storage":{}}}}}`
	modes   = `{"f:spec":{"f:accessModes":{}}}`
	request = `{"f:spec":{"f:resources":{"f:requests":{"f:storage":{}}}}}`
	labels  = `{"f:metadata":{"f:labels":{"f:team":{}}}}`
	ssa     = `{"f:metadata":{"f:annotations":{"f:kustomize.toolkit.fluxcd.io/ssa":{}}},"f:spec":{"f:accessModes":{}}}`
)

// managed returns a claim with pairs of a field manager and its fields.
func managed(annotations map[string]string, pairs ...string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}
	for i := 0; i < len(pairs); i += 2 {
		claim.ManagedFields = append(claim.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: pairs[i], Operation: metav1.ManagedFieldsOperationUpdate, FieldsV1: metav1.NewFieldsV1(pairs[i+1]),
		})
	}
	return claim
}

func TestOwnerOf(t *testing.T) {
	type marks = map[string]string
	flux, excluded := Owner{Tool: FluxKustomization}, Owner{Tool: FluxKustomization, Excluded: true}
	ifNotPresent := marks{fluxGroup + "ssa": "IfNotPresent"}
	for name, c := range map[string]struct {
		claim *corev1.PersistentVolumeClaim
		want  Owner
	}{
		"a StatefulSet's":       {managed(nil, "kube-controller-manager", created, "labeller", labels), Owner{}},
		"created, then patched": {managed(nil, "kubectl-create", modes, "kubectl-patch", request), Owner{}},
		"applied":               {managed(nil, "kubectl-client-side-apply", created), Owner{Tool: KubectlApply}},
		"Helm's, after a raise": {managed(nil, "helm", modes, "moorage", request), Owner{Tool: Helm}},
		"Helm's, after a patch": {managed(nil, "helm", modes, "kubectl-patch", request), Owner{Tool: Helm}},
		"Helm's, after a move": {managed(marks{"meta.helm.sh/release-name": "a"}, "moorage", modes),
			Owner{Tool: Helm, Name: "a"}},
		"moved, and then patched": {managed(nil, "moorage", modes, "kubectl-patch", request), Owner{Tool: UnknownTool}},
		"without managedFields":   {managed(nil), Owner{Tool: UnknownTool}},
		"resized by an operator": {
			managed(nil, "kube-controller-manager", modes, "operator", request), Owner{Tool: OtherTool, Name: "operator"},
		},
		"Argo CD's":                 {managed(nil, "argocd-controller", created), Owner{Tool: ArgoCD}},
		"a HelmRelease's":           {managed(nil, "helm-controller", created), Owner{Tool: FluxHelmRelease}},
		"Flux's":                    {managed(nil, fluxManager, created), flux},
		"Flux's, disabled":          {managed(marks{fluxGroup + "reconcile": "Disabled"}, fluxManager, created), excluded},
		"IfNotPresent in git":       {managed(ifNotPresent, fluxManager, ssa), excluded},
		"IfNotPresent only by hand": {managed(ifNotPresent, fluxManager, created, "kubectl-annotate", ssa), flux},
	} {
		if got := OwnerOf(c.claim, false); got != c.want {
			t.Errorf("%s: got %#v, want %#v", name, got, c.want)
		}
	}
	if got := OwnerOf(managed(nil, "moorage", modes), true); got.Tool != NoTool {
		t.Errorf("a replica's restored claim belongs to %s", got)
	}
}

func TestCeiling(t *testing.T) {
	list := func(name corev1.ResourceName, size string) corev1.ResourceList {
		return corev1.ResourceList{name: resource.MustParse(size)}
	}
	quota := func(name string, of corev1.ResourceName, hard, used string) (q corev1.ResourceQuota) {
		q.Name, q.Spec.Hard, q.Status.Used = name, list(of, hard), list(of, used)
		return q
	}
	claim := &corev1.PersistentVolumeClaim{}
	claim.Spec.StorageClassName, claim.Spec.Resources.Requests = new("gp3"), list(corev1.ResourceStorage, "10Gi")
	a := Allowance{Quotas: []corev1.ResourceQuota{
		quota("all", corev1.ResourceRequestsStorage, "100Gi", "40Gi"),
		quota("gp3", "gp3.storageclass.storage.k8s.io/requests.storage", "50Gi", "20Gi"),
		quota("io2", "io2.storageclass.storage.k8s.io/requests.storage", "0", "0"),
	}}
	expect := func(gib int64, setBy string) {
		t.Helper()
		if got := a.CeilingFor(claim); got != (Ceiling{gib << 30, setBy}) {
			t.Errorf("got %+v, want %dGi by %s", got, gib, setBy)
		}
	}
	expect(40, `ResourceQuota "gp3"`)
	a.Spend(claim, 30<<30)
	expect(20, `ResourceQuota "gp3"`)
	a.Ranges = []corev1.LimitRange{{Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
		{Type: corev1.LimitTypePersistentVolumeClaim, Max: list(corev1.ResourceStorage, "15Gi")},
	}}}}
	expect(15, `LimitRange ""`)
}
