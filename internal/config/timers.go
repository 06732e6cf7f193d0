package config

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
)

// Timers are long waits that end-to-end tests shorten. A shorter wait is not safe in a real cluster, so their flags are
// hidden, and the chart has no values for them.
type Timers struct {
	// TakeoverDoubt is how long a new leader assumes that a request of the previous leader may still take effect. Zero
	// means the engine's default.
	TakeoverDoubt time.Duration
	// ForceStopAfter is how long fence waits for a machine to stop before it repeats the request with force. After
	// ten times as long, other machines no longer wait for that stop.
	ForceStopAfter time.Duration
	// KubeletEvery is the time between two reads of a kubelet's statistics. Zero means the duty's default.
	KubeletEvery time.Duration
}

func (t *Timers) addFlags(flags *pflag.FlagSet) {
	hidden := pflag.NewFlagSet("timers", pflag.ContinueOnError)
	DurationVar(hidden, &t.TakeoverDoubt, "unsafe-takeover-doubt", 0, "for tests only")
	DurationVar(hidden, &t.ForceStopAfter, "unsafe-force-stop-after", 30*time.Second, "for tests only")
	DurationVar(hidden, &t.KubeletEvery, "unsafe-kubelet-every", 0, "for tests only")
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
}

func (t *Timers) check(*Run) []error {
	if t.TakeoverDoubt < 0 || t.ForceStopAfter < 0 || t.KubeletEvery < 0 {
		return []error{errors.New(
			"--unsafe-takeover-doubt, --unsafe-force-stop-after and --unsafe-kubelet-every must not be negative")}
	}
	return nil
}
