// Package release implements "moorage release", which makes a Released PV with policy Retain usable again,
// with its data.
package release

import (
	"context"
	"errors"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/reconciler/rebind"
)

// releaseVolume changes the PV's claimRef, and returns a message that says what it did or would do. It fills
// api.Cluster, which may start empty.
func releaseVolume(ctx context.Context, api *cache.API, request rebind.Release) (string, error) {
	if err := api.CatchUp(ctx); err != nil {
		return "", err
	}
	last, err := engine.Once(ctx, api, engine.Spec[string, rebind.Snapshot]{
		Name: "rebind", Decide: rebind.Next,
		Gather: func(_ string, pass engine.Pass) rebind.Snapshot {
			return rebind.GatherRelease(api.Cluster, request, pass)
		},
		AfterStep: func(_ string, step engine.Step) { request.Observe(step) },
	}, request.Volume)
	switch {
	case last.Verb == engine.VerbDone:
		// An error here means only that the reply to the write was lost. A later read showed that the write succeeded.
		return last.Why.Message, nil
	case err != nil:
		return "", err
	default:
		return "", errors.New(last.Why.Message)
	}
}
