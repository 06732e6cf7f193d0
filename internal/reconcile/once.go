package reconcile

import (
	"context"

	"k8s.io/apimachinery/pkg/util/cache"

	"moorage.dev/moorage/internal/state"
)

// Once takes one key to its wait or its end, for a command. Its steps must carry no Notes: no recorder is running.
func Once[K comparable, S any](ctx context.Context, api *state.API, spec Spec[K, S], key K) (Step, error) {
	c := &Controller[K, S]{env: Env{API: api}, spec: spec, unanswered: cache.NewExpiring()}
	return c.runPass(ctx, key, new(bool))
}
