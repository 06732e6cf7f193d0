package config

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

// Attacher holds the settings of the attach duty, and of the drift check against the cloud.
type Attacher struct {
	StuckAttachAfter time.Duration
	DriftInterval    time.Duration
}

func (e *Attacher) addFlags(flags *pflag.FlagSet) {
	DurationVar(flags, &e.StuckAttachAfter, "stuck-attach-after", 90*time.Second,
		"how long the cloud may be attaching a disk before that is called off and begun again")
	DurationVar(flags, &e.DriftInterval, "drift-interval", time.Minute,
		"how often disks and machines are compared with the cloud")
}

func (e *Attacher) check(*Run) []error {
	var problems []error
	if e.StuckAttachAfter < time.Second {
		problems = append(problems, fmt.Errorf("--stuck-attach-after must be at least 1s, not %s", e.StuckAttachAfter))
	}
	if e.DriftInterval < time.Second {
		problems = append(problems, fmt.Errorf("--drift-interval must be at least 1s, not %s", e.DriftInterval))
	}
	return problems
}
