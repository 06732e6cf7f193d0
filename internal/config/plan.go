package config

import (
	"errors"

	"github.com/spf13/pflag"
)

// Plan is the flags of moorage run that another command takes, to ask what would happen with them.
type Plan struct {
	wanted Run
	flags  *pflag.FlagSet
}

// planned copies each such flag's setting.
var planned = map[string]func(to, from *Run){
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
	"extra-create-metadata":    func(to, from *Run) { to.Provision.ExtraCreateMetadata = from.Provision.ExtraCreateMetadata },
	"warn-on-invalid-tag":      func(to, from *Run) { to.Provision.WarnOnInvalidTag = from.Provision.WarnOnInvalidTag },
	"default-fstype":           func(to, from *Run) { to.Provision.DefaultFSType = from.Provision.DefaultFSType },
	"volume-name-prefix":       func(to, from *Run) { to.Provision.VolumeNamePrefix = from.Provision.VolumeNamePrefix },
}

// AddFlags declares the flags.
func (p *Plan) AddFlags(flags *pflag.FlagSet) {
	p.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	p.wanted.AddFlags(p.flags)
	for name := range planned {
		flags.AddFlag(p.flags.Lookup(name))
	}
}

// Apply lays the flags that were given over some settings, and checks the result.
func (p *Plan) Apply(settings *Run) error {
	for name, take := range planned {
		if p.flags.Changed(name) {
			take(settings, &p.wanted)
		}
	}
	zones := settings.ZoneMap
	err := errors.Join(settings.Check()...)
	if !p.flags.Changed("zone-map") {
		settings.ZoneMap = zones
	}
	return err
}
