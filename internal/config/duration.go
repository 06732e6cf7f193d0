package config

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/volume"
)

var leadingDays = regexp.MustCompile(`^([0-9]{1,4}(?:\.[0-9]+)?)d([0-9].*)?$`)

// ParseDuration reads Go's durations, and also days, as in 7d or 1d12h. Letter case and spaces do not matter.
func ParseDuration(text string) (time.Duration, error) {
	var days time.Duration
	rest := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if parts := leadingDays.FindStringSubmatch(rest); parts != nil {
		hours, _ := time.ParseDuration(parts[1] + "h") // The pattern has checked it.
		days, rest = 24*hours, "0s"+parts[2]
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d > volume.Never-days {
		return 0, fmt.Errorf("%.40q is not a duration, such as 90s, 30m, 12h or 7d", text)
	}
	return days + d, nil
}

// DurationVar declares a flag whose value is parsed with ParseDuration.
func DurationVar(flags *pflag.FlagSet, value *time.Duration, name string, byDefault time.Duration, usage string) {
	*value = byDefault
	flags.Var((*duration)(value), name, usage)
}

type duration time.Duration

func (*duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // The help then shows no default.
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	*d = duration(parsed)
	return err
}

// durationOrNever is a flag that takes a duration, or the word never.
type durationOrNever time.Duration

func (*durationOrNever) Type() string { return "duration" }

func (d *durationOrNever) String() string {
	if time.Duration(*d) == volume.Never {
		return "never"
	}
	return time.Duration(*d).String()
}

func (d *durationOrNever) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "never" {
		*d = durationOrNever(volume.Never)
		return nil
	}
	parsed, err := ParseDuration(text)
	if err != nil {
		return fmt.Errorf(`%q is neither a duration, such as 6m, nor "never"`, text)
	}
	*d = durationOrNever(parsed)
	return nil
}
