package facts

import (
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
)

// RivalLease returns a live Lease of a duty's sidecar in another namespace than Moorage's settings name, or nil.
func (f *Facts) RivalLease(duty config.Duty, driver cloud.Driver) *coordinationv1.Lease {
	own := f.Settings.SidecarLease(duty, driver)
	if _, known := f.Lease(own); !known || f.Settings.IgnoreOtherSidecarLeases {
		return nil
	}
	if f.listLeases != nil {
		listed, err := f.listLeases(own.Name)
		f.read("the sidecars' Leases in other namespaces", err)
		for _, held := range listed {
			f.Leases[types.NamespacedName{Namespace: held.Namespace, Name: held.Name}] = held
		}
	}
	existing := slices.DeleteFunc(slices.Collect(maps.Values(f.Leases)),
		func(held *coordinationv1.Lease) bool { return held == nil })
	return lease.FindRival(own, existing, f.Now)
}
