package fakecloud

import (
	"slices"
	"sync"
)

// Effect is what a fault does to a call.
type Effect string

// The effects that every fake supports.
const (
	// Throttle refuses the call with the cloud's rate-limit error.
	Throttle Effect = "throttle"
	// Deny refuses the call with a permission error.
	Deny Effect = "deny"
	// Crash answers 5xx and changes nothing.
	Crash Effect = "crash"
	// LoseReply carries the call out and then drops the connection.
	LoseReply Effect = "lose-reply"
	// Stall accepts the call, and leaves the operation unfinished until the fault is lifted.
	Stall Effect = "stall"
	// FailLate accepts the call, and then makes the operation fail with no error reply, as the real cloud would.
	FailLate Effect = "fail-late"
)

// Fault applies an effect to the calls that match it. An empty Disk or Instance matches every value.
type Fault struct {
	Call
	Effect Effect
	// Times is the number of calls that the fault applies to. Zero means all calls until the fault is lifted.
	Times int
}

// Faults is the set of faults that a fake has been given. The zero value is ready for use.
type Faults struct {
	mu     sync.Mutex
	active []*activeFault
}

type activeFault struct {
	Fault
	hits   int
	lifted chan struct{}
}

// Inject adds a fault, and returns the function that lifts it.
func (f *Faults) Inject(fault Fault) (lift func()) {
	added := &activeFault{Fault: fault, lifted: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active = append(f.active, added)
	return sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.active = slices.DeleteFunc(f.active, func(a *activeFault) bool { return a == added })
		close(added.lifted)
	})
}

// Take finds the first fault that applies to the call, and counts the hit. It returns the fault's effect, or "", and a
// channel that closes when the fault is lifted.
func (f *Faults) Take(call Call) (Effect, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, a := range f.active {
		if a.matches(call) && (a.Times == 0 || a.hits < a.Times) {
			a.hits++
			return a.Effect, a.lifted
		}
	}
	return "", nil
}

func (f Fault) matches(call Call) bool {
	return f.Op == call.Op && (f.Disk == "" || f.Disk == call.Disk) && (f.Instance == "" || f.Instance == call.Instance)
}
