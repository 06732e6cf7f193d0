package engine

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
)

// Clients are what a Request is sent through.
type Clients struct {
	Cloud cloud.Provider
	// API is for kinds that the cache does not hold.
	API client.Client
}

// Request is a call to the cloud, or to the API server about a kind that the cache does not hold. T is its answer.
// Requests with the same String are the same request in a Record.
type Request[T any] interface {
	fmt.Stringer
	// Send never waits for an operation in the cloud to finish.
	Send(context.Context, Clients) (T, error)
}

// call is a Request of whichever type.
type call struct {
	name string
	send func(context.Context, Clients) (any, error)
	// changes is false for a query, and irreversible is set for a request that is an Irreversible.
	changes, irreversible bool
	// exclusive names what only one of the controller's calls may work on at a time.
	exclusive string
}

// Query sends a request that changes nothing. The next gather finds its result in the Record.
func Query[T any](request Request[T], why reason.Reason) Step {
	send := func(ctx context.Context, c Clients) (any, error) { return request.Send(ctx, c) }
	return Step{Verb: VerbCall, Why: why, call: call{name: request.String(), send: send}}
}

// Call is Query for a request that changes something. Without a clear answer it is in doubt for LandsWithin.
func Call[T any](request Request[T], why reason.Reason) Step {
	step := Query(request, why)
	step.call.changes = true
	_, step.call.irreversible = request.(Irreversible)
	return step
}

// Exclusive keeps a call from being sent while another with the same name is on the wire. The step is decided again
// once that has returned.
func (s Step) Exclusive(name string) Step {
	s.call.exclusive = name
	return s
}
