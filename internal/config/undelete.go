package config

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"
)

// Undeleting holds the settings of the undelete duty.
type Undeleting struct {
	Window time.Duration
	Limit  int
}

func (u *Undeleting) addFlags(flags *pflag.FlagSet) {
	DurationVar(flags, &u.Window, "undelete-window", 24*time.Hour,
		"how long a deleted claim's volume is kept, unless its class has the annotation moorage.dev/undelete-window")
	flags.IntVar(&u.Limit, "undelete-limit", 50,
		"how many deleted claims are kept for one namespace, or as many as it had at once if that is more")
}

func (u *Undeleting) check(*Run) []error {
	var problems []error
	if u.Window < 0 {
		problems = append(problems, fmt.Errorf("--undelete-window must not be negative, as %s is", u.Window))
	}
	if u.Limit < 1 {
		problems = append(problems, fmt.Errorf("--undelete-limit must be at least 1, not %d", u.Limit))
	}
	return problems
}
