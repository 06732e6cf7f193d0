// Package admission_test measures how long the built binary takes to answer an admission review, over TLS on loopback.
package admission_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

var (
	size  = flag.Int("size", 5000, "how many nodes, and how many bound claims, the cluster has")
	limit = flag.Duration("limit", time.Millisecond,
		"the highest median that passes, for a review that needs no live read")
)

func BenchmarkAdmission(tb *testing.B) {
	b := bed.Start(tb, bed.Options{NoMoorage: true, NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{}})
	class := b.DelayedClass("gp3")
	class.Provisioner = string(cloud.EBS)
	b.Create(class)
	populate(b)
	b.Must(b.Moorage.Start("--components=webhook"))
	post := connect(b)

	// Dry runs give the objects their defaults and managedFields, and so the size that an API server sends.
	pod, claim := b.Pod("app", "data-0", "data-3"), b.Claim("new", "1Gi", class.Name)
	for i := range 20 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env,
			corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of usual length"})
	}
	for _, object := range []client.Object{pod, claim} {
		b.Must(b.Client.Create(tb.Context(), object, client.DryRunAll))
		object.SetAnnotations(nil)
	}
	pinned := pod.DeepCopy()
	pinned.Spec.NodeName = "node-1"

	var floor time.Duration
	for _, c := range []struct {
		name, path, resource string
		object               client.Object
		says                 string
		limited              bool
	}{
		{"floor", "/validate", "services", pod, `"allowed":true`, false}, // Nothing but TLS, HTTP and the review's envelope.
		{"mutate-pod", "/mutate", "pods", pod, `"patch"`, true},
		{"validate-pod", "/validate", "pods", pod, `"allowed":true}`, true},
		{"mutate-claim", "/mutate", "persistentvolumeclaims", claim, `"patch"`, true},
		{"validate-claim", "/validate", "persistentvolumeclaims", claim, `"allowed":true}`, true},
		{"refuse-pod-after-live-reads", "/validate", "pods", pinned, `"allowed":false`, false},
	} {
		body := review(b, c.resource, c.object)
		tb.Run(c.name, func(tb *testing.B) {
			var times []time.Duration
			for tb.Loop() {
				start := time.Now()
				answer, err := post(c.path, body)
				times = append(times, time.Since(start))
				if err != nil || !bytes.Contains(answer, []byte(c.says)) {
					tb.Fatalf("the answer is %s (error %v), want %s", answer, err, c.says)
				}
			}
			slices.Sort(times)
			median := times[len(times)/2]
			tb.ReportMetric(float64(median.Microseconds()), "µs-median")
			tb.ReportMetric(float64(times[len(times)*99/100].Microseconds()), "µs-p99")
			if c.name == "floor" {
				floor = median
			} else if floor > 0 {
				tb.ReportMetric(float64(median)/float64(floor), "x-floor")
			}
			if c.limited && median >= *limit {
				tb.Errorf("the median is %s, want under %s", median, *limit)
			}
		})
	}
}

// populate spreads nodes and bound claims over three zones.
func populate(b *bed.Bed) {
	ctx := b.T().Context()
	measure.Together(b, max(*size, 4), func(i int) error {
		name, zone := fmt.Sprint("data-", i), fmt.Sprintf("us-east-1%c", 'a'+i%3)
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Name: fmt.Sprint("node-", i), Labels: map[string]string{corev1.LabelTopologyZone: zone},
			},
		}
		claim, pv := b.Claim(name, "1Gi", ""), b.CSIVolume(name, "1Gi", "", string(cloud.EBS))
		claim.Spec.VolumeName, pv.Spec.CSI.VolumeHandle = pv.Name, fmt.Sprintf("vol-%017x", i)
		pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelTopologyZone, zone)
		if err := errors.Join(b.Client.Create(ctx, node), b.Client.Create(ctx, claim)); err != nil {
			return err
		}
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		return b.Client.Create(ctx, pv)
	})
}

func connect(b *bed.Bed) (post func(path string, body []byte) ([]byte, error)) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-webhook-tls"}}
	b.Get(secret)
	roots := x509.NewCertPool()
	urls := map[string]string{"/mutate": b.WebhookURL("mutate"), "/validate": b.WebhookURL("validate")}
	roots.AppendCertsFromPEM(secret.Data["ca.crt"])
	apiServer := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	return func(path string, body []byte) ([]byte, error) {
		response, err := apiServer.Post(urls[path], runtime.ContentTypeJSON, bytes.NewReader(body))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		return io.ReadAll(response.Body)
	}
}

func review(b *bed.Bed, resource string, object client.Object) []byte {
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: "1", Operation: admissionv1.Create, Namespace: object.GetNamespace(),
			Resource: metav1.GroupVersionResource{Version: "v1", Resource: resource},
			Object:   runtime.RawExtension{Object: object},
		},
	})
	b.Must(err)
	return body
}
