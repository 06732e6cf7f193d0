package config

import (
	"io"

	"github.com/spf13/pflag"
)

// Problems returns what moorage run would report for these flags.
func Problems(args []string) []error {
	var run Run
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	run.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return []error{err}
	}
	return run.Check()
}
