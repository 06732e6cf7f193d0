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

// maxBody has room for 5,000 whole nodes. With nodeCacheCapable the scheduler sends their names, in about 200 kB.
const maxBody = 64 << 20

// bodyLimits leave room for as many elements as whole nodes have in maxBody. The Pod has limits of its own.
var bodyLimits = jsonlimit.Limits{Outer: 500_000, OuterDepth: 4, All: 3_000_000, Objects: 1_500_000}

// verb is the last part of a request's path.
type verb string

const (
	verbFilter     verb = "filter"
	verbPrioritize verb = "prioritize"
	verbPreempt    verb = "preempt"
	verbBind       verb = "bind"
)

// problem is a request that gets no answer from a verb.
type problem struct {
	status int
	err    error
}

// request is the body of a verb.
type request[A any] interface {
	*A
	validate() error
}

// answerer turns a request into the value of its reply.
type answerer[R any] func(*http.Request) (R, *problem)

func (e *extender) handler(bindNeedsCertificate bool) http.Handler {
	bind := decoded(e.bind)
	if bindNeedsCertificate {
		bind = authenticated(bind)
	}
	mux := http.NewServeMux()
	route(mux, e, verbFilter, decoded(e.filter))
	route(mux, e, verbPrioritize, decoded(e.prioritize))
	route(mux, e, verbPreempt, decoded(e.preempt))
	route(mux, e, verbBind, bind)
	return mux
}

func route[R any](mux *http.ServeMux, e *extender, name verb, answer answerer[R]) {
	mux.HandleFunc("POST /"+string(name), func(w http.ResponseWriter, r *http.Request) {
		start, status := time.Now(), http.StatusOK
		defer func() {
			requests.WithLabelValues(string(name), strconv.Itoa(status)).Inc()
			durations.WithLabelValues(string(name)).Observe(time.Since(start).Seconds())
		}()
		var (
			reply R
			wrong = &problem{http.StatusServiceUnavailable, errors.New("the caches are still being filled")}
		)
		if e.ready.Load() {
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			reply, wrong = answer(r)
		}
		if wrong != nil {
			// The scheduler drops the body of a failure, so the log is the only place where an operator sees why.
			status = wrong.status
			logr.FromContextOrDiscard(r.Context()).
				Info("refused a request", "verb", name, "status", status, "cause", wrong.err.Error())
			http.Error(w, fmt.Sprintf("%s: %v", name, wrong.err), status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the scheduler has hung up.
	})
}

var errBindClosed = errors.New("this verb needs a client certificate that --extender-client-ca has signed. " +
	"For a second scheduler in the extender's own pod, start the extender with --extender-serve-bind instead")

// authenticated guards bind, which lends out Moorage's right to put any pod on any node.
func authenticated[R any](answer answerer[R]) answerer[R] {
	return func(r *http.Request) (none R, _ *problem) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			return none, &problem{http.StatusForbidden, errBindClosed}
		}
		return answer(r)
	}
}

func decoded[A, R any, P request[A]](answer func(context.Context, P) R) answerer[R] {
	return func(r *http.Request) (none R, _ *problem) {
		body, wrong := readBody(r)
		if wrong != nil {
			return none, wrong
		}
		if err := jsonlimit.Check(body, bodyLimits); err != nil {
			return none, &problem{
				http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than any that kube-scheduler sends: %w", err),
			}
		}
		args := P(new(A))
		if err := json.Unmarshal(body, args); err != nil {
			return none, &problem{
				http.StatusBadRequest, fmt.Errorf("the body is not the JSON that kube-scheduler sends: %w", err),
			}
		}
		if err := args.validate(); err != nil {
			return none, &problem{http.StatusBadRequest, err}
		}
		return answer(r.Context(), args), nil
	}
}

var errTooLarge = fmt.Errorf(
	"the body is larger than %d MiB: set nodeCacheCapable to true in the scheduler's configuration", maxBody>>20)

func readBody(r *http.Request) ([]byte, *problem) {
	if r.ContentLength > maxBody {
		return nil, &problem{http.StatusRequestEntityTooLarge, errTooLarge}
	}
	const trusted = 1 << 20 // How much room is made on the word of a header.
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), trusted)+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, &problem{http.StatusRequestEntityTooLarge, errTooLarge}
	}
	if err != nil {
		return nil, &problem{http.StatusBadRequest, fmt.Errorf("reading the body: %w", err)}
	}
	return body.Bytes(), nil
}
