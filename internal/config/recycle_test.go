package config

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestWrongRecycleFlagsAreAllReported(t *testing.T) {
	args := []string{
		"--recycle-delay=-1s", "--scrub-namespace=A_B", "--scrub-image= ", "--scrub-uid=-1", "--scrub-gid=4294967296",
		"--scrub-skip=a/b", "--scrub-concurrency=0", "--scrub-deadline=0",
	}
	report := errors.Join(Problems(args)...)
	for _, arg := range args {
		if flag, _, _ := strings.Cut(arg, "="); report == nil || !strings.Contains(report.Error(), flag) {
			t.Errorf("%s is not reported in: %v", arg, report)
		}
	}
}

func TestScrubNamespaceFollowsNamespace(t *testing.T) {
	var run Run
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	run.AddFlags(flags)
	if err := errors.Join(flags.Parse([]string{"--namespace=storage"}), errors.Join(run.Check()...)); err != nil ||
		run.Recycling.Namespace != "storage" {
		t.Errorf("got %q, %v", run.Recycling.Namespace, err)
	}
}
