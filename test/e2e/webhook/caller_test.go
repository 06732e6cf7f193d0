package webhook_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
)

const madeUpReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1",
	"operation": "CREATE",
	"resource": {"version": "v1", "resource": "persistentvolumeclaims"}, "namespace": "shop",
		"object": {"metadata": {"name": "data"}}}}`

// awaitStatus posts a review straight to a replica until that answers with this status.
func awaitStatus(b *bed.Bed, replica *bed.Moorage, urlPath string, status int) {
	b.T().Helper()
	caller := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(caBundle(b)), DisableKeepAlives: true}}
	b.Eventually(fmt.Sprintf("%s to get status %d", urlPath, status), func() error {
		address := "https://" + replica.Flag("webhook-bind-address") + urlPath
		response, err := caller.Post(address, "application/json", strings.NewReader(madeUpReview))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != status {
			return fmt.Errorf("the answer is %d: %s", response.StatusCode, body)
		}
		return nil
	})
}

func registeredPath(b *bed.Bed, phase string) string {
	address, err := url.Parse(b.WebhookURL(phase))
	b.Must(err)
	return address.Path
}

func onlyTheAPIServerIsAnswered(t *testing.T, b *bed.Bed) {
	replicas := together(b, 2)
	first := registeredPath(b, "mutate")
	for _, replica := range replicas {
		awaitStatus(b, replica, "/mutate", http.StatusForbidden)
		awaitStatus(b, replica, first, http.StatusOK)
	}
	awaitStatus(b, replicas[0], "/validate", http.StatusForbidden)

	b.Tool("kubectl", "annotate", "mutatingwebhookconfiguration/moorage", "validatingwebhookconfiguration/moorage",
		"moorage.dev/fingerprint-")
	b.Until("the token to be replaced", func() bool { return registeredPath(b, "mutate") != first })
	second := registeredPath(b, "mutate")
	for _, replica := range replicas {
		awaitStatus(b, replica, second, http.StatusOK)
		awaitStatus(b, replica, first, http.StatusForbidden)
	}

	// With this policy, the API server shows the URL to any user whose request cannot reach the webhook.
	registration := mutating()
	b.Update(registration, func() { registration.Webhooks[1].FailurePolicy = new(admissionv1.Fail) })
	b.Until("the exposed token to be replaced", func() bool { return registeredPath(b, "mutate") != second })
	wantCalled(b)

	for _, replica := range replicas {
		metrics, err := replica.Metrics()
		b.Must(err)
		health, err := process.Get(t.Context(), http.DefaultClient, replica.HealthURL()+"/readyz?verbose")
		b.Must(err)
		for _, used := range []string{first, second, registeredPath(b, "mutate"), registeredPath(b, "validate")} {
			if strings.Contains(replica.Log()+metrics+health, path.Base(path.Dir(used))) {
				t.Errorf("the log, the metrics or the health page has the token of %s", used)
			}
		}
	}
}

// A tenant can name another's volume in a claim, and another's disk in a pod.
func otherNamespacesAreNotNamed(t *testing.T, b *bed.Bed) {
	other := b.For(t)
	_, pv := boundClaim(other, "payroll", bed.ZoneA)
	other.Create(other.PodOn(bed.NodeA1, "payroll-db", "payroll"))

	inline := b.PodOn(bed.NodeA2, "inline")
	inline.Spec.Volumes = []corev1.Volume{{Name: "disk", VolumeSource: corev1.VolumeSource{
		AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: pv.Spec.CSI.VolumeHandle},
	}}}
	naming := b.Claim("naming", "1Gi", "")
	naming.Spec.VolumeName = pv.Name
	b.Create(naming)
	for _, a := range []*answer{
		await(b, inline, "told of the holder", func(a *answer) bool { return a.warns("a pod of another namespace") }),
		await(b, b.PodOn(bed.NodeB1, "through-claim", naming.Name), "annotated", (*answer).annotated),
		await(b, b.Pod("near-name", "payrol"), "warned of", func(a *answer) bool { return a.warns("does not exist") }),
	} {
		said := a.String()
		learnsDisk := a.object.GetName() != inline.Name && strings.Contains(said, pv.Spec.CSI.VolumeHandle)
		if learnsDisk || strings.Contains(said, "payroll") {
			t.Errorf("pod %q is told of another namespace: %s", a.object.GetName(), said)
		}
	}
}
