package extender

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

var malformed = []struct {
	verb       verb
	body, says string
}{
	{verbFilter, ``, "not the JSON"},
	{verbFilter, `{"Pod":{},"NodeNames":[]} more`, "not the JSON"},
	{verbFilter, `{"Pod":{},"NodeNames":"a1"}`, "NodeNames"},
	{verbFilter, `{"Pod":{"spec":` + strings.Repeat("[", 20_000), "depth"},
	{verbFilter, `null`, "no Pod"},
	{verbFilter, `{"Pod":{}}`, "neither"},
	{verbFilter, `{"Pod":{},"Nodes":{"items":[null]}}`, "null"},
	{verbPrioritize, `{"Pod":null,"NodeNames":["a1"]}`, "no Pod"},
	{verbPrioritize, `{"Pod":{},"Nodes":{"items":[{}]}}`, "no name"},
	{verbPreempt, `{}`, "no Pod"},
	{verbPreempt, `{"Pod":{}}`, "neither"},
	{verbPreempt, `{"Pod":{},"NodeNameToMetaVictims":{"a1":null}}`, "null"},
	{verbPreempt, `{"Pod":{},"NodeNameToMetaVictims":{"a1":{"Pods":[null]}}}`, "null"},
	{verbPreempt, `{"Pod":{},"NodeNameToVictims":{"a1":{"Pods":[null]}}}`, "no UID"},
	{verbBind, `{}`, "PodNamespace"},
	{verbBind, `{"PodNamespace":"shop","PodName":"../app","Node":"a1"}`, "PodName"},
	{verbBind, `{"PodNamespace":"shop","PodName":"app"}`, "Node"},
}

func wantReply(t *testing.T, reply *httptest.ResponseRecorder, status int, says string) {
	t.Helper()
	if reply.Code != status || !strings.Contains(reply.Body.String(), says) {
		t.Errorf("got %d %.200q, want %d %q", reply.Code, reply.Body, status, says)
	}
}

func TestMalformedBodies(t *testing.T) {
	r := newRig(t)
	for _, test := range malformed {
		wantReply(t, r.post(test.verb, []byte(test.body)), http.StatusBadRequest, test.says)
	}
	wantReply(t, r.post(verbFilter, []byte("{\r\n\"pod\":{}, \"nodenames\":[\"a1\"]}\r\n")), http.StatusOK,
		`"NodeNames":["a1"]`)
}

func TestBindAloneNeedsAClientCertificate(t *testing.T) {
	handler := newRig(t).handler(true)
	for v, status := range map[verb]int{verbBind: http.StatusForbidden, verbFilter: http.StatusBadRequest} {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "https://127.0.0.1/"+string(v), nil))
		wantReply(t, reply, status, string(v))
	}
}

// endless is a body that never ends.
type endless struct{}

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }

func TestLimits(t *testing.T) {
	r := newRig(t)
	send := func(method string, body io.Reader, length int64) *httptest.ResponseRecorder {
		request, reply := httptest.NewRequest(method, "/filter", body), httptest.NewRecorder()
		request.ContentLength = length
		r.handler(false).ServeHTTP(reply, request)
		return reply
	}
	wantReply(t, send(http.MethodPost, nil, maxBody+1), http.StatusRequestEntityTooLarge, "64 MiB")
	wantReply(t, send(http.MethodPost, endless{}, -1), http.StatusRequestEntityTooLarge, "64 MiB")
	wantReply(t, send(http.MethodGet, nil, 0), http.StatusMethodNotAllowed, "")
	wantReply(t, r.post(verbFilter, []byte(`{"Pod":{`+strings.Repeat(" ", maxPodBytes)+`},"NodeNames":[]}`)),
		http.StatusBadRequest, "3 MiB")
	wantReply(t, r.post(verbFilter, []byte(`{"Pod":{},"NodeNames":["n"`+strings.Repeat(`,"n"`, maxNodes)+`]}`)),
		http.StatusBadRequest, "100000 nodes")

	r.ready.Store(false)
	wantReply(t, r.post(verbFilter, nil), http.StatusServiceUnavailable, "caches")
}

// FuzzHandlers wants a 400 or an answer that the scheduler can use, whatever the body.
func FuzzHandlers(f *testing.F) {
	for _, test := range malformed {
		f.Add([]byte(test.body[:min(len(test.body), 100)]))
	}
	pod := pt.Pod("app", "data", "later", "x")
	f.Add(encode(f, extenderv1.ExtenderArgs{Pod: pod, NodeNames: &everyNode}))
	f.Add(encode(f, extenderv1.ExtenderBindingArgs{
		PodNamespace: pod.Namespace, PodName: pod.Name, PodUID: pod.UID, Node: "a1",
	}))
	f.Add(
		[]byte(
			`{"Pod":{"spec":{"volumes":[{"name":"a","awsElasticBlockStore":{"volumeID":"aws://us-east-1a/vol-x"}},
				{"cinder":{}},{"ephemeral":{}}]}},
		"Nodes":{"items":[{"metadata":{"name":"a1"}},{"metadata":{"name":"new"}}]},"NodeNameToMetaVictims":{"a1":{"Pods":[
			{"UID":"uid-x"}]}}}`))
	f.Add(
		[]byte(
			`{"Pod":{"spec":{"volumes":[{"persistentVolumeClaim":{}},{"iscsi":{}},{"azureDisk":{}},{"azureFile":{}},
				{"gcePersistentDisk":{}},
		{"vsphereVolume":{}},{"portworxVolume":{}}]}},"NodeNames":["a1","a1"],"NodeNameToVictims":{"a1":{"Pods":[
			{"metadata":{"uid":"u"}}]}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		r := newRig(t, tenant("a1", "x"), pt.Objects{pod, pt.Class("c", cloud.EBS), pt.Claim("later", "c")})
		for _, v := range []verb{verbFilter, verbPrioritize, verbPreempt, verbBind} {
			reply := r.post(v, body)
			if reply.Code != http.StatusBadRequest && (reply.Code != http.StatusOK || !json.Valid(reply.Body.Bytes())) {
				t.Fatalf("%s: %d %s", v, reply.Code, reply.Body)
			}
			var scores extenderv1.HostPriorityList
			outOfRange := func(p extenderv1.HostPriority) bool { return p.Score < 0 || p.Score > extenderv1.MaxExtenderPriority }
			if json.Unmarshal(reply.Body.Bytes(), &scores) == nil && slices.ContainsFunc(scores, outOfRange) {
				t.Fatalf("%s: %s", v, reply.Body)
			}
		}
	})
}
