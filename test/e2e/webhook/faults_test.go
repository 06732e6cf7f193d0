package webhook_test

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

func staleCache(t *testing.T, b *bed.Bed) {
	claim, _ := boundClaim(b, "data", bed.ZoneA)
	pod := b.PodOn(bed.NodeB1, "pinned", claim.Name)
	wantRefused(b, pod, bed.ZoneA)

	unreadable := b.Proxy.Fail(apiproxy.Match{Verb: apiproxy.Get, Resource: "persistentvolumes"},
		http.StatusInternalServerError)
	wantWarned(b, pod, bed.ZoneA)
	unreadable.Lift()

	defer b.Proxy.FreezeWatch("persistentvolumes").Lift()
	defer b.Proxy.FreezeWatch("persistentvolumeclaims").Lift()
	b.Delete(claim)
	b.WaitGone(claim)
	if a := try(b, pod); a.err != nil {
		t.Errorf("a pod was refused for a claim that only the cache still has: %s", a)
	}
}

func warnMode(t *testing.T, b *bed.Bed) {
	boundClaim(b, "data", bed.ZoneA)
	pod := b.PodOn(bed.NodeB1, "pinned", "data")
	b.Must(b.Moorage.Stop())
	b.Must(b.Moorage.Start("--admission=warn"))
	wantWarned(b, pod, "spec.nodeName", bed.ZoneA)
	b.Create(pod)

	// What could not be created any more can still be changed and deleted.
	b.Must(b.Moorage.Restart("--admission=enforce"))
	wantRefused(b, b.PodOn(bed.NodeB1, "another", "data"), "spec.nodeName")
	b.Update(pod, func() { pod.Labels = map[string]string{"changed": "yes"} })
	b.Delete(pod)
	if count, err := b.Moorage.Metric("moorage_admissions_total", `resource="other"`); err != nil || count > 0 {
		t.Errorf("the webhook was asked about %v updates or deletes (error %v), want none", count, err)
	}
}

func everyReplicaDown(t *testing.T, b *bed.Bed) {
	b.Moorage.Kill()
	registration := validating()
	b.Get(registration)
	if len(registration.Webhooks) == 0 {
		t.Fatal("the webhook is no longer registered, so this would prove nothing")
	}
	b.Must(b.Client.Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "cold-start"}}))
	system, own := b.Pod("cold-start", "data"), b.Pod("cold-start", "data")
	system.Namespace, system.Spec.ServiceAccountName = metav1.NamespaceSystem, "cold-start"
	own.Namespace = bed.SystemNamespace
	b.Create(system, own, b.Pod("no-claim"), b.Class("new"))

	claim, _ := boundClaim(b, "data", bed.ZoneA)
	pod := b.PodOn(bed.NodeB1, "pinned", "data")
	wantUntouched(b, pod)
	b.Delete(claim)
	b.WaitGone(claim)
}
