package register

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"moorage.dev/moorage/internal/config"
)

func TestOnlyARegisteredTokenIsAccepted(t *testing.T) {
	c, now, first, second := newCallers(), time.Unix(1e9, 0), newToken(), newToken()
	want := func(when string, given token, want bool) {
		t.Helper()
		if got, _ := c.checkToken(given, now); got != want {
			t.Errorf("%s, %q is accepted: %t", when, given, got)
		}
	}
	want("before any registration", "", false)
	c.recordToken(first, now)
	want("with a token", "", false)
	want("with another token", second, false)
	now = now.Add(time.Hour)
	want("an hour later", first, true)

	c.recordToken(second, now)
	want("just after a replacement", first, true)
	now = now.Add(oldTokenGrace)
	want("later", first, false)

	c.recordToken("", now)
	want("while an older release is registered", "", true)
	c.recordToken(first, now)
	now = now.Add(oldTokenGrace)
	want("after the older release", "", false)
}

func TestACallWaitsForTheWatch(t *testing.T) {
	r, secret := New(&config.Run{}, nil, nil), newToken()
	path := "/proxy/" + string(secret) + "/mutate"
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if r.Authenticate(ended, Mutate, path) {
		t.Error("a token is accepted before it is registered")
	}
	time.AfterFunc(10*time.Millisecond, func() { r.callers[Mutate].recordToken(secret, time.Now()) })
	if !r.Authenticate(t.Context(), Mutate, path) {
		t.Error("a call that came just before the watch's event is refused")
	}
}

func TestWhenTheTokenIsReplaced(t *testing.T) {
	secret := newToken()
	for name, c := range map[string]struct {
		edit func(*configuration)
		kept bool
	}{
		"no edit":            {func(*configuration) {}, true},
		"a longer time-out":  {func(c *configuration) { c.Webhooks[0].TimeoutSeconds = new(int32(9)) }, true},
		"failurePolicy Fail": {func(c *configuration) { c.Webhooks[1].FailurePolicy = new(admissionv1.Fail) }, false},
		"no fingerprint":     {func(c *configuration) { c.Annotations = nil }, false},
		"no token":           {func(c *configuration) { c.Webhooks[0].ClientConfig.Service.Path = new("/mutate") }, false},
	} {
		stored := configuration{}.withSettings(desiredHooks(&config.Run{}, Mutate, secret), true, "")
		c.edit(&stored)
		if got := stored.chooseToken(); got == "" || (got == secret) != c.kept {
			t.Errorf("%s: %q became %q", name, secret, got)
		}
	}
}

func TestErrorsHideTheToken(t *testing.T) {
	secret := string(newToken())
	if text := maskToken(errors.New("Post https://host/" + secret + "/mutate")).Error(); strings.Contains(text, secret) {
		t.Errorf("the error is %q", text)
	}
}
