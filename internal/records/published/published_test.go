package published_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
)

func TestSettingsAsTypedSurvivePublishing(t *testing.T) {
	typed, flags := &config.Run{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	typed.AddFlags(flags)
	err := flags.Parse([]string{
		"--mode= Replace", "--cloud=OpenStack\r\n", "--cluster-id=prod ", "--duties=Recycle, attach",
		"--zone-map=nova = a, b", "--recycle-delay=1h",
	})
	err = errors.Join(append(typed.Check(), err)...)
	if err != nil {
		t.Fatal(err)
	}
	text, err := published.Encode(typed)
	if err != nil {
		t.Fatal(err)
	}
	got, err := published.Decode("ns", text)
	if err != nil || got.Mode != config.Replace || got.Cloud != config.OpenStack || got.ClusterID != "prod" ||
		!slices.Equal(got.Duties, []config.Duty{config.Bind, config.Recycle, config.Attach}) ||
		len(got.ZoneMap["nova"]) != 2 || got.Recycling.Delay != time.Hour {
		t.Errorf("got %+v, %v, from %s", got, err, text)
	}
	for _, bad := range []string{"", "{", `{"version":2}`} {
		if _, err := published.Decode("ns", bad); err == nil || !strings.Contains(err.Error(), published.ConfigMapName) {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

// Whatever is typed, moorage run names its faults or has settings that it can publish and read back.
func FuzzFlags(f *testing.F) {
	f.Add("--cloud=openstack\n--cluster-id=c\n--zone-map=a=b,c\n--extra-tags=a={{ .PVName | field \",\" 0 }},b=c\n" +
		"--recycle-delay=1d2h")
	f.Add("--webhook-url=https://[::1]:1/a\n--duties=Bind, attach\n--scrub-skip=./a/\n--force-detach-after=never")
	f.Fuzz(func(t *testing.T, lines string) {
		var run config.Run
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		run.AddFlags(flags)
		if flags.Parse(strings.Split(lines, "\n")) != nil || len(run.Check()) > 0 {
			return
		}
		text, err := published.Encode(&run)
		if _, back := published.Decode(run.Namespace, text); err != nil || back != nil {
			t.Errorf("%v, %v", err, back)
		}
	})
}

func TestForceDetachAfterTakesNever(t *testing.T) {
	typed, flags := &config.Run{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	typed.AddFlags(flags)
	if err := flags.Set("force-detach-after", "soon"); err == nil || !strings.Contains(err.Error(), `"never"`) {
		t.Errorf("a word that it does not know gave %v", err)
	}
	if err := errors.Join(append(typed.Check(), flags.Set("force-detach-after", " Never\r\n"))...); err != nil {
		t.Fatal(err)
	}
	text, err := published.Encode(typed)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := published.Decode("ns", text); err != nil || got.ForceDetachAfter != volume.Never {
		t.Errorf("got %+v, %v, from %s", got, err, text)
	}
}
