package engine

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
)

// Clients holds the clients that a Request can use.
type Clients struct {
	Cloud cloud.Provider
	// API is for kinds that the cache does not hold.
	API client.Client
}

// Request is a call to the cloud, or to the API server about a kind that the cache does not hold. T is the type of its
// response. A Record treats requests with the same String as the same request.
type Request[T any] interface {
	fmt.Stringer
	// Send never waits for an operation in the cloud to finish.
	Send(context.Context, Clients) (T, error)
}

// call is a Request with its type parameter erased.
type call struct {
	name string
	send func(context.Context, Clients) (any, error)
	// changes is false for a Query. irreversible is true if the request implements Irreversible.
	changes, irreversible bool
	// exclusive is the name of a lock. Only one of the controller's calls can hold that lock at a time.
	exclusive string
	urgent    bool
}

// Query returns a step that sends a read-only request. The next gather finds the result in the Record.
func Query[T any](request Request[T], why reason.Reason) Step {
	send := func(ctx context.Context, c Clients) (any, error) { return request.Send(ctx, c) }
	return Step{Verb: VerbCall, Why: why, call: call{name: request.String(), send: send}}
}

// Call is like Query, for a request that changes something. If the request gets no clear response, it is in doubt for
// LandsWithin: it may still take effect.
func Call[T any](request Request[T], why reason.Reason) Step {
	step := Query(request, why)
	step.call.changes = true
	_, step.call.irreversible = request.(Irreversible)
	return step
}

// Exclusive prevents the call from being sent while another call with the same exclusive name is in flight. The key is
// decided again when the other call returns.
func (s Step) Exclusive(name string) Step {
	s.call.exclusive = name
	return s
}

// Urgent sends the call before all others that wait for the cloud's rate limit. It is for the calls of a failover.
func (s Step) Urgent() Step {
	s.call.urgent = true
	return s
}

// IsUrgent reports whether the step is a call that Urgent has marked.
func (s Step) IsUrgent() bool { return s.call.urgent }
