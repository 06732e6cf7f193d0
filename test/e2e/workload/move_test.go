package workload_test

import (
	"fmt"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/test/framework/bed"
)

var moveCases = map[string]func(tenant){
	"two pods and a budget of one":            twoPodsAndABudget,
	"against anti-affinity":                   againstAntiAffinity,
	"against a hard spread":                   againstHardSpread,
	"the move that check-drain prints":        movePrintedByCheckDrain,
	"a replaced claim comes back too":         replaceAndUndo,
	"another claim is deleted after the plan": otherClaimDeletedAfterPlan,
}

// installSnapshotKinds adds just enough for a move's checks. Nothing takes a snapshot.
func installSnapshotKinds(b *bed.Bed) {
	b.T().Helper()
	for kind, plural := range map[string]string{
		"VolumeSnapshot": "volumesnapshots", "VolumeSnapshotClass": "volumesnapshotclasses",
		"VolumeSnapshotContent": "volumesnapshotcontents",
	} {
		scope := "Cluster"
		if kind == "VolumeSnapshot" {
			scope = "Namespaced"
		}
		b.Create(fromYAML(b, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.snapshot.storage.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec:
  group: snapshot.storage.k8s.io
  names: {kind: %[1]s, plural: %[2]s}
  scope: %[3]s
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, kind, plural, scope))
	}
	class := fromYAML(b, `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: default},
		driver: %s, deletionPolicy: Delete}`, b.Cloud.Driver())
	b.Eventually("the snapshot kinds to be served", func() error { return b.Client.Create(b.T().Context(), class) })
}

func fromYAML(b *bed.Bed, format string, args ...any) *unstructured.Unstructured {
	b.T().Helper()
	object := &unstructured.Unstructured{}
	b.Must(yaml.Unmarshal(fmt.Appendf(nil, format, args...), object))
	return object
}

func twoPodsAndABudget(s tenant) {
	s.Create(s.Claim("data", "1Gi", s.delayed))
	deployment, data := s.deploy(2, "data"), s.bound("data")
	s.allowOneDisruption(deployment.Spec.Selector)
	refusal := s.refused("move pvc/data --to renamed --evict", "2 Ready pod(s)", "allows 1", unchanged)
	s.run(0, s.printed(refusal, "To go ahead"), "Done")
	s.waitPlace(data["data"].pv.Spec.CSI.VolumeHandle, "renamed")
	s.expectDataAtEachStart(data, 2, func() {
		s.run(0, "move pvc/data --undo", "Done")
		s.waitReady(2)
	})
	s.expectAsBefore(data)
}

func (s tenant) zoneOf(p pair) string {
	disk, _ := s.Cloud.Disk(p.pv.Spec.CSI.VolumeHandle)
	return disk.Zone
}

func againstAntiAffinity(s tenant) {
	set := s.statefulSet(2, appsv1.OrderedReadyPodManagement)
	set.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelTopologyZone, LabelSelector: set.Spec.Selector},
		},
	}}
	data := s.apply(set)
	own, taken := s.zoneOf(data["data-db-0"]), s.zoneOf(data["data-db-1"])
	refusal := s.refused("move pvc/data-db-0 --evict --to-zone "+taken, "could not run afterwards", "anti-affinity",
		unchanged)
	line := s.printed(refusal, "To move it there")
	if strings.Contains(line, own) || strings.Contains(line, taken) {
		s.T().Errorf("only the third zone is free, and the refusal offers: %s", line)
	}
	s.run(0, line+" --dry-run", "log-db-0")
}

func againstHardSpread(s tenant) {
	data := s.apply(spreadOverZones(s.statefulSet(3, appsv1.ParallelPodManagement)))
	s.refused("move pvc/data-db-0 --evict --to-zone "+s.zoneOf(data["data-db-1"]), "could not run afterwards", "spread",
		unchanged)
}

// movePrintedByCheckDrain also shows that the chart's role for operators is enough for check-drain.
func movePrintedByCheckDrain(s tenant) {
	data := s.apply(s.statefulSet(1, appsv1.OrderedReadyPodManagement))
	result := s.run(2, "check-drain --zone "+s.zoneOf(data["data-db-0"]))
	line := regexp.MustCompile(`moorage (move \S+ \S+ -n ` + s.Namespace + ` .*)`).FindStringSubmatch(result.Stdout)
	if line == nil || strings.Contains(result.Stdout, "forbidden") {
		s.T().Fatalf("want a move of both claims, and no missing permission:\n%s", result.Stdout)
	}
	s.run(0, line[1]+" --dry-run", "data-db-0", "log-db-0")
}

func replaceAndUndo(s tenant) {
	owner := &corev1.ConfigMap{ObjectMeta: s.meta("owner")}
	s.Create(owner)
	for _, name := range []string{"source", "target"} {
		claim := s.Claim(name, "1Gi", s.immediate)
		claim.Labels, claim.Annotations = map[string]string{"role": name}, map[string]string{"note": name}
		claim.OwnerReferences = []metav1.OwnerReference{
			*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap")),
		}
		s.Create(claim)
	}
	before := s.bound("source", "target")
	refusal := s.refused("move pvc/source --to target", "--replace", unchanged)
	s.run(0, s.printed(refusal, "To go ahead"), "Done")
	s.waitPlace(before["source"].pv.Spec.CSI.VolumeHandle, "target")
	s.waitPlace(before["target"].pv.Spec.CSI.VolumeHandle, kept)
	s.expectNothingLeftOver()
	s.run(0, "move pvc/target --undo", "Done")
	s.expectAsBefore(before)
}

// otherClaimDeletedAfterPlan deletes a claim that lasts only as long as the pod which the move is about to evict.
func otherClaimDeletedAfterPlan(s tenant) {
	for _, name := range []string{"data", "other"} {
		s.Create(s.Claim(name, "1Gi", s.delayed))
	}
	s.deploy(1, "data", "other")
	before := s.bound("data", "other")
	move := s.startUntilWrite("move pvc/data --to renamed --evict", 1)
	s.Delete(before["other"].claim.DeepCopy())
	result := move.finish()
	s.run(0, s.printed(result, "To restore that claim first"), "Done")
	s.run(0, s.printed(result, "To go back"))
	s.expectAsBefore(before)
}
