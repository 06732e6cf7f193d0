package mutants_test

const (
	locate       = "internal/cli/locate/"
	restore      = "reconciler/internal/restore/"
	uninstall    = "reconciler/internal/uninstall/"
	uninstalling = "test/e2e/install"
)

// pausing has the guards of Moorage's namespace, of a pause's end, of uninstall, and of a restore of etcd.
var pausing = []mutant{
	{"locate: a wrong -n is accepted", locate + "locate.go", "case r.Hint != \"\" && r.Hint != result.Namespace:\n\t\treturn result, fmt.Errorf(\"the namespace", "case false:\n\t\treturn result, fmt.Errorf(\"the namespace", by{locate}},
	{"locate: a wrong flag is accepted", locate + "locate.go", `case r.Flag != "" && r.Flag != result.Namespace:`, "case false:", by{locate}},
	{"locate: -n chooses an imitation", locate + "locate.go", "case used && hinted && (", "case false && hinted && (", by{locate}},
	{"locate: uninstall chooses between rivals", locate + "locate.go", "case used && r.Purpose == Uninstall &&", "case false &&", by{locate}},
	{"locate: an empty namespace passes for Moorage's", locate + "locate.go", "case r.Purpose == Control, r.concludes", "case r.concludes", by{locate}},
	{"locate: kept volumes elsewhere are overlooked", locate + "locate.go", "case r.concludesNothingIsKept():", "case false:", by{locate}},
	{"pause: one with no end is shortened", "internal/pause/pause.go", "(p.Until.IsZero() || p.Until.After(until))", "p.Until.After(until)", by{"internal/pause"}},
	{"uninstall: the pause goes though something is kept", uninstall + "uninstall.go", "\t\tif j.list.Failed() {\n\t\t\tj.list.Add(\"uninstall\"", "\t\tif false {\n\t\t\tj.list.Add(\"uninstall\"", by{uninstalling}},
	{"uninstall: a Moorage with no Lease goes unnoticed", uninstall + "running.go", `err == nil && current.Data[probeKey] == ""`, "false", by{uninstalling}},
	{"uninstall: a leader elsewhere goes unnoticed", uninstall + "running.go", `case holder == "":`, `case holder == "" || held.Namespace != j.settings.Namespace:`, by{uninstalling}},
	{"restore: the hold ends with an earlier pause", "internal/pause/pause.go", "if !restored {", "if !restored || unread == nil {", by{"internal/pause"}},
	{"restore: the last release ends the hold", "internal/pause/pause.go", "lasts += thenNoErasing", "_ = lasts", by{"internal/pause"}},
	{"restore: the cache does not report it", "internal/state/health.go", "if h.onRestore != nil {", "if false {", by{"internal/state"}},
	{"restore: an older object confirms the cache", "internal/state/store.go", "if restored {", "if restored && false {", by{"internal/state"}},
	{"restore: an older list confirms the cache", "internal/state/source.go", "s.store.rulesOut(obj, version)", "false", by{"test/e2e/leader"}},
	{"restore: an older Lease goes unnoticed", restore + "witness.go", "err == nil && order < 0 ||", "err == nil && order < 0 && false ||", by{restore}},
	{"restore: a step does not read the Lease", restore + "restore.go", "if g.settings.LeaderElect {", "if false {", by{restore}},
	{"restore: a step erases before the lists are back", restore + "restore.go", "err := g.watching(); err != nil", "err := g.watching(); err != nil && false", by{restore}},
	{"restore: a step erases before the pause is stored", restore + "restore.go", "if g.unstored.Load() != nil {", "if false {", by{restore}},
	{"restore: a step misses a pause that was just stored", restore + "restore.go", "if !g.everNoticed.Load() {", "if true {", by{restore}},
	{"restore: the engine does not ask before erasing", engine + "pass.go", "step.Harm.erases() && p.env.BeforeErasing != nil", "false", by{engine}},
	{"restore: failover is held too", engine + "pause.go", "found = found.Requested()", "_ = found", by{engine}},
}
