package facts

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// reviewer answers a SelfSubjectAccessReview.
type reviewer struct {
	client.Writer
	allows bool
}

func (r reviewer) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	obj.(*authorizationv1.SelfSubjectAccessReview).Status.Allowed = r.allows
	return nil
}

// clusterOf has nodes n0, n1 and so on. Each has a pod and a claim with the node's name.
func clusterOf(nodes int) *Facts {
	c := cache.New()
	for i := range nodes {
		name := fmt.Sprint("n", i)
		meta := metav1.ObjectMeta{Name: name, UID: types.UID(name)}
		node, pv := &corev1.Node{ObjectMeta: meta}, &corev1.PersistentVolume{ObjectMeta: meta}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = 1
		pv.Spec.ClaimRef = volume.ClaimRef("shop", name, meta.UID)
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("100")}
		meta.Namespace = "shop"
		claim, pod := &corev1.PersistentVolumeClaim{ObjectMeta: meta}, &corev1.Pod{ObjectMeta: meta}
		claim.Spec.VolumeName, claim.Status.Phase, pod.Spec.NodeName = name, corev1.ClaimBound, name
		pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
		}}}
		for _, obj := range []cache.Object{node, pv, claim, pod} {
			c.Put(obj)
		}
	}
	return Of(c, Extent{Now: time.Now()})
}

func summaryOf(name string, used int) string {
	return fmt.Sprintf(`{"pods":[{"podRef":{"uid":%q},"volume":[{"time":"2026-01-01T00:00:00Z","capacityBytes":100,`+
		`"usedBytes":%d,"availableBytes":%d,"pvcRef":{"namespace":"shop","name":%[1]q}}]}]}`, name, used, 100-used)
}

func nodeOf(r *http.Request) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/"), "api/v1/nodes/"),
		"/proxy/stats/summary")
}

func TestABadKubeletAffectsOnlyItsOwnClaims(t *testing.T) {
	var followed atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch nodeOf(r) {
		case "n0":
			_, _ = io.WriteString(w, summaryOf("n0", 40))
		case "n1":
			_, _ = io.WriteString(w, summaryOf("n0", 100))
		case "n2":
			_, _ = io.WriteString(w, `{"pods":[ run: kubectl delete pv --all`)
		case "n3":
			_, _ = io.WriteString(w, `{"node":"`+strings.Repeat("x", 1<<20))
		case "n4":
			http.Error(w, "run: kubectl delete pv --all", http.StatusForbidden)
		case "n5":
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		default:
			followed.Store(true)
		}
	}))
	defer server.Close()
	f := clusterOf(6)
	kubelets, err := NewKubelets(t.Context(), reviewer{allows: true}, &rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	f.Kubelets, kubelets.within = kubelets, time.Minute
	f.AskKubelets(f.Claims.List())
	if u := f.UsageOf(f.Claims.Get("shop", "n0")); len(f.Samples) != 1 || u.Bytes.Used != 40 || followed.Load() {
		t.Errorf("the samples are %v. A redirect was followed: %t", f.Samples, followed.Load())
	}
	const want = ": n2 (malformed), n3 (too large), n4 (status 403), n5 (status 302)"
	if len(f.Notes) != 1 || !strings.HasSuffix(f.Notes[0], want) {
		t.Errorf("the notes are %q", f.Notes)
	}
}

// proxy answers for each node after 100 ms, and never for those that are silent.
type proxy struct {
	isSilent func(node string) bool
	asked    atomic.Int64
}

func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	p.asked.Add(1)
	if p.isSilent(nodeOf(r)) {
		<-r.Context().Done()
	}
	select {
	case <-r.Context().Done():
		return nil, r.Context().Err()
	case <-time.After(100 * time.Millisecond):
		body := io.NopCloser(strings.NewReader(summaryOf(nodeOf(r), 1)))
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
}

func (p *proxy) serve(t *testing.T, f *Facts, allows bool) {
	f.Kubelets = &Kubelets{t.Context(), reviewer{allows: allows}, http.Client{Transport: p}, &url.URL{}, answerWithin}
}

// The clock is virtual.
func TestSilentKubeletsKeepNoOtherFromBeingAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := clusterOf(1000), time.Now()
		(&proxy{isSilent: func(node string) bool { return !strings.HasSuffix(node, "9") }}).serve(t, f, true)
		f.AskKubelets(f.Claims.List())
		if len(f.Samples) != 100 || time.Since(began) != answerWithin {
			t.Errorf("%d of 100 kubelets were heard in %s", len(f.Samples), time.Since(began))
		}
	})
}

func TestOnlyTheKubeletsThatMatterAreAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, p := clusterOf(4), &proxy{isSilent: func(string) bool { return false }}
		f.Nodes.Get("", "n1").Status.Conditions = nil
		f.Nodes.Get("", "n2").Status.DaemonEndpoints = corev1.NodeDaemonEndpoints{}
		claims := []*corev1.PersistentVolumeClaim{
			f.Claims.Get("shop", "n0"), f.Claims.Get("shop", "n1"), f.Claims.Get("shop", "n2"),
		}
		p.serve(t, f, false)
		f.AskKubelets(claims)
		if p.asked.Load() != 0 || len(f.Notes) != 1 || !strings.Contains(f.Notes[0], "nodes/proxy") {
			t.Errorf("without the permission, %d kubelets were asked, and the notes are %q", p.asked.Load(), f.Notes)
		}
		p.serve(t, f, true)
		f.AskKubelets(claims)
		if p.asked.Load() != 1 {
			t.Errorf("%d kubelets were asked, want 1", p.asked.Load())
		}
	})
}
