package config

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// Problems parses args with flags of its own, and returns everything that is wrong with them. A flag set alone stops at
// the first fault, which would cost an operator one rollout for each.
func Problems(args []string) []error {
	var (
		run      Run
		problems []error
	)
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	run.AddFlags(flags)
	for _, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		if strings.HasPrefix(name, "-") && flags.Lookup(strings.TrimPrefix(name, "--")) == nil && !isNumber(name) {
			problems = append(problems, fmt.Errorf("%q is not a flag", name))
		}
	}
	err := flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		before := flag.Value.String()
		if err := flag.Value.Set(value); err != nil {
			problems = append(problems, fmt.Errorf("--%s: %w", flag.Name, err))
			// Some flags are left zero by a bad value, which Check would report as a second fault.
			if flag.Value.String() != before {
				_ = flag.Value.Set(before)
			}
		}
		return nil
	})
	if err != nil {
		problems = append(problems, err)
	}
	return append(problems, run.Check()...)
}

func isNumber(arg string) bool { return len(arg) > 1 && arg[1] >= '0' && arg[1] <= '9' }
