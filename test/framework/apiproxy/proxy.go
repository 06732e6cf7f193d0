// Package apiproxy sits between a client and a real API server. It records the client's writes, and injects the faults
// that a controller must survive: conflicts, errors, delays, lost replies and stale watches.
package apiproxy

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// TouchedAnnotation is the annotation that ForceConflicts changes on an object.
const TouchedAnnotation = "test.moorage.dev/touched"

// Write is a write that has been answered.
type Write struct {
	Request
	// Status is the API server's HTTP status, or the one given to Fail.
	Status int
	// Touched is true if ForceConflicts changed the object just before the write. If such a write succeeds, it had no
	// resourceVersion precondition.
	Touched bool
}

// Proxy is a running proxy. It adds no credentials: each client authenticates with its own token.
type Proxy struct {
	server   *httptest.Server
	upstream http.RoundTripper
	admin    metadata.Interface
	cancel   context.CancelFunc

	mu       sync.Mutex
	rules    []*Rule
	writes   []Write
	retrying map[objectKey]bool
}

type objectKey struct{ resource, namespace, name string }

// Start starts a proxy for the API server that the admin configuration points to.
func Start(admin *rest.Config) (*Proxy, error) {
	target, err := url.Parse(admin.Host)
	if err != nil {
		return nil, err
	}
	p := &Proxy{retrying: map[objectKey]bool{}}
	p.upstream, err = rest.TransportFor(rest.AnonymousClientConfig(admin))
	if err != nil {
		return nil, err
	}
	p.admin, err = metadata.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	p.server = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     roundTripper(p.roundTrip),
		FlushInterval: -1,
		ErrorLog:      quiet,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	})
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel, p.server.EnableHTTP2, p.server.Config.ErrorLog = cancel, true, quiet
	p.server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	p.server.StartTLS()
	return p, nil
}

// Stop ends all requests and closes the port.
func (p *Proxy) Stop() {
	p.cancel()
	p.server.CloseClientConnections()
	p.server.Close()
}

// CloseConnections ends all open requests, and so every watch.
func (p *Proxy) CloseConnections() { p.server.CloseClientConnections() }

// Route returns a copy of a client's configuration that goes through the proxy.
func (p *Proxy) Route(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = p.server.URL
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return config
}

// Writes returns the matching writes so far, in the order of their answers. Dry runs are left out.
func (p *Proxy) Writes(match Match) []Write {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.writes), func(w Write) bool { return !match.matches(w.Request) })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *Proxy) roundTrip(raw *http.Request) (*http.Response, error) {
	ctx := raw.Context()
	r, err := Parse(raw)
	if err != nil {
		return nil, err
	}
	if err := p.awaitLift(ctx, hold, r); err != nil {
		return nil, err
	}
	if rule := p.hitRule(fail, r); rule != nil {
		p.record(Write{Request: r, Status: rule.status})
		return failure(r, rule.status)
	}
	retry, touched := p.consumeRetry(r), false
	if !retry {
		touched, err = p.forceConflict(ctx, r)
		if err != nil {
			return nil, err
		}
	}
	response, err := p.upstream.RoundTrip(raw)
	if err != nil {
		return nil, err
	}
	p.record(Write{Request: r, Status: response.StatusCode, Touched: touched})
	if (retry || touched) && response.StatusCode == http.StatusConflict {
		p.expectRetry(r)
	}
	dropRule := p.hitRule(dropReply, r)
	if dropRule != nil {
		response.Body.Close()
		return nil, errors.New("the reply is dropped")
	}
	if r.Verb == Watch {
		response.Body = gatedBody{response.Body, func() error { return p.awaitLift(ctx, freeze, r) }}
	}
	return response, nil
}

func (p *Proxy) expectRetry(r Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retrying[objectKey{r.Resource, r.Namespace, r.Name}] = true
}

// consumeRetry reports whether the request is the retry of a write that met a forced conflict, and clears that mark.
// Call it before forwarding the write: a watch event can trigger the object's next write before this one is answered.
func (p *Proxy) consumeRetry(r Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := objectKey{r.Resource, r.Namespace, r.Name}
	retry := p.retrying[key] && r.IsWrite() && !r.DryRun
	if retry {
		delete(p.retrying, key)
	}
	return retry
}

// forceConflict changes the request's object if a ForceConflicts rule applies, and reports whether it did.
func (p *Proxy) forceConflict(ctx context.Context, r Request) (bool, error) {
	if !r.IsWrite() || r.Verb == Create || r.DryRun {
		return false, nil
	}
	rule := p.hitRule(conflict, r)
	if rule == nil {
		return false, nil
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, TouchedAnnotation, rand.Text())
	objects := p.admin.Resource(r.version.WithResource(r.Resource)).Namespace(r.Namespace)
	_, err := objects.Patch(ctx, r.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (p *Proxy) record(w Write) {
	if !w.IsWrite() || w.DryRun {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writes = append(p.writes, w)
}

func failure(r Request, code int) (*http.Response, error) {
	resource := schema.GroupResource{Group: r.version.Group, Resource: r.Resource}
	const message = "refused by the test's proxy"
	status := apierrors.NewGenericServerResponse(code, string(r.Verb), resource, r.Name, message, 0, false).Status()
	status.Kind, status.APIVersion = "Status", "v1"
	body, err := json.Marshal(status)
	header := http.Header{"Content-Type": {"application/json"}}
	if code == http.StatusTooManyRequests {
		header.Set("Retry-After", "1")
	}
	return &http.Response{
		StatusCode: code, Header: header,
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}, err
}
