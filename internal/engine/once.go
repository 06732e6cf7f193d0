package engine

import (
	"context"

	"moorage.dev/moorage/internal/cache"
)

// Once runs a single pass for one key, and returns its final Wait or Done step. It is for CLI commands, and raises no
// events.
func Once[K comparable, S any](ctx context.Context, api *cache.API, spec Spec[K, S], key K) (Step, error) {
	return NewCommand(api, nil, spec).Pass(ctx, key)
}

// Command runs the passes of a CLI command, one at a time. It keeps each key's Record from one pass to the next.
type Command[K comparable, S any] struct{ controller *Controller[K, S] }

// NewCommand returns a Command whose destructive steps must pass the gate, unless that is nil.
func NewCommand[K comparable, S any](api *cache.API, gate Gate, spec Spec[K, S]) Command[K, S] {
	return Command[K, S]{&Controller[K, S]{
		env: Env{API: api, Gate: gate}, spec: spec, records: map[K]*Record{}, exclusive: map[string][]K{},
	}}
}

// Pass runs one pass for a key, and returns its final Wait or Done step.
func (c Command[K, S]) Pass(ctx context.Context, key K) (Step, error) {
	return c.controller.newPass(key, func() {}).run(ctx)
}
