package mutants_test

const (
	purging   = "cmd/moorage/cli/purge/"
	listing   = "cmd/moorage/cli/volumes/"
	tagging   = "cmd/moorage/cli/move/"
	lastClaim = undelete + "lastclaim.go"
)

// recording has the guards of a command's gate, of purge, of saved claims, and of what is said about a move.
var recording = []mutant{
	{"gate: a command trusts its cached pause", safeguard + "command.go", "if !confirmed {", "if !confirmed && false {",
		by{safeguard}},
	{"gate: a command ignores a pause", safeguard + "command.go", "proposal.Step); held {",
		"proposal.Step); held && false {", by{safeguard}},
	{"gate: a command with no steps sends requests", safeguard + "command.go", "if len(g.taken) == 0 {", "if false {",
		by{safeguard}},
	{"gate: the leader looks only at the newest entry", safeguard + "history.go", "for _, entry := range known {",
		"for _, entry := range known[max(0, len(known)-1):] {", by{safeguard}},
	{"gate: the leader repeats entries that were pushed out", safeguard + "history.go",
		"u.entries = notYetIn(written.Data[history.Key], u.entries)", "_ = written", by{safeguard}},

	{"purge: it erases during an undelete", purging + "decide.go",
		"case s.pv != nil && metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):",
		"case false && metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):", by{purging}},
	{"purge: it succeeds after an undelete", purging + "decide.go",
		"case s.pv != nil && !volume.Paired(s.found.Holding, s.pv):", "case false:", by{purging}},
	{"purge: it deletes the holding claim in a pause", purging + "decide.go", "case s.pause.Holds(now):", "case false:",
		by{purging}},
	{"purge: a dry run writes", purging + "decide.go", "case s.dryRun:", "case false:", by{purging}},
	{"purge: it does not read the PV live", purging + "decide.go", "cache.RefOf(s.held), volumeRef(s.found))",
		"cache.RefOf(s.held))", by{purging}},
	{"purge: an undelete can succeed too", purging + "decide.go", "if s.pv == nil || volume.Released(s.pv) ||",
		"if true || volume.Released(s.pv) ||", by{purging}},

	{"last claim: it goes with the claim", lastClaim, "case s.claim == nil, s.describesClaim && !isBoundAndLive(s.claim):",
		"case s.claim == nil:", by{undelete}},
	{"last claim: it is saved during a move", lastClaim, "case metav1.HasAnnotation(s.pv.ObjectMeta, moving.AnnMove):",
		"case false:", by{undelete}},
	{"last claim: a recycled volume keeps it", "internal/volume/recycle.go", " && !BeingRecycled(pv)", "",
		by{undelete}},
	{"last claim: updates are not limited", lastClaim, "case now.Before(s.turn):", "case false:", by{undelete}},
	{"last claim: one namespace delays another", undelete + "turns.go",
		"maps.DeleteFunc(t.fullAt, func(_ string, at time.Time) bool { return at.Before(now) })",
		"for _, at := range maps.Clone(t.fullAt) {\nt.fullAt[k.namespace] = engine.Latest(t.fullAt[k.namespace], at)\n}",
		by{undelete}},
	{"last claim: uninstall takes a deleted claim's", uninstall + "marks.go", "if pv.Status.Phase == corev1.VolumeBound {",
		"if true {", by{uninstall}},

	{"moved: a tenant's label hides a warning", bind + "moves.go", "claim.Namespace == b.own && ", "", by{bind}},
	{"moved: a live claim loses its warning", bind + "moves.go", "case claim.DeletionTimestamp == nil || pv == nil:",
		"case pv == nil:", by{bind}},
	{"volumes: protected with the duty off", listing + "protection.go", "case !f.Settings.Does(config.Undelete):",
		"case !f.Settings.Does(config.Undelete) && false:", by{listing}},
	{"volumes: protected with no finalizer", listing + "protection.go", "case !hasFinalizer:", "case false:", by{listing}},
	{"moved: waste names an earlier tenant", waste + "moves.go", "return ref.UID == left.LastClaim", "return true",
		by{waste}},
	{"moved: an undo is offered after an undo", checks + "move.go", "if left.Cause == moving.Undo {", "if false {",
		by{explain}},
	{"moved: tags are added to a disk that had none", tagging + "tags.go", "tagged && value != wanted",
		"!tagged || value != wanted", by{tagging}},
}
