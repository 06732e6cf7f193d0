package config

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/class"
)

// Provisioning holds the settings of the provision duty.
type Provisioning struct {
	// Settings.ClusterID is not set here. Run.Classes fills it in.
	class.Settings
	// Window is how long a requested disk may take to appear in the cloud's reads.
	Window time.Duration

	// TagEntries are the values of --extra-tags, before they are parsed into ExtraTags.
	TagEntries []string
}

// Classes returns the settings for parsing StorageClasses.
func (r *Run) Classes() class.Settings {
	settings := r.Provision.Settings
	settings.ClusterID = r.ClusterID
	return settings
}

// tagEntry matches one entry of a comma-separated list. A comma inside a template's {{ }} does not end the entry.
var tagEntry = regexp.MustCompile(`(?:\{\{.*?\}\}|[^,])+`)

// SplitTags splits a list in the format of --extra-tags into its entries.
func SplitTags(list string) (entries []string) {
	for _, entry := range tagEntry.FindAllString(list, -1) {
		entry = strings.TrimSpace(entry)
		if entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (p *Provisioning) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&p.TagEntries, "extra-tags", nil,
		"KEY=VALUE,...: tags or metadata for every new disk; repeatable")
	flags.BoolVar(&p.TagClusterID, "tag-cluster-id", true,
		"tag EBS disks with --cluster-id; false where the stock driver has no --k8s-tag-cluster-id")
	flags.BoolVar(&p.ExtraCreateMetadata, "extra-create-metadata", true, "tag disks with the names of their claim and PV")
	flags.BoolVar(&p.WarnOnInvalidTag, "warn-on-invalid-tag", false,
		"leave out a tag that cannot be used, and make the disk all the same")
	flags.StringVar(&p.DefaultFSType, "default-fstype", "ext4", "the filesystem of a class that names none")
	flags.StringVar(&p.VolumeNamePrefix, "volume-name-prefix", "pvc", "what the name of a new PV starts with")
	DurationVar(flags, &p.Window, "cloud-consistency-window", 5*time.Minute,
		"how long to keep looking for a disk whose creation got no clear answer")
}

func (p *Provisioning) check(run *Run) []error {
	var problems []error
	if p.Window < time.Second {
		problems = append(problems, fmt.Errorf("--cloud-consistency-window must be at least 1s, not %s", p.Window))
	}
	p.DefaultFSType = strings.ToLower(strings.TrimSpace(p.DefaultFSType))
	p.VolumeNamePrefix = strings.TrimSpace(p.VolumeNamePrefix)
	if len(validation.IsDNS1123Subdomain(p.VolumeName(types.UID(uuid.Nil.String())))) > 0 {
		problems = append(problems,
			fmt.Errorf("--volume-name-prefix: %.80q cannot start a PV's name: use lower-case letters, digits and dashes",
				p.VolumeNamePrefix))
	}
	if run.Cloud == NoCloud && len(p.TagEntries) > 0 {
		return append(problems, fmt.Errorf("--extra-tags needs --cloud=%s or --cloud=%s", AWS, OpenStack))
	}
	p.ExtraTags, p.TagEntries = nil, SplitTags(strings.Join(p.TagEntries, ","))
	for _, entry := range p.TagEntries {
		tag, err := class.ParseTag(run.Cloud.Driver(), entry)
		if err != nil {
			problems = append(problems, fmt.Errorf("--extra-tags: %w", err))
			continue
		}
		p.ExtraTags = append(p.ExtraTags, tag)
	}
	return problems
}
