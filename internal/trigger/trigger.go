// Package trigger tells one goroutine that something has changed.
package trigger

// Trigger is a channel that holds a value after Fire. Further calls of Fire have no effect until that value is
// received.
type Trigger chan struct{}

// New returns a Trigger that has not been fired.
func New() Trigger { return make(Trigger, 1) }

// Fire signals the receiver. It never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}
