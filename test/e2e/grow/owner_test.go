package grow_test

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/stock"
)

const fluxGroup = "kustomize.toolkit.fluxcd.io/"

// ownerCases use the real Helm, Flux's own apply library with force, and the real StatefulSet controller.
var ownerCases = map[string]func(tenant){
	"a StatefulSet's claim grows": func(s tenant) {
		labels, template := map[string]string{"app": "db"}, s.Claim("data", "10Gi", s.class.Name)
		set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "db"}}
		set.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*template}
		set.Spec.Template = corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.PodOn(s.node, "").Spec,
		}
		set.Annotations = map[string]string{fluxGroup + "force": "enabled"}
		s.Create(s.CSIVolume("data", "10Gi", s.class.Name, driver))
		flux := stock.StartFlux(s.Bed)
		_, err := flux.Reconcile(set)
		s.Must(err)
		d := disk{tenant: s, claim: s.Claim("data-db-0", "10Gi", ""), pod: s.Pod("db-0")}
		s.WaitRunning(d.pod)
		d.fill(85)
		d.waitRequest("13Gi")
		_, err = flux.Reconcile(set)
		s.Must(err)
		d.expectRequest("13Gi")
	},
	"Helm's claim stays": func(s tenant) {
		s.helm("install", "10Gi")
		d := s.mount("data")
		d.fill(85)
		d.WaitEvent(d.claim, "GrowthBlocked", `Helm release "app"`, "manifest to 13Gi")
		s.helm("upgrade", "10Gi")
		s.helm("upgrade", "13Gi")
		d.expectRequest("13Gi")
	},
	"Helm's claim has its own limit": func(s tenant) {
		s.helm("install", "10Gi")
		d := s.mount("data")
		d.annotate(volume.AnnGrowLimit, "50Gi")
		d.fill(85)
		d.WaitEvent(d.claim, "Growing", "Change the size there to 13Gi")
		s.WaitFor(d.claim, "to be Helm's to change", func() bool { return !growth.HoldsRequest(d.claim) })
		s.helm("upgrade", "20Gi")
		d.expectRequest("20Gi")
	},
	"Flux's claim stays":                     underFlux(nil, nil, "10Gi"),
	"Flux ignores IfNotPresent on the claim": underFlux(nil, []string{fluxGroup + "ssa=IfNotPresent"}, "10Gi"),
	"Flux has IfNotPresent in the manifest":  underFlux(map[string]string{fluxGroup + "ssa": "IfNotPresent"}, nil, "13Gi"),
	"Flux is told to leave the claim":        underFlux(nil, []string{growth.FluxExclusion}, "13Gi"),
}

func (s tenant) helm(verb, size string) {
	s.T().Helper()
	s.Tool("helm", verb, "app", "test/e2e/gitops/testdata/app", "-n", s.Namespace,
		"--set", "class="+s.class.Name+",size="+size+",version=v"+verb+size)
}

// underFlux has a claim with its own limit in a manifest, and further annotations there and on the live claim.
func underFlux(inManifest map[string]string, byHand []string, size string) func(tenant) {
	return func(s tenant) {
		manifest, flux := s.Claim("data", "10Gi", s.class.Name), stock.StartFlux(s.Bed)
		manifest.Annotations = map[string]string{fluxGroup + "force": "enabled", volume.AnnGrowLimit: "50Gi"}
		maps.Copy(manifest.Annotations, inManifest)
		_, err := flux.Reconcile(manifest)
		s.Must(err)
		d := s.mount("data")
		for _, entry := range byHand {
			s.Tool("kubectl", "annotate", "pvc/data", "-n", s.Namespace, entry)
		}
		d.fill(85)
		if size == "10Gi" {
			d.WaitEvent(d.claim, "GrowthBlocked", "Flux can delete")
		}
		d.waitRequest(size)
		changes, err := flux.Reconcile(manifest)
		s.Must(err)
		if slices.ContainsFunc(changes, func(change string) bool { return strings.HasSuffix(change, "created") }) {
			s.T().Errorf("Flux has replaced the claim: %q", changes)
		}
		d.expectRequest(size)
	}
}
