package engine

import (
	"context"

	"moorage.dev/moorage/internal/cache"
)

// Once runs a single pass for one key, and returns its final Wait or Done step. It is for CLI commands, and raises no
// events.
func Once[K comparable, S any](ctx context.Context, api *cache.API, spec Spec[K, S], key K) (Step, error) {
	c := &Controller[K, S]{env: Env{API: api}, spec: spec, records: map[K]*Record{}, exclusive: map[string][]K{}}
	return c.newPass(key, func() {}).run(ctx)
}
