package config

import (
	"errors"
	"maps"
	"slices"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/volume"
)

// Plan holds the flags of moorage run that other commands also accept, to show what would happen with those settings.
type Plan struct {
	wanted Run
	flags  *pflag.FlagSet
}

// planFlags maps the name of each flag in a Plan to a function that copies the flag's setting.
var planFlags = map[string]func(to, from *Run){
	"mode":                     func(to, from *Run) { to.Mode = from.Mode },
	"duties":                   func(to, from *Run) { to.Duties = from.Duties },
	"cloud":                    func(to, from *Run) { to.Cloud = from.Cloud },
	"cluster-id":               func(to, from *Run) { to.ClusterID = from.ClusterID },
	"cloud-config":             func(to, from *Run) { to.CloudConfig = from.CloudConfig },
	"zone-map":                 func(to, from *Run) { to.zoneEntries = from.zoneEntries },
	"extra-tags":               func(to, from *Run) { to.Provision.TagEntries = from.Provision.TagEntries },
	"sidecar-lease-namespace":  func(to, from *Run) { to.SidecarLeaseNamespace = from.SidecarLeaseNamespace },
	"attacher-lease-namespace": func(to, from *Run) { to.AttacherLeaseNamespace = from.AttacherLeaseNamespace },
	"tag-cluster-id":           func(to, from *Run) { to.Provision.TagClusterID = from.Provision.TagClusterID },
	"extra-create-metadata": func(to, from *Run) {
		to.Provision.ExtraCreateMetadata = from.Provision.ExtraCreateMetadata
	},
	"warn-on-invalid-tag": func(to, from *Run) { to.Provision.WarnOnInvalidTag = from.Provision.WarnOnInvalidTag },
	"default-fstype":      func(to, from *Run) { to.Provision.DefaultFSType = from.Provision.DefaultFSType },
	"volume-name-prefix":  func(to, from *Run) { to.Provision.VolumeNamePrefix = from.Provision.VolumeNamePrefix },

	"ignore-other-sidecar-leases": func(to, from *Run) { to.IgnoreOtherSidecarLeases = from.IgnoreOtherSidecarLeases },
}

// AddFlags declares the flags.
func (p *Plan) AddFlags(flags *pflag.FlagSet) {
	p.AddOnly(flags, slices.Collect(maps.Keys(planFlags))...)
}

// AddOnly declares only the named flags.
func (p *Plan) AddOnly(flags *pflag.FlagSet, names ...string) {
	p.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	p.wanted.AddFlags(p.flags)
	for _, name := range names {
		flags.AddFlag(p.flags.Lookup(name))
	}
}

// Apply overrides settings with the flags that the user gave, and checks the result.
func (p *Plan) Apply(settings *Run) error {
	_ = p.ApplyUnchecked(settings) // Check reports the same error below.
	zones := settings.ZoneMap
	err := errors.Join(settings.Check()...)
	settings.ZoneMap = zones
	return err
}

// ApplyUnchecked is like Apply, but does not check that the result is valid for moorage run.
func (p *Plan) ApplyUnchecked(settings *Run) (err error) {
	for name, copySetting := range planFlags {
		if p.flags.Changed(name) {
			copySetting(settings, &p.wanted)
		}
	}
	if p.flags.Changed("zone-map") {
		settings.ZoneMap, err = volume.ParseZoneMap(settings.zoneEntries)
	}
	return err
}
