// Package resize_test runs moorage resize and the webhook against a real API server and the real StatefulSet
// controller. The tests play the resizer, and the kubelet's part of a resize.
package resize_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

func TestResize(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		Cloud: ec2.New(), Proxy: true, Flags: []string{"--duties=bind,provision,attach,undelete"},
		Controllers: &cluster.Controllers{Unthrottled: true, More: []string{"resourcequota-controller"}},
	})
	bed.AtMost(6, t, shared, newTenant, commandCases, replicaCases, ownerCases)

	// These affect every namespace.
	t.Run("a pause holds it", func(t *testing.T) { pauseHolds(newTenant(t, shared.For(t))) })
	t.Run("the cache lacks a reservation", func(t *testing.T) { staleCache(newTenant(t, shared.For(t))) })
	t.Run("no Moorage runs", func(t *testing.T) { withoutMoorage(newTenant(t, shared.For(t))) })
}

var commandCases = map[string]func(tenant){
	"a StatefulSet":                  wholeStatefulSet,
	"refusals":                       refusals,
	"errors and an interruption":     errorsAndInterruption,
	"a replica is created meanwhile": replicaCreatedMeanwhile,
}

func wholeStatefulSet(s tenant) {
	manifest := s.statefulSet(3, "data", "log")
	manifest.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 1}
	manifest.Annotations = map[string]string{growth.AnnSize: "LOG = 2 GiB"}
	set := s.createSet(manifest)
	s.expectSize("log-db-1", "2Gi", "2Gi")
	s.scale(set, 2)
	backup := s.Claim("data-db-2024", "1Gi", s.class.Name)
	backup.Labels = set.Spec.Selector.MatchLabels
	s.Must(s.Client.Create(s.T().Context(), backup, byHand))
	pods, uid, generation := s.awaitPods(2), set.UID, set.Generation

	s.refuse("resize sts/db --size 5Gi", "several claim templates: data, log")
	s.changeNothing(0, "resize sts/db --template data --size 5Gi --dry-run", `"data-db-3" grows from 1Gi to 5Gi`)
	s.playResizer()
	s.run(0, "resize StatefulSet DB --template Data --size 5gib",
		"have at least 5Gi: data-db-1, data-db-2.", "when a pod next mounts it: data-db-3",
		`"data-db-2024" is not resized`, `New replicas of StatefulSet "db" start at 5Gi`)
	s.expectSize("data-db-1", "5Gi", "5Gi")
	s.expectSize("data-db-3", "5Gi", "1Gi")
	s.expectSize("log-db-2", "2Gi", "2Gi")
	s.Get(set)
	if set.UID != uid || set.Generation != generation || !slices.Equal(pods, s.awaitPods(2)) {
		s.T().Errorf("the StatefulSet or its pods have changed")
	}
	if sizes := s.describeSizes(); set.Annotations[growth.AnnSize] != "data=5Gi,log=2Gi" || sizes[backup.Name] != "1Gi" {
		s.T().Errorf("the sizes are %v", sizes)
	}
	s.Expect(0, []string{"history", "pvc/data-db-2", "-n", s.Namespace}, "grow-disk", "from 1Gi to 5Gi")

	s.scale(set, 4)
	s.expectSize("data-db-4", "5Gi", "5Gi")
	s.run(0, "resize sts/db --template data --size 5Gi", "data-db-1, data-db-2, data-db-3, data-db-4.")
	s.run(0, "resize data-db-1 --size 6Gi", `New replicas of StatefulSet "db" still start at 5Gi`)
}

func refusals(s tenant) {
	set := s.createSet(s.statefulSet(2, "data"))
	s.refuse("resize sts/db --size 500Mi", `"data-db-0" has 1Gi, and a disk cannot shrink`)
	s.refuse("resize sts/db --size 200Ti", "largest size")
	s.refuse("resize pvc/data-db-0 pvc/other --size 5Gi", `no claim "other"`)

	// Each claim alone would fit, so a dry run would pass.
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "team"}}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("9Gi")}
	s.Create(quota)
	s.WaitFor(quota, "to be counted", func() bool { return len(quota.Status.Used) > 0 })
	s.refuse("resize sts/db --size 5Gi", `ResourceQuota "team" lets claim "data-db-1" grow only to 4Gi`)

	last := s.Claim("data-db-1", "1Gi", "")
	lift := s.Refuse(bed.Refusal{
		Operation: admissionv1.Update, Resource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		When: fmt.Sprintf("request.namespace == %q && request.name == %q && object.spec.resources != "+
			"oldObject.spec.resources", s.Namespace, last.Name),
		Message: "ask the storage team",
		DryRun: func() error {
			s.Get(last)
			growth.Raise(last, 2<<30)
			return s.Client.Update(s.T().Context(), last, client.DryRunAll)
		},
	})
	s.refuse("resize sts/db --size 2Gi", `would refuse to resize claim "data-db-1"`, "ask the storage team")
	lift()

	s.Update(set, func() { set.Annotations = map[string]string{growth.AnnSize: "data=200"} })
	s.refuse("resize sts/db --size 2Gi", growth.AnnSize, "has no unit")
	s.Update(s.class, func() { s.class.AllowVolumeExpansion = nil })
	s.refuse("resize pvc/data-db-0 --size 2Gi", "does not allow expansion")
}

func errorsAndInterruption(s tenant) {
	claim := s.createClaim("data")
	command := s.start("resize pvc/data --size 900Gi")
	command.await("data: waiting for the resizer to start")
	command.Signal(os.Interrupt)
	command.awaitExit(false, "interrupted", "To carry on: moorage resize pvc/data -n "+s.Namespace+" --size 900Gi")
	s.refuse("resize pvc/data --size 9Gi", "already being resized to 900Gi")

	const resizeError = corev1.PersistentVolumeClaimControllerResizeError
	s.UpdateStatus(claim, func() {
		setStage(claim, corev1.PersistentVolumeClaimControllerResizeInProgress, resizeError,
			"over the\naccount's \x1b[2Jlimit")
	})
	s.run(1, "resize pvc/data --size 900Gi --timeout 1s", "gave up", `over the account's \x1b[2Jlimit`, "moorage explain")

	command = s.start("resize pvc/data --size 9Gi")
	command.await("in place of its failed request for 900Gi", "data: waiting for the resizer to start")
	pv := s.expectSize("data", "9Gi", "1Gi")
	s.Get(claim)
	s.Update(pv, func() { pv.Spec.Capacity = claim.Spec.Resources.Requests })
	s.UpdateStatus(claim, func() { setStage(claim, corev1.PersistentVolumeClaimNodeResizeInProgress, "", "") })
	pod := s.Pod("data")
	s.Get(pod)
	s.Create(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: s.Namespace, Name: "resize"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: s.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning, Reason: "VolumeResizeFailed", LastTimestamp: metav1.Now(),
		Message: fmt.Sprintf("NodeExpandVolume failed for volume %q: resize2fs: bad superblock", pv.Name),
	})
	command.await("Waiting for the kubelet", "bad superblock")
	s.playResizer()
	command.awaitExit(true, "Done")
	s.expectSize("data", "9Gi", "9Gi")
}

// replicaCreatedMeanwhile is in a namespace that the webhook does not see.
func replicaCreatedMeanwhile(s tenant) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Update(namespace, func() { namespace.Labels["moorage.dev/admission"] = "skip" })
	set := s.createSet(s.statefulSet(1, "data"))
	command := s.start("resize sts/db --size 3Gi")
	command.await("no Moorage webhook", "data-db-0: waiting")
	s.scale(set, 2)
	s.playResizer()
	command.awaitExit(true, "created while this command ran", "data-db-0, data-db-1.")
	s.expectSize("data-db-1", "3Gi", "3Gi")
}

func pauseHolds(s tenant) {
	s.createSet(s.statefulSet(1, "data"))
	s.Expect(0, []string{"pause"})
	s.refuse("resize sts/db --size 2Gi", "paused", "moorage resume")
	s.Expect(0, []string{"resume"})
	pauseBeginsAfterChecks(s)
	s.run(0, "resize sts/db --size 2Gi --no-wait", "still being resized: data-db-0")
	s.expectSize("data-db-0", "2Gi", "1Gi")
}

func withoutMoorage(s tenant) {
	s.createSet(s.statefulSet(1, "data"))
	s.Must(s.Moorage.Stop())
	s.playResizer()
	s.run(0, "resize sts/db --size 2Gi", "no Moorage webhook", "Done")
	s.expectSize("data-db-0", "2Gi", "2Gi")
}

// pauseBeginsAfterChecks holds the command's last check until the pause is stored.
func pauseBeginsAfterChecks(s tenant) {
	routed := s
	routed.kubeconfig = s.Kubeconfig(s.Proxy.Route(s.Operator()))
	held := s.Proxy.Hold(apiproxy.Match{
		Verb: apiproxy.Patch, Namespace: s.Namespace, When: func(r apiproxy.Request) bool { return r.DryRun },
	})
	command := routed.start("resize pvc/data-db-0 --size 2Gi")
	s.Until("the command's dry run", held.Reached)
	s.Expect(0, []string{"pause"})
	held.Lift()
	command.awaitExit(false, "paused", "holds this step")
	s.expectSize("data-db-0", "1Gi", "1Gi")
	s.Expect(0, []string{"resume"})
}
