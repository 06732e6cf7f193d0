package resize_test

import (
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/test/stock"
)

const fluxForce = "kustomize.toolkit.fluxcd.io/force"

// ownerCases use the real Helm, and Flux's own apply library with force.
var ownerCases = map[string]func(tenant){
	"Helm's claim":       helmsClaim,
	"Helm's StatefulSet": helmsStatefulSet,
	"Flux's claim":       fluxsClaim,
	"Flux's StatefulSet": fluxsStatefulSet,
}

func (s tenant) helm(verb, chart, values string) {
	s.T().Helper()
	s.Tool("helm", verb, "app", chart, "-n", s.Namespace, "--set", "class="+s.class.Name+","+values)
}

func helmsClaim(s tenant) {
	const chart = "test/e2e/gitops/testdata/app"
	s.helm("install", chart, "size=1Gi")
	s.mount("data")
	s.playResizer()
	s.run(0, "resize pvc/data --size 3Gi", `Helm release "app"`, "spec.resources.requests.storage to 3Gi")
	s.helm("upgrade", chart, "size=4Gi") // It conflicts if Moorage still manages the request.
	s.run(0, "resize pvc/data --size 4Gi", "Done")
}

func helmsStatefulSet(s tenant) {
	const chart = "test/e2e/resize/testdata/db"
	s.helm("install", chart, "replicas=1")
	pods := s.awaitPods(1)
	s.playResizer()
	s.run(0, "resize sts/db --size 3Gi", `Helm release "app"`, "moorage.dev/size: data=3Gi", "Do not change volumeClaim")
	s.helm("upgrade", chart, "replicas=2")
	s.expectSize("data-db-1", "3Gi", "3Gi")
	s.run(0, "resize sts/db --size 4Gi", "Done")
	s.helm("upgrade", chart, "replicas=3,size=5Gi") // It conflicts if Moorage still manages the annotation.
	s.expectSize("data-db-2", "5Gi", "5Gi")
	if !slices.Contains(s.awaitPods(3), pods[0]) {
		s.T().Errorf("the first pod was replaced")
	}
}

// applyAgain fails the test if Flux replaces an object.
func (s tenant) applyAgain(flux *stock.Flux, manifest client.Object) {
	s.T().Helper()
	changes, err := flux.Reconcile(manifest)
	s.Must(err)
	if slices.ContainsFunc(changes, func(change string) bool { return strings.HasSuffix(change, "created") }) {
		s.T().Errorf("Flux has replaced an object: %q", changes)
	}
}

func fluxsClaim(s tenant) {
	manifest, flux := s.Claim("data", "1Gi", s.class.Name), stock.StartFlux(s.Bed)
	manifest.Annotations = map[string]string{fluxForce: "enabled"}
	_, err := flux.Reconcile(manifest)
	s.Must(err)
	s.mount("data")
	s.playResizer()
	s.refuse("resize pvc/data --size 3Gi", "Flux can delete", "to 3Gi in git", growth.FluxExclusion)

	manifest.Spec.Resources.Requests = s.Claim("", "3Gi", "").Spec.Resources.Requests
	s.applyAgain(flux, manifest)
	s.run(0, "resize pvc/data --size 3Gi", "Done")

	s.Tool("kubectl", "annotate", "pvc", "data", "-n", s.Namespace, growth.FluxExclusion)
	s.run(0, "resize pvc/data --size 4Gi", "Done", "does not apply it now")
	s.applyAgain(flux, manifest)
	s.expectSize("data", "4Gi", "4Gi")
}

func fluxsStatefulSet(s tenant) {
	manifest, flux := s.statefulSet(1, "data"), stock.StartFlux(s.Bed)
	manifest.Annotations = map[string]string{fluxForce: "enabled"}
	_, err := flux.Reconcile(manifest)
	s.Must(err)
	pods := s.awaitPods(1)
	s.playResizer()
	s.run(0, "resize sts/db --size 3Gi", "Flux with force would delete the StatefulSet", "Done")
	manifest.Spec.Replicas = new(int32(2))
	s.applyAgain(flux, manifest)
	s.expectSize("data-db-1", "3Gi", "3Gi")
	manifest.Annotations[growth.AnnSize] = "data=3Gi"
	s.applyAgain(flux, manifest)
	s.expectSize("data-db-0", "3Gi", "3Gi")
	if !slices.Contains(s.awaitPods(2), pods[0]) {
		s.T().Errorf("the first pod was replaced")
	}
}
