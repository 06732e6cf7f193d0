package bed

import (
	"sync"
	"testing"
)

// AtOnce plays every case as a subtest, all at the same time, each on what stage makes of a namespace of its own. Cases
// mostly wait, and with t.Parallel as few would run as the machine has cores.
func AtOnce[S any, Cases ~map[string]func(S)](t *testing.T, shared *Bed, stage func(*testing.T, *Bed) S, sets ...Cases) {
	var running sync.WaitGroup
	for _, set := range sets {
		for name, play := range set {
			running.Go(func() { t.Run(name, func(t *testing.T) { play(stage(t, shared.For(t))) }) })
		}
	}
	running.Wait()
}
