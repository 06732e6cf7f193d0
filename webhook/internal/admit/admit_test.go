package admit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/webhook/internal/admit"
	"moorage.dev/moorage/webhook/internal/register"
	"moorage.dev/moorage/webhook/internal/rule"
)

const (
	pinnedPod = `{"metadata": {"name": "app"}, "spec": {"nodeName": "b1", "volumes": [{"name": ` +
		`"v", "persistentVolumeClaim": {"claimName": "data"}}]}}`
	claims = "persistentvolumeclaims"
)

func parse[T any](format string, args ...any) *T {
	object := new(T)
	if err := json.Unmarshal(fmt.Appendf(nil, format, args...), object); err != nil {
		panic(err)
	}
	return object
}

func volume(name, zone string) *corev1.PersistentVolume {
	return parse[corev1.PersistentVolume](`{"metadata": {"name": %q, "labels": {"topology.kubernetes.io/zone": %q}},
		"spec": {"claimRef": {"namespace": "shop", "name": "data", "uid": "1"}, "csi": {"driver": "ebs.csi.aws.com",
			"volumeHandle": "vol-%[1]s"}}}`, name, zone)
}

func claim(volume string) *corev1.PersistentVolumeClaim {
	return parse[corev1.PersistentVolumeClaim](
		`{"metadata": {"namespace": "shop", "name": "data", "uid": "1"}, "spec": {"volumeName": %q}}`, volume)
}

// options have a cache in which pinnedPod's node is outside its disk's zone. Live reads find the same, but for the
// news.
func options(news ...cache.Object) admit.Options {
	cluster := cache.New(volume("a", "a"), claim("a"),
		parse[corev1.Node](`{"metadata": {"name": "b1", "labels": {"topology.kubernetes.io/zone": "b"}}}`),
		parse[storagev1.StorageClass](`{"metadata": {"name": "gp3"}, "provisioner": "ebs.csi.aws.com"}`))
	settings := &config.Run{Cloud: config.AWS, Duties: []config.Duty{config.Provision}}
	return admit.Options{
		Rules: rule.Rules{Cluster: cluster, Settings: settings, Scheduler: func() string { return "second" }}, Enforce: true,
		Log:          logr.Discard(),
		Answer:       func(phase register.Phase) string { return string(phase) },
		Authenticate: func(_ context.Context, _ register.Phase, path string) bool { return path != "/stranger/validate" },
		ReadStatefulSet: func(context.Context, types.NamespacedName) (*appsv1.StatefulSet, error) {
			return parse[appsv1.StatefulSet](`{"metadata": {"name": "db", "annotations": {"moorage.dev/size": "5Gi"}},
				"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}`), nil
		},
		Read: func(_ context.Context, live cache.Live, refs ...cache.Ref) error {
			for _, object := range news {
				if slices.Contains(refs, cache.RefOf(object)) {
					cluster.Put(object)
				}
			}
			for _, ref := range refs {
				live[ref] = ""
			}
			return nil
		},
	}
}

func review(operation admissionv1.Operation, resource, object string) string {
	group := ""
	if resource == "storageclasses" {
		group = storagev1.GroupName
	}
	return fmt.Sprintf(
		`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "7", "operation": %q,
		"resource": {"group": %q, "version": "v1", "resource": %q}, "namespace": "shop", "object": %s}}`,
		operation, group, resource, object)
}

// post returns no response unless the status is 200.
func post(
	t *testing.T, o admit.Options, path, body string,
) (*httptest.ResponseRecorder, *admissionv1.AdmissionResponse) {
	t.Helper()
	recorder := httptest.NewRecorder()
	admit.New(o).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	if recorder.Code != http.StatusOK {
		return recorder, nil
	}
	var reply admissionv1.AdmissionReview
	if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || reply.Response == nil {
		t.Fatalf("the answer %q is no review: %v", recorder.Body, err)
	}
	return recorder, reply.Response
}

func TestRefusalNeedsConfirming(t *testing.T) {
	unreadable, lenient := options(), options()
	unreadable.Read = func(context.Context, cache.Live, ...cache.Ref) error { return errors.New("etcd is down") }
	lenient.Enforce = false
	for _, c := range []struct {
		name      string
		options   admit.Options
		operation admissionv1.Operation
		allowed   bool
		warnings  int
	}{
		{"confirmed", options(), admissionv1.Create, false, 0},
		{"the volume has moved", options(volume("a", "b")), admissionv1.Create, true, 0},
		{"the claim has another volume in the right zone", options(claim("b"), volume("b", "b")),
			admissionv1.Create, true, 0},
		{"the API server cannot be read", unreadable, admissionv1.Create, true, 1},
		{"--admission=warn", lenient, admissionv1.Create, true, 1},
		{"update", options(), admissionv1.Update, true, 0},
		{"delete", options(), admissionv1.Delete, true, 0},
	} {
		_, response := post(t, c.options, "/validate", review(c.operation, "pods", pinnedPod))
		if response.UID != "7" || response.Allowed != c.allowed || len(response.Warnings) != c.warnings {
			t.Errorf("%s: the response is %v, want allowed=%t with %d warnings", c.name, response, c.allowed, c.warnings)
		}
	}
}

func TestBadRequests(t *testing.T) {
	for _, c := range []struct {
		path, body string
		status     int
		says       string
	}{
		{"/", "", http.StatusNotFound, "/validate"},
		{"/stranger/validate", review(admissionv1.Create, "pods", pinnedPod), http.StatusForbidden, "only the API server"},
		{"/mutate", "", http.StatusBadRequest, "JSON"},
		{"/mutate", strings.Repeat("[", 1<<20), http.StatusBadRequest, "JSON"},
		{"/mutate", `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`, http.StatusBadRequest,
			"with a request"},
		{"/behind/a/proxy/validate", review(admissionv1.Create, "pods", `{"spec": 1}`), http.StatusBadRequest,
			"request.object"},
		{"/validate", review(admissionv1.Create, "pods", "null"), http.StatusBadRequest, "request.object"},
		{"/validate", strings.Repeat(" ", 8<<20+1), http.StatusRequestEntityTooLarge, "8388608 bytes"},
	} {
		if got, _ := post(t, options(), c.path, c.body); got.Code != c.status ||
			!strings.Contains(got.Body.String(), c.says) {
			t.Errorf("%s with %.40q: got %d %q, want %d and %q", c.path, c.body, got.Code, got.Body, c.status, c.says)
		}
	}
}

func TestAnnotationsNeverGetAnObjectRefused(t *testing.T) {
	full := fmt.Sprintf(`{"metadata": {"annotations": {"a": %q}}}`, strings.Repeat("x", 256<<10-10))
	if _, response := post(t, options(), "/mutate", review(admissionv1.Create, claims, full)); response.Patch != nil {
		t.Errorf("a claim whose annotations are at their size limit gets the patch %s", response.Patch)
	}
}

func TestAReplicaGrowsOnlyIfTheVolumesWereRead(t *testing.T) {
	const created = `{"metadata": {"name": "data-db-0", "managedFields": [{"manager": "kube-controller-manager",
		"fieldsV1": {"f:spec": {"f:accessModes": {}}}}]},
		"spec": {"storageClassName": "gp3", "resources": {"requests": {"storage": "1Gi"}}}}`
	unreadable := options()
	unreadable.Read = func(context.Context, cache.Live, ...cache.Ref) error { return errors.New("timed out") }
	for grows, o := range map[bool]admit.Options{true: options(), false: unreadable} {
		_, response := post(t, o, "/mutate", review(admissionv1.Create, claims, created))
		if !response.Allowed || strings.Contains(string(response.Patch), `"5Gi"`) != grows {
			t.Errorf("the claim should grow: %t, and the patch is %s", grows, response.Patch)
		}
	}
}
