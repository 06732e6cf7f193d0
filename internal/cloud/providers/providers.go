// Package providers is the list of the clouds that Moorage serves.
package providers

import (
	"context"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
)

// All has the traits of every supported cloud.
var All = []*cloud.Traits{ebs.Traits, cinder.Traits}

// Of returns the traits of a driver's cloud, or nil.
func Of(driver cloud.Driver) *cloud.Traits {
	for _, traits := range All {
		if traits.Driver == driver {
			return traits
		}
	}
	return nil
}

// Connect returns the provider for --cloud, or nil for --cloud=none. It does not call the cloud.
func Connect(ctx context.Context, settings *config.Run) (cloud.Provider, error) {
	switch settings.Cloud {
	case config.AWS:
		return ebs.New(ctx)
	case config.OpenStack:
		return cinder.New(cinder.Options{ConfigFiles: settings.CloudConfig})
	default:
		return nil, nil
	}
}
