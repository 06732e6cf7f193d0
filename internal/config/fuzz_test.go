package config

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// Whatever is typed, moorage run names its faults or has settings that it can publish and read back.
func FuzzFlags(f *testing.F) {
	f.Add("--cloud=openstack\n--cluster-id=c\n--zone-map=a=b,c\n--extra-tags=a={{ .PVName | field \",\" 0 }},b=c\n--recycle-delay=1d2h")
	f.Add("--webhook-url=https://[::1]:1/a\n--duties=Bind, attach\n--scrub-skip=./a/\n--force-detach-after=never")
	f.Fuzz(func(t *testing.T, lines string) {
		args := strings.Split(lines, "\n")
		if len(Problems(args)) > 0 {
			return
		}
		var run Run
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		if run.AddFlags(flags); flags.Parse(args) != nil {
			return
		}
		if problems := run.Check(); len(problems) > 0 {
			t.Fatalf("Problems missed %v", problems)
		}
		text, err := run.Publish()
		if _, back := FromPublished(run.Namespace, text); err != nil || back != nil {
			t.Errorf("%v, %v", err, back)
		}
	})
}

func FuzzDuration(f *testing.F) {
	f.Add("1.5D 12h")
	f.Add("9999d2562047h")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); err != nil || again != d || d < 0 && !strings.Contains(text, "-") {
			t.Errorf("%q is %s, and then %s (%v)", text, d, again, err)
		}
	})
}
