package config

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/class"
)

// Provisioning is the settings of the provision duty.
type Provisioning struct {
	ExtraTags []class.Tag
	// Window is how long a disk that was asked for may stay unseen.
	Window time.Duration

	// TagEntries are ExtraTags as they were typed.
	TagEntries []string
}

// tagEntry runs up to a comma, unless that is inside a template's action.
var tagEntry = regexp.MustCompile(`(?:\{\{.*?\}\}|[^,])+`)

// SplitTags returns the entries of a list such as --extra-tags takes.
func SplitTags(list string) (entries []string) {
	for _, entry := range tagEntry.FindAllString(list, -1) {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (p *Provisioning) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&p.TagEntries, "extra-tags", nil, "KEY=VALUE,...: tags or metadata for every new disk; repeatable")
	flags.DurationVar(&p.Window, "cloud-consistency-window", 5*time.Minute, "how long to keep looking for a disk whose creation got no clear answer")
}

func (p *Provisioning) check(run *Run) []error {
	var problems []error
	if p.Window < time.Second {
		problems = append(problems, fmt.Errorf("--cloud-consistency-window must be at least 1s, not %s", p.Window))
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
