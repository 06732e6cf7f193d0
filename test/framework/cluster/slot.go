package cluster

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"moorage.dev/moorage/test/tools"
)

// slotsPerCore is the number of tests per core that may run a control plane at the same time. With many more, API calls
// take longer than Moorage's own deadlines, and tests fail at random.
const slotsPerCore = 2

// slotHolders has the tests of this process that have a slot.
var slotHolders sync.Map

// waiting lets only one test of this process wait for a slot at a time, so that a package with many tests does not take
// every free slot.
var waiting sync.Mutex

// WaitForSlot waits until the machine has room for another control plane, and keeps that room until the test ends. All
// test processes share the slots. A test that compares two control planes takes only one slot, so that it never waits
// while it holds one.
//
// For the same reason, run the test's subtests with bed.RunCases and not with t.Parallel. A parallel subtest may have
// to wait for other parallel tests, which are waiting for this slot.
func WaitForSlot(t *testing.T) {
	t.Helper()
	if _, holds := slotHolders.LoadOrStore(t, true); holds {
		return
	}
	t.Cleanup(func() { slotHolders.Delete(t) })
	slots, err := countSlots()
	if err != nil {
		t.Fatal(err)
	}
	waiting.Lock()
	defer waiting.Unlock()
	unlock, err := tools.LockOneOf(t.Context(), "control-plane", slots)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(unlock)
}

func countSlots() (int, error) {
	const variable = "MOORAGE_CONTROL_PLANES"
	text := cmp.Or(os.Getenv(variable), strconv.Itoa(slotsPerCore*runtime.GOMAXPROCS(0)))
	slots, err := strconv.Atoi(text)
	if err != nil || slots < 1 {
		return 0, fmt.Errorf("%s is %q. Set it to a whole number of at least 1", variable, text)
	}
	return slots, nil
}
