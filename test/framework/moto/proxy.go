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

// Inject implements fakecloud.Cloud, but for the effects that need an operation to take time.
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
		form, _ := url.ParseQuery(string(body)) // moto judges the request
		c.mu.Lock()
		observers := c.observers
		c.mu.Unlock()
		switch effect, _ := fakeec2.Intercept(form, observers, &c.faults); {
		case effect == fakecloud.LoseReply:
			moto.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case !fakeec2.Refuse(w, effect):
			moto.ServeHTTP(w, r)
		}
	}
}
