package bed

import (
	"math"
	"testing"

	"golang.org/x/sync/errgroup"
)

// Cases are subtests by name. Each gets the shared cluster, with a namespace of its own.
type Cases map[string]func(*testing.T, *Bed)

// RunCases runs the cases, eight at a time, and returns when all have ended.
func RunCases(t *testing.T, shared *Bed, cases Cases) {
	type subtest struct {
		t *testing.T
		b *Bed
	}
	plays := map[string]func(subtest){}
	for name, run := range cases {
		plays[name] = func(s subtest) { run(s.t, s.b) }
	}
	AtMost(8, t, shared, func(t *testing.T, b *Bed) subtest { return subtest{t, b} }, plays)
}

// AtOnce plays every case as a subtest, all at the same time, each on what stage makes of a namespace of its own. Cases
// mostly wait, and with t.Parallel as few would run as the machine has cores.
func AtOnce[S any, Set ~map[string]func(S)](t *testing.T, shared *Bed, stage func(*testing.T, *Bed) S, sets ...Set) {
	AtMost(math.MaxInt32, t, shared, stage, sets...)
}

// AtMost is AtOnce with a limit on the cases that are played together.
func AtMost[S any, Set ~map[string]func(S)](
	limit int, t *testing.T, shared *Bed, stage func(*testing.T, *Bed) S, sets ...Set,
) {
	var running errgroup.Group
	running.SetLimit(limit)
	for _, set := range sets {
		for name, play := range set {
			running.Go(func() error {
				t.Run(name, func(t *testing.T) { play(stage(t, shared.For(t))) })
				return nil
			})
		}
	}
	_ = running.Wait() // None returns an error.
}
