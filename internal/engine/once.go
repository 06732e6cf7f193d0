package engine

import (
	"context"

	"moorage.dev/moorage/internal/cache"
)

// Once takes one key to its wait or its end, for a command. It raises no events.
func Once[K comparable, S any](ctx context.Context, api *cache.API, spec Spec[K, S], key K) (Step, error) {
	c := &Controller[K, S]{env: Env{API: api}, spec: spec, records: map[K]*Record{}}
	return c.newPass(key, func() {}).run(ctx)
}
