package recycle

import (
	"slices"
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
)

// ManagedVolumes returns the names of the PVs that have a recycler annotation, a scrub claim or a scrub pod.
func ManagedVolumes(c *cache.Cluster, settings *config.Run) []string {
	var names []string
	for _, pv := range c.Volumes.List() {
		if annotated(pv) {
			names = append(names, pv.Name)
		}
	}
	for _, pod := range c.PodsIn(settings.Recycling.Namespace) {
		names = append(names, volumeOf(pod))
	}
	for _, claim := range c.ClaimsIn(settings.Recycling.Namespace) {
		names = append(names, volumeOf(claim))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// Abandon returns the next step to cancel a PV's recycling permanently. As with any cancellation, the PV gets its old
// claimRef back and becomes Released, once its scrub pod is known to have stopped (P3).
func Abandon(c *cache.Cluster, settings *config.Run, name string, pass engine.Pass, now time.Time) engine.Step {
	return Decide(Snapshot{abandoned: true}.gather(c, settings, name, pass), now)
}
