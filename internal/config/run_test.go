package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/volume"
)

func TestEveryProblemIsNamed(t *testing.T) {
	got := fmt.Sprint(errors.Join(Problems(strings.Fields(
		"--mode=instead --duties=bind,attach --colud=aws --force-detach-after=-1s --namespace=A_B --metrics-bind-address=8080 --zone-map=nova"))...))
	for _, want := range []string{"--mode", "needs --cloud", `"--colud" is not a flag`, "--force-detach-after", "--namespace", "--metrics-bind-address", "--zone-map"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}

func TestSettingsAsTypedSurvivePublishing(t *testing.T) {
	typed, flags := &Run{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	typed.AddFlags(flags)
	err := flags.Parse([]string{"--mode= Replace", "--cloud=OpenStack\r\n", "--cluster-id=prod ", "--duties=Recycle, attach", "--zone-map=nova = a, b", "--recycle-delay=1h"})
	if err = errors.Join(append(typed.Check(), err)...); err != nil {
		t.Fatal(err)
	}
	text, err := typed.Publish()
	if err != nil {
		t.Fatal(err)
	}
	got, err := FromPublished("ns", text)
	if err != nil || got.Mode != Replace || got.Cloud != OpenStack || got.ClusterID != "prod" || !slices.Equal(got.Duties, []Duty{Bind, Recycle, Attach}) ||
		len(got.ZoneMap["nova"]) != 2 || got.Recycling.Delay != time.Hour {
		t.Errorf("got %+v, %v, from %s", got, err, text)
	}
	for _, bad := range []string{"", "{", `{"version":2}`} {
		if _, err := FromPublished("ns", bad); err == nil || !strings.Contains(err.Error(), PublishedName) {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}

func TestForceDetachAfterTakesNever(t *testing.T) {
	typed, flags := &Run{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	typed.AddFlags(flags)
	if err := flags.Set("force-detach-after", "soon"); err == nil || !strings.Contains(err.Error(), `"never"`) {
		t.Errorf("a word that it does not know gave %v", err)
	}
	if err := errors.Join(append(typed.Check(), flags.Set("force-detach-after", " Never\r\n"))...); err != nil {
		t.Fatal(err)
	}
	text, err := typed.Publish()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := FromPublished("ns", text); err != nil || got.ForceDetachAfter != volume.Never {
		t.Errorf("got %+v, %v, from %s", got, err, text)
	}
}
