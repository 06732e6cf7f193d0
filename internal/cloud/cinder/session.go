package cinder

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ratelimit"
)

const (
	readTimeout = 30 * time.Second
	// changeTimeout is long because Nova answers an attach only once the server's earlier ones are done.
	changeTimeout = 2 * time.Minute
	// loginPause keeps a wrong password from locking the account, and a sick Keystone from being flooded.
	loginPause = 5 * time.Second
)

// limitGroup is a set of calls that share a rate limit.
type limitGroup int

const (
	cinderReads limitGroup = iota
	cinderChanges
	novaReads
	novaChanges
)

// call is one kind of request.
type call struct {
	op         string
	limitGroup limitGroup
	timeout    time.Duration
}

var (
	createVolume    = call{"Cinder create volume", cinderChanges, changeTimeout}
	deleteVolume    = call{"Cinder delete volume", cinderChanges, changeTimeout}
	showVolume      = call{"Cinder show volume", cinderReads, readTimeout}
	listVolumes     = call{"Cinder list volumes", cinderReads, readTimeout}
	attachVolume    = call{"Nova attach volume", novaChanges, changeTimeout}
	detachVolume    = call{"Nova detach volume", novaChanges, changeTimeout}
	stopServer      = call{"Nova stop server", novaChanges, readTimeout}
	showServer      = call{"Nova show server", novaReads, readTimeout}
	listServers     = call{"Nova list servers", novaReads, readTimeout}
	listActions     = call{"Nova list server actions", novaReads, readTimeout}
	showAction      = call{"Nova show server action", novaReads, readTimeout}
	listAttachments = call{"Nova list attachments", novaReads, readTimeout}
)

// session keeps a token fresh, and sends calls with it.
type session struct {
	configFiles []string
	limits      map[limitGroup]*ratelimit.Limit
	current     atomic.Pointer[loginResult]
	// loggingIn is a lock that a caller can stop waiting for.
	loggingIn chan struct{}
}

// loginResult is the outcome of the latest login. After a failed one, services are those of the last good one, if any.
type loginResult struct {
	services *services
	failure  *cloud.Error
	renewAt  time.Time
}

// newSession starts from generous limits, since OpenStack publishes none. They shrink when a gateway throttles.
func newSession(configFiles []string) *session {
	s := &session{configFiles: configFiles, loggingIn: make(chan struct{}, 1), limits: map[limitGroup]*ratelimit.Limit{
		cinderReads: ratelimit.New(200, 50), cinderChanges: ratelimit.New(60, 10),
		novaReads: ratelimit.New(200, 50), novaChanges: ratelimit.New(60, 10),
	}}
	s.current.Store(&loginResult{})
	return s
}

// do sends one request. It repeats it only after a 401, which comes before a service has looked at the request.
func (s *session) do(ctx context.Context, c call, send func(context.Context, *services) error) *cloud.Error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	limit := s.limits[c.limitGroup]
	if err := limit.Wait(ctx, c.op); err != nil {
		return explain(c.op, err)
	}
	var rejected *services
	for {
		current, failure := s.services(ctx, rejected)
		if failure != nil {
			return failure
		}
		err := send(ctx, current)
		if rejected == nil && gophercloud.ResponseCodeIs(err, http.StatusUnauthorized) {
			rejected = current
			continue
		}
		if err != nil {
			failure = explain(c.op, err)
		}
		limit.Adapt(failure != nil && failure.Kind == cloud.Throttled, time.Now())
		return failure
	}
}

// services returns clients with a token other than the rejected one, and logs in when it has to.
func (s *session) services(ctx context.Context, rejected *services) (*services, *cloud.Error) {
	if g := s.current.Load(); g.usable(rejected) && time.Now().Before(g.renewAt) {
		return g.services, nil
	}
	select {
	case s.loggingIn <- struct{}{}:
		defer func() { <-s.loggingIn }()
	case <-ctx.Done():
		return nil, explain(opLogIn, ctx.Err())
	}

	g := s.current.Load()
	if !time.Now().Before(g.renewAt) || !g.usable(rejected) && g.failure == nil {
		g = s.renew(ctx, g)
	}
	if g.usable(rejected) {
		return g.services, nil
	}
	failure := *g.failure // callers add to it
	return nil, &failure
}

func (g *loginResult) usable(rejected *services) bool {
	return g.services != nil && g.services != rejected
}

func (s *session) renew(ctx context.Context, old *loginResult) *loginResult {
	loginCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	fresh, failure := logIn(loginCtx, s.configFiles)
	g := &loginResult{services: old.services, failure: failure, renewAt: time.Now().Add(loginPause)}
	if failure == nil {
		// Early, because Nova goes on using the token after its reply. The floor is for a clock that is wrong.
		g = &loginResult{services: fresh, renewAt: time.Now().Add(max(time.Until(fresh.expires)*3/4, loginPause))}
		if old.services != nil {
			old.services.transport.CloseIdleConnections()
		}
	}
	if failure == nil || ctx.Err() == nil { // one caller's deadline is not Keystone's fault
		s.current.Store(g)
	}
	return g
}
