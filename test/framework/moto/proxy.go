package moto

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"moorage.dev/moorage/test/framework/fakecloud"
	fakeec2 "moorage.dev/moorage/test/framework/fakecloud/ec2"
)

// Observe implements fakecloud.Cloud.
func (c *Cloud) Observe(f func(fakecloud.Call)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observers = append(c.observers, f)
}

// Inject implements fakecloud.Cloud. It panics for Stall and FailLate, which need an operation that takes time.
func (c *Cloud) Inject(fault fakecloud.Fault) (lift func()) {
	if fault.Effect == fakecloud.Stall || fault.Effect == fakecloud.FailLate {
		panic(fmt.Sprintf("moto's operations finish at once, so it cannot %s: use the strict fake", fault.Effect))
	}
	return c.faults.Inject(fault)
}

func (c *Cloud) proxyTo(address string) http.HandlerFunc {
	moto := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		form, _ := url.ParseQuery(string(body)) // moto rejects a malformed request
		c.mu.Lock()
		observers := c.observers
		c.mu.Unlock()
		effect, _ := fakeec2.Intercept(form, observers, &c.faults)
		if effect == fakecloud.LoseReply {
			moto.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		refused := fakeec2.Refuse(w, effect)
		if !refused {
			moto.ServeHTTP(w, r)
		}
	}
}
