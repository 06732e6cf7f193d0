// Package trigger tells one goroutine that something has changed.
package trigger

// Trigger has a value after it has been fired. Firing it again before that value is received has no further effect.
type Trigger chan struct{}

// New returns a Trigger that has not been fired.
func New() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}
