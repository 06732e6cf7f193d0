package extender

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-logr/logr"

	"moorage.dev/moorage/internal/jsonlimit"
)

// maxBody has room for 5,000 full Node objects. With nodeCacheCapable, the scheduler sends only their names, in about
// 200 kB.
const maxBody = 64 << 20

// bodyLimits allow as many JSON elements as maxBody bytes of full Node objects contain. The Pod has its own limits.
var bodyLimits = jsonlimit.Limits{Outer: 500_000, OuterDepth: 4, All: 3_000_000, Objects: 1_500_000}

// verb is the last part of a request's path.
type verb string

const (
	verbFilter     verb = "filter"
	verbPrioritize verb = "prioritize"
	verbPreempt    verb = "preempt"
	verbBind       verb = "bind"
)

// httpError is the HTTP status and the cause with which a request is rejected.
type httpError struct {
	status int
	err    error
}

// request is the decoded body of a request for a verb.
type request[A any] interface {
	*A
	validate() error
}

// verbHandler turns an HTTP request into the value to send as the reply.
type verbHandler[R any] func(*http.Request) (R, *httpError)

func (e *extender) handler(bindNeedsCertificate bool) http.Handler {
	bind := withDecodedBody(e.bind)
	if bindNeedsCertificate {
		bind = requireClientCert(bind)
	}
	mux := http.NewServeMux()
	registerVerb(mux, e, verbFilter, withDecodedBody(e.filter))
	registerVerb(mux, e, verbPrioritize, withDecodedBody(e.prioritize))
	registerVerb(mux, e, verbPreempt, withDecodedBody(e.preempt))
	registerVerb(mux, e, verbBind, bind)
	return mux
}

func registerVerb[R any](mux *http.ServeMux, e *extender, name verb, answer verbHandler[R]) {
	mux.HandleFunc("POST /"+string(name), func(w http.ResponseWriter, r *http.Request) {
		start, status := time.Now(), http.StatusOK
		defer func() {
			requests.WithLabelValues(string(name), strconv.Itoa(status)).Inc()
			durations.WithLabelValues(string(name)).Observe(time.Since(start).Seconds())
		}()
		var (
			reply   R
			failure = &httpError{http.StatusServiceUnavailable, errors.New("the caches are still being filled")}
		)
		if e.ready.Load() {
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			reply, failure = answer(r)
		}
		if failure != nil {
			// The scheduler drops the body of a failure, so the log is the only place where an operator sees why.
			status = failure.status
			logr.FromContextOrDiscard(r.Context()).
				Info("refused a request", "verb", name, "status", status, "cause", failure.err.Error())
			http.Error(w, fmt.Sprintf("%s: %v", name, failure.err), status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the scheduler has hung up.
	})
}

var errBindClosed = errors.New("this verb needs a client certificate that --extender-client-ca has signed. " +
	"For a second scheduler in the extender's own pod, start the extender with --extender-serve-bind instead")

// requireClientCert rejects callers without a verified client certificate. It protects the bind verb, which lets the
// caller use Moorage's permission to bind any pod to any node.
func requireClientCert[R any](answer verbHandler[R]) verbHandler[R] {
	return func(r *http.Request) (none R, _ *httpError) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			return none, &httpError{http.StatusForbidden, errBindClosed}
		}
		return answer(r)
	}
}

func withDecodedBody[A, R any, P request[A]](answer func(context.Context, P) R) verbHandler[R] {
	return func(r *http.Request) (none R, _ *httpError) {
		body, failure := readBody(r)
		if failure != nil {
			return none, failure
		}
		if err := jsonlimit.Check(body, bodyLimits); err != nil {
			return none, &httpError{
				http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than any that kube-scheduler sends: %w", err),
			}
		}
		args := P(new(A))
		if err := json.Unmarshal(body, args); err != nil {
			return none, &httpError{
				http.StatusBadRequest, fmt.Errorf("the body is not the JSON that kube-scheduler sends: %w", err),
			}
		}
		if err := args.validate(); err != nil {
			return none, &httpError{http.StatusBadRequest, err}
		}
		return answer(r.Context(), args), nil
	}
}

var errTooLarge = fmt.Errorf(
	"the body is larger than %d MiB: set nodeCacheCapable to true in the scheduler's configuration", maxBody>>20)

func readBody(r *http.Request) ([]byte, *httpError) {
	if r.ContentLength > maxBody {
		return nil, &httpError{http.StatusRequestEntityTooLarge, errTooLarge}
	}
	const maxPrealloc = 1 << 20 // Allocate at most this much based on the Content-Length header alone.
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxPrealloc)+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, &httpError{http.StatusRequestEntityTooLarge, errTooLarge}
	}
	if err != nil {
		return nil, &httpError{http.StatusBadRequest, fmt.Errorf("reading the body: %w", err)}
	}
	return body.Bytes(), nil
}
