package apiproxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Verb is a Kubernetes API verb.
type Verb string

// The verbs.
const (
	Get    Verb = "get"
	List   Verb = "list"
	Watch  Verb = "watch"
	Create Verb = "create"
	Update Verb = "update"
	Patch  Verb = "patch"
	Delete Verb = "delete"
	// AnyWrite, in a Match, stands for create, update, patch and delete.
	AnyWrite Verb = "write"
)

// Request is one call to the API server.
type Request struct {
	Verb Verb
	// Resource is the plural, such as "persistentvolumes". It is empty for discovery.
	Resource, Subresource string
	Namespace, Name       string
	// Body is the raw body, which is JSON for a patch. Object is the decoded body of a create or an update, or the options
	// of a delete.
	Body   []byte
	Object runtime.Object
	DryRun bool

	version schema.GroupVersion
}

// IsWrite reports whether the request changes an object.
func (r Request) IsWrite() bool { return r.Verb != Get && r.Verb != List && r.Verb != Watch }

func (r Request) String() string {
	return string(r.Verb) + " " + strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/") + " " +
		strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// Match selects requests. An empty field matches every value, with one exception: Leases and events, which would only
// add noise, match only when Resource names them.
type Match struct {
	Verb                  Verb
	Resource, Subresource string
	Namespace, Name       string
	// When is a further condition. It must not call the proxy.
	When func(Request) bool
	// Times is the number of requests that a rule applies to. Zero means all requests until the rule is lifted.
	Times int
}

func (m Match) matches(r Request) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	if m.Resource == "" && (r.Resource == "" || r.Resource == "leases" || r.Resource == "events") {
		return false
	}
	return (is(string(m.Verb), string(r.Verb)) || m.Verb == AnyWrite && r.IsWrite()) &&
		is(m.Resource, r.Resource) && is(m.Subresource, r.Subresource) && is(m.Namespace, r.Namespace) &&
		is(m.Name, r.Name) &&
		(m.When == nil || m.When(r))
}

// Parse describes an HTTP request, and leaves its body ready to be read again.
func Parse(raw *http.Request) (Request, error) {
	r := Request{Verb: Get, DryRun: raw.URL.Query().Has("dryRun")}
	parts := strings.Split(strings.Trim(raw.URL.Path, "/"), "/")
	switch {
	case len(parts) > 2 && parts[0] == "api":
		r.version, parts = schema.GroupVersion{Version: parts[1]}, parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		r.version, parts = schema.GroupVersion{Group: parts[1], Version: parts[2]}, parts[3:]
	default:
		return r, nil
	}
	if len(parts) > 2 && parts[0] == "namespaces" && parts[2] != "status" && parts[2] != "finalize" {
		r.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	r.Resource, r.Name, r.Subresource = parts[0], parts[1], parts[2]

	writes := map[string]Verb{
		http.MethodPost: Create, http.MethodPut: Update, http.MethodPatch: Patch, http.MethodDelete: Delete,
	}
	switch {
	case writes[raw.Method] != "":
		r.Verb = writes[raw.Method]
		return r, r.readBody(raw)
	case raw.URL.Query().Get("watch") == "true":
		r.Verb = Watch
	case r.Name == "":
		r.Verb = List
	}
	return r, nil
}

func (r *Request) readBody(raw *http.Request) (err error) {
	if raw.Body == nil {
		return nil
	}
	defer raw.Body.Close()
	r.Body, err = io.ReadAll(raw.Body)
	if err != nil {
		return err
	}
	raw.Body = io.NopCloser(bytes.NewReader(r.Body))
	if r.Verb == Patch {
		return nil
	}
	// Ignore a decoding error: the API server will reject the request.
	r.Object, _, _ = scheme.Codecs.UniversalDeserializer().Decode(r.Body, nil, nil)
	if object, err := meta.Accessor(r.Object); err == nil && r.Name == "" {
		r.Name = object.GetName()
	}
	return nil
}
