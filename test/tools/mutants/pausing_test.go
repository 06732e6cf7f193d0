package mutants_test

const (
	locate       = "cmd/moorage/cli/internal/locate/"
	safeguard    = "reconciler/safeguard/"
	uninstall    = "cmd/moorage/cli/uninstall/"
	uninstalling = "test/e2e/install"
)

// pausing has the guards of Moorage's namespace, of a pause's end, of uninstall, and of a restore of etcd.
var pausing = []mutant{
	{"locate: a wrong -n is accepted", locate + "locate.go",
		"case r.Hint != \"\" && r.Hint != result.Namespace:\n\t\treturn result, fmt.Errorf(\"the namespace",
		"case false:\n\t\treturn result, fmt.Errorf(\"the namespace", by{locate}},
	{"locate: a wrong flag is accepted", locate + "locate.go", `case r.Flag != "" && r.Flag != result.Namespace:`,
		"case false:", by{locate}},
	{"locate: -n chooses an imitation", locate + "locate.go", "case used && hinted && (",
		"case false && hinted && (", by{locate}},
	{"locate: uninstall chooses between rivals", locate + "locate.go", "case used && r.Purpose == Uninstall &&",
		"case false &&", by{locate}},
	{"locate: an empty namespace passes for Moorage's", locate + "locate.go", "case r.Purpose == Control, r.concludes",
		"case r.concludes", by{locate}},
	{"locate: kept volumes elsewhere are overlooked", locate + "locate.go", "case r.concludesNothingIsKept():",
		"case false:", by{locate}},
	{"pause: one with no end is shortened", "internal/records/pause/pause.go",
		"(p.Until.IsZero() || p.Until.After(until))", "p.Until.After(until)", by{"internal/records/pause"}},
	{"uninstall: the pause goes though something is kept", uninstall + "uninstall.go",
		"\t\tif j.list.Failed() {\n\t\t\tj.list.Add(\"uninstall\"", "\t\tif false {\n\t\t\tj.list.Add(\"uninstall\"",
		by{uninstalling}},
	{"uninstall: a Moorage with no Lease goes unnoticed", uninstall + "running.go",
		`err == nil && current.Data[probeKey] == ""`, "false", by{uninstalling}},
	{"uninstall: a leader elsewhere goes unnoticed", uninstall + "running.go", `case holder == "":`,
		`case holder == "" || held.Namespace != j.settings.Namespace:`, by{uninstalling}},
	{"restore: the hold ends with an earlier pause", "internal/records/pause/pause.go", "if !restored {",
		"if !restored || parseErr == nil {", by{"internal/records/pause"}},
	{"restore: the last release ends the hold", "internal/records/pause/pause.go", "lasts += noErasingSuffix", "_ = lasts",
		by{"internal/records/pause"}},
	{"restore: the cache does not report it", "internal/cache/health.go", "if h.onRestore != nil {", "if false {",
		by{"internal/cache"}},
	{"restore: an older object confirms the cache", "internal/cache/store.go", "if restored {", "if restored && false {",
		by{"internal/cache"}},
	{"restore: an older list confirms the cache", "internal/cache/source.go", "s.store.rulesOut(obj, version)", "false",
		by{"test/e2e/leader"}},
	{"restore: an older Lease goes unnoticed", safeguard + "witness.go", "err == nil && order < 0 ||",
		"err == nil && order < 0 && false ||", by{safeguard}},
	{"restore: a step does not read the Lease", safeguard + "restore.go", "if g.settings.LeaderElect {", "if false {",
		by{safeguard}},
	{"restore: a step erases before the lists are back", safeguard + "restore.go", "err := g.watching(); err != nil",
		"err := g.watching(); err != nil && false", by{safeguard}},
	{"restore: a step erases before the pause is stored", safeguard + "restore.go", "if g.unstored.Load() != nil {",
		"if false {", by{safeguard}},
	{"restore: a step misses a pause that was just stored", safeguard + "restore.go", "if !g.everNoticed.Load() {",
		"if true {", by{safeguard}},
	{"restore: the gate does not ask before erasing", safeguard + "safeguard.go",
		"if erasesData(step.Harm) {", "if false {",
		by{safeguard}},
	{"the engine does not ask the gate", engine + "destructive.go", "if proposal == nil {", "if true {", by{engine}},
	{"adopt: a disk in an intent is taken", "cmd/moorage/cli/adopt/adopt.go", "in.FindDisk(a.disk.ID) != nil ||", "",
		by{"cmd/moorage/cli/adopt"}},
	{"restore: failover is held too", safeguard + "safeguard.go", "found = found.Requested()", "_ = found", by{safeguard}},
}
