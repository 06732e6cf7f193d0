package mutants_test

// takeover has the guards of a standby that takes over early, and of a detach that saves a call.
var takeover = []mutant{
	{"P10 a sidecar's Lease is taken from stock", "internal/lease/standby.go", "return from != nil && *from == holder",
		"return from != nil", by{"test/e2e/leader"}},
	{"fresh: a standby does not catch up", "internal/cache/catchup.go",
		"current := s.confirmWatchIsCurrent(ctx, namespace)",
		"current := true", by{"test/e2e/leader"}},
	{"fresh: a lagging watch counts as current", "internal/cache/catchup.go",
		"return notAfter(lastChange, s.store.watchedVersion()), nil", `return lastChange != "", nil`, by{"internal/cache"}},
	{"fresh: one kind's list ends the stop after a restore", "internal/cache/health.go", "h.markStale(other, o)",
		"_, _ = other, o", by{"internal/cache"}},
	{"fresh: a read from before the call is shared", "internal/cache/shared/shared.go", "l.ended > before",
		"l.ended >= max(before, 1)", by{"internal/cache/shared"}},
	{"P4 one reading proves an accepted detach", "reconciler/attacher/detach.go", "longAttached || a.view.stable()",
		"longAttached || a.callsQueued || a.view.stable()", by{"reconciler/attacher"}},
}
