package main

import (
	"context"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
)

// connectCloud returns nil for --cloud=none.
func connectCloud(ctx context.Context, settings *config.Run) (cloud.Provider, error) {
	switch settings.Cloud {
	case config.AWS:
		return ebs.New(ctx)
	case config.OpenStack:
		return cinder.New(ctx, cinder.Options{ConfigFile: settings.CloudConfig})
	default:
		return nil, nil
	}
}
