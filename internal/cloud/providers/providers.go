// Package providers is the list of the clouds that Moorage serves.
package providers

import (
	"context"
	"slices"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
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

// ResizeRulesOf returns the rules for the disks of any driver.
func ResizeRulesOf(driver cloud.Driver) cloud.ResizeRules {
	for _, traits := range All {
		if slices.Contains(volume.DriversOfCloud(traits.Driver), driver) {
			return traits.Resizes
		}
	}
	return cloud.ResizeRules{}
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
