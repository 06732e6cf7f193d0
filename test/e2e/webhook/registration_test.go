package webhook_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
)

func wantUnready(b *bed.Bed, replica *bed.Moorage, why string) {
	b.T().Helper()
	b.Eventually("the replica to be unready over "+why, func() error {
		_, err := process.Get(b.T().Context(), http.DefaultClient, replica.HealthURL()+"/readyz/webhook")
		switch {
		case err == nil:
			return errors.New("it is ready")
		case strings.Contains(err.Error(), why):
			return nil
		default:
			return err
		}
	})
}

func notReadyUntilCalled(_ *testing.T, b *bed.Bed) {
	absent := called(b)
	replica := b.Replica("--webhook-url=" + absent.Flag("webhook-url"))
	b.Must(replica.Launch())
	wantUnready(b, replica, "does not call the webhook")
	b.Must(absent.Start())
	b.Must(replica.WaitReady())
}

// A Service has no endpoint until a pod is ready. Here it does not exist until then, and leads to loopback afterwards.
func coldStartBehindService(_ *testing.T, b *bed.Bed) {
	replica := b.Replica("--webhook-url=")
	_, port, err := net.SplitHostPort(replica.Flag("webhook-bind-address"))
	b.Must(err)
	b.Must(replica.Start("--webhook-service-port=" + port))
	wantUntouched(b, doubtful(b))

	b.Create(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-webhook"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	})
	wantCalled(b)
	b.Until("the replica to see that it is called",
		func() bool { return strings.Contains(replica.Log(), "the API server calls the webhook") })
}

func rolloutChangesSettings(t *testing.T, b *bed.Bed) {
	old, next := called(b), called(b, "--webhook-exempt-namespaces=legacy")
	b.Must(old.Start())
	b.Must(next.Start())
	registration := validating()
	b.Get(registration)
	if exempt := registration.Webhooks[0].NamespaceSelector.MatchExpressions[0].Values; !slices.Contains(exempt,
		"legacy") {
		t.Errorf("the exempt namespaces are %q, want those of the replica that started last", exempt)
	}
	if registration.Generation != 2 {
		t.Errorf("the registration has been written %d times, want once by each replica", registration.Generation)
	}
}

// No API server sends a field that it does not know, so this speaks to the webhook itself.
func unknownFieldsAreKept(t *testing.T, b *bed.Bed) {
	replica := called(b)
	b.Must(replica.Start())
	const claim = `{"metadata": {"name": "data", "future": 1%s}, "spec": {"storageClassName": "fast", "future": {"big": ` +
		`9007199254740993}}}`
	before := fmt.Sprintf(claim, "")
	review := fmt.Sprintf(
		`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1", "operation": "CREATE",
			"future": true,
		"resource": {"version": "v1", "resource": "persistentvolumeclaims"}, "namespace": "shop", "object": %s}}`, before)

	apiServer := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(caBundle(b))}}
	response, err := apiServer.Post(b.WebhookURL("mutate"), "application/json", strings.NewReader(review))
	b.Must(err)
	defer response.Body.Close()
	var reply admissionv1.AdmissionReview
	b.Must(json.NewDecoder(response.Body).Decode(&reply))
	patch, err := jsonpatch.DecodePatch(reply.Response.Patch)
	b.Must(err)
	after, err := patch.Apply([]byte(before))
	b.Must(err)
	want := fmt.Sprintf(claim,
		`, "annotations": {"moorage.dev/class": "fast", "moorage.dev/class-reason": "named by spec.storageClassName"}`)
	if !jsonpatch.Equal(after, []byte(want)) {
		t.Errorf("the patched claim is %s, want %s", after, want)
	}
}
