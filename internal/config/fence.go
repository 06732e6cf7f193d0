package config

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

// Fencing holds the settings of the fence duty.
type Fencing struct {
	After   time.Duration
	PerHour int
	// OwnNode is the node that this process runs on, or "".
	OwnNode string
}

func (f *Fencing) addFlags(flags *pflag.FlagSet) {
	DurationVar(flags, &f.After, "fence-after", 2*time.Minute,
		"how long a node with disks must be silent before its machine is stopped; longer than a reboot")
	flags.IntVar(&f.PerHour, "fence-per-hour", 3, "how many machines may be stopped in one hour")
	flags.StringVar(&f.OwnNode, "node-name", "", "the node that this process runs on, whose machine it never stops")
}

func (f *Fencing) check(run *Run) []error {
	var problems []error
	if f.After < time.Second {
		problems = append(problems, fmt.Errorf("--fence-after must be at least 1s, not %s", f.After))
	}
	if f.PerHour < 1 || f.PerHour > 100 {
		problems = append(problems, fmt.Errorf("--fence-per-hour must be from 1 to 100, not %d", f.PerHour))
	}
	if run.Does(Fence) && !run.Does(Failover) {
		problems = append(problems,
			errors.New("--duties=fence needs failover too, which moves the disks of a machine that fence has stopped"))
	}
	return problems
}
