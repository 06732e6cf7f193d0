package reconciler

import (
	"context"

	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/uninstall"
)

// Uninstall clears what a Moorage in the namespace own has left, or with dryRun lists it.
func Uninstall(ctx context.Context, config *rest.Config, own string, dryRun bool) (*diagnosis.Checklist, error) {
	api, err := state.Connect(config, own)
	if err != nil {
		return nil, err
	}
	return uninstall.Run(ctx, api, own, dryRun)
}
