package main

import (
	"context"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
)

// connectCloud returns nil for --cloud=none.
func connectCloud(ctx context.Context, settings *config.Run) (cloud.Provider, error) {
	switch settings.Cloud {
	case config.AWS:
		return ebs.New(ctx)
	default:
		return nil, nil
	}
}
