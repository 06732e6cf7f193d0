package config

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/scrub"
)

// Recycling holds the settings of the recycle duty.
type Recycling struct {
	// Delay is the time between a volume's release and the start of its scrub.
	Delay time.Duration
	// Namespace holds the scrub claims and pods.
	Namespace string
	Image     string
	// UID and GID are the user and group that the scrub runs as.
	UID, GID int64
	// Skip are names at the top of a volume that the scrub leaves alone.
	Skip []string
	// Concurrency is the maximum number of volumes that are scrubbed at once.
	Concurrency int
	// Deadline is the time limit of one scrub attempt, counted from the creation of its pod.
	Deadline time.Duration
}

// DefaultRecycling returns the settings of a moorage run with no flags.
func DefaultRecycling() Recycling {
	return Recycling{Namespace: "moorage-system", Image: "moorage:latest", Concurrency: 4, Deadline: time.Hour}
}

func (r *Recycling) addFlags(flags *pflag.FlagSet) {
	defaults := DefaultRecycling()
	DurationVar(flags, &r.Delay, "recycle-delay", defaults.Delay,
		"how long a released volume keeps its data, so that its recycling can be cancelled")
	flags.StringVar(&r.Namespace, "scrub-namespace", "", "where scrub claims and pods are made (default: --namespace)")
	flags.StringVar(&r.Image, "scrub-image", defaults.Image, "the image of scrub pods, whose entrypoint is moorage")
	flags.Int64Var(&r.UID, "scrub-uid", defaults.UID,
		"the user that scrubs; on NFS with root_squash, the one that owns the files")
	flags.Int64Var(&r.GID, "scrub-gid", defaults.GID, "the group that scrubs")
	flags.StringSliceVar(&r.Skip, "scrub-skip", nil,
		"names at the top of a volume that a scrub leaves for the next tenant, such as .snapshot")
	flags.IntVar(&r.Concurrency, "scrub-concurrency", defaults.Concurrency, "how many volumes are scrubbed at once")
	DurationVar(flags, &r.Deadline, "scrub-deadline", defaults.Deadline,
		"how long one attempt at a scrub may take, waiting for a node included")
}

func (r *Recycling) check(run *Run) []error {
	var problems []error
	if strings.TrimSpace(r.Namespace) == "" {
		r.Namespace = run.Namespace
	} else {
		problems = append(problems, checkNamespace("scrub-namespace", &r.Namespace))
	}
	r.Image = strings.TrimSpace(r.Image)
	if r.Image == "" || strings.ContainsFunc(r.Image, unicode.IsSpace) {
		problems = append(problems, fmt.Errorf("--scrub-image: %q is not an image name", r.Image))
	}
	var err error
	r.Skip, err = scrub.SkipNames(r.Skip)
	if err != nil {
		problems = append(problems, fmt.Errorf("--scrub-skip: %w", err))
	}
	if r.Delay < 0 {
		problems = append(problems, fmt.Errorf("--recycle-delay must not be negative, as %s is", r.Delay))
	}
	if r.Concurrency < 1 {
		problems = append(problems, fmt.Errorf("--scrub-concurrency must be at least 1, not %d", r.Concurrency))
	}
	if r.Deadline < time.Second {
		problems = append(problems, fmt.Errorf("--scrub-deadline must be at least 1s, not %s", r.Deadline))
	}
	return append(problems, checkID("scrub-uid", r.UID), checkID("scrub-gid", r.GID))
}

func checkID(flag string, id int64) error {
	if id < 0 || id > math.MaxInt32 {
		return fmt.Errorf("--%s must be from 0 to %d, not %d", flag, math.MaxInt32, id)
	}
	return nil
}
