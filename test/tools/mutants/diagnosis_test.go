package mutants_test

const (
	explain = "reconciler/diagnose/"
	checks  = explain + "check/"
)

// diagnosis has what keeps an answer from doing harm.
var diagnosis = []mutant{
	{"diagnosis: Next hands another's volume over", checks + "command.go",
		"ref.Namespace != claim.Namespace || ref.Name != claim.Name {", "false {", by{explain}},
	{"diagnosis: Next lets data go", "internal/volume/recycle.go", " && !BeingRecycled(pv)", "", by{explain}},
	{"diagnosis: Next waits for a pod that comes back", checks + "command.go",
		"metav1.GetControllerOfNoCopy(pod) != nil {\n\t\tline +=",
		"metav1.GetControllerOfNoCopy(pod) != nil && false {\n\t\tline +=", by{explain}},
	{"diagnosis: a bundle keeps foreign annotations", "cmd/moorage/cli/bundle/clean.go", "\tcleanMeta(obj)\n", "",
		by{"test/e2e/explain"}},

	{"restored: Next removes a finalizer before Retain", checks +
		"claimmoorage.go", `retainCommand(pv)+" && "+remove`, "remove",
		by{explain}},
	{"restored: Next guesses at an unread volume", checks + "claimmoorage.go", "case c.Limited && ", "case false && ",
		by{explain}},
	{"restored: Next changes another claim's volume", checks + "claimmoorage.go",
		" || !slices.Contains(c.VolumesNaming(claim.Namespace, claim.Name), pv)", "", by{explain}},
	{"restored: a holding claim goes before it is bound", "reconciler/undelete/decide.go",
		"if isReservedFor(s.pv, held) {", "if false {", by{"test/e2e/backup"}},
	{"restored: a stale reservation erases its volume", "reconciler/movecleanup/movecleanup.go",
		"volume.Retain(pv) // A PV from", "// A PV from", by{"test/e2e/backup"}},
}
