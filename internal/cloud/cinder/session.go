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
	// loginPause is the minimum time between login attempts. It keeps a wrong password from locking the account, and
	// avoids flooding an unhealthy Keystone.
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
	setMetadata     = call{"Cinder set volume metadata", cinderChanges, readTimeout}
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

// loginResult is the outcome of the latest login. After a failure, services come from the last successful login, if
// any.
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

// sendRequest sends one request. It retries only after a 401, which means that the service has not processed the
// request.
func (s *session) sendRequest(ctx context.Context, c call, send func(context.Context, *services) error) *cloud.Error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	limit := s.limits[c.limitGroup]
	if err := limit.Wait(ctx, c.op); err != nil {
		return classifyError(c.op, err)
	}
	var rejected *services
	for {
		current, failure := s.getServices(ctx, rejected)
		if failure != nil {
			return failure
		}
		err := send(ctx, current)
		if rejected == nil && gophercloud.ResponseCodeIs(err, http.StatusUnauthorized) {
			rejected = current
			continue
		}
		if err != nil {
			failure = classifyError(c.op, err)
		}
		limit.Adapt(failure != nil && failure.Kind == cloud.Throttled, time.Now())
		return failure
	}
}

// getServices returns clients with a token other than the rejected one, and logs in if necessary.
func (s *session) getServices(ctx context.Context, rejected *services) (*services, *cloud.Error) {
	if login := s.current.Load(); login.usable(rejected) && time.Now().Before(login.renewAt) {
		return login.services, nil
	}
	select {
	case s.loggingIn <- struct{}{}:
		defer func() { <-s.loggingIn }()
	case <-ctx.Done():
		return nil, classifyError(opLogIn, ctx.Err())
	}

	login := s.current.Load()
	if !time.Now().Before(login.renewAt) || !login.usable(rejected) && login.failure == nil {
		login = s.renewToken(ctx, login)
	}
	if login.usable(rejected) {
		return login.services, nil
	}
	failure := *login.failure // Return a copy, because callers modify the error.
	return nil, &failure
}

func (login *loginResult) usable(rejected *services) bool {
	return login.services != nil && login.services != rejected
}

func (s *session) renewToken(ctx context.Context, old *loginResult) *loginResult {
	loginCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	fresh, failure := logIn(loginCtx, s.configFiles)
	login := &loginResult{services: old.services, failure: failure, renewAt: time.Now().Add(loginPause)}
	if failure == nil {
		// Renew the token early, because Nova keeps using it after replying. The minimum guards against a wrong clock.
		login = &loginResult{services: fresh, renewAt: time.Now().Add(max(time.Until(fresh.expires)*3/4, loginPause))}
		if old.services != nil {
			old.services.transport.CloseIdleConnections()
		}
	}
	if failure == nil || ctx.Err() == nil { // Do not cache a failure that the caller's own deadline caused.
		s.current.Store(login)
	}
	return login
}
