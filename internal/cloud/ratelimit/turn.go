package ratelimit

import "context"

// Turn decides a call's place among the calls that wait for one Limit. Urgent calls go before all others. Among calls
// of the same urgency, tenants take turns. The zero value is for Moorage's own calls, which count as one more tenant.
type Turn struct {
	// Tenant is the namespace that the call is made for.
	Tenant string
	Urgent bool
}

type turnKey struct{}

// WithTurn returns a context whose calls to the cloud wait in the given turn.
func WithTurn(ctx context.Context, turn Turn) context.Context {
	return context.WithValue(ctx, turnKey{}, turn)
}

// Shared returns a context for a call whose answer several tenants use. Such a call must not wait behind the other
// calls of the tenant that happens to send it.
func Shared(ctx context.Context) context.Context {
	return WithTurn(ctx, Turn{Urgent: turnOf(ctx).Urgent})
}

func turnOf(ctx context.Context) Turn {
	turn, _ := ctx.Value(turnKey{}).(Turn)
	return turn
}
