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
	{"diagnosis: Next restarts a pod whose claim is deleted", checks + "command.go",
		"use.Claim != nil && use.Claim.DeletionTimestamp != nil {", "false {", by{explain}},
	{"diagnosis: Next restarts a pod with an ephemeral volume", checks + "command.go",
		"if use.Source.Ephemeral != nil {", "if false {", by{explain}},
	{"diagnosis: Next deletes a pod that nothing recreates", checks + "command.go",
		"if hasController(pod) {", "if true {", by{explain}},
	{"diagnosis: Next finishes a deletion that erases", checks + "claimdeleted.go",
		"if s.keepsData() {", "if true {", by{explain}},
	{"diagnosis: Next removes the finalizer of an attached volume", checks + "volume.go",
		"len(s.AttachmentsNaming(s.pv.Name)) > 0 {", "false {", by{explain}},
	{"diagnosis: Next grows a claim for a full emptyDir", checks + "podcontainers.go",
		`case named.Name != "":`, "case false:", by{explain}},
	{"diagnosis: Next grows another container's claim", checks + "podcontainers.go",
		"s.isOfAVolume) && !s.hasDevices(container):", "s.isOfAVolume) && false:", by{explain}},
	{"usage: Next grows a claim that Flux could delete", checks + "resize.go", "case owner.MayDelete():", "case false:",
		by{explain}},
	{"usage: Next grows a share", checks + "resize.go", "case pv != nil && u.Of", "case false && u.Of", by{explain}},
	{"usage: Next grows a claim that has room", checks + "fulldisk.go", "u.Fraction() < plainlyRoomy", "false",
		by{explain}},
	{"usage: a record counts without the duty", explain + "facts/usage.go", " || !f.GrowRuns()", "", by{explain}},
	{"usage: a kubelet's redirect is followed", explain + "facts/kubelets.go", "return http.ErrUseLastResponse",
		"return nil", by{explain + "facts"}},
	{"usage: a bundle has the nodes' addresses", "cmd/moorage/cli/bundle/clean.go",
		"o.Status.DaemonEndpoints = nil,", "o.Status.DaemonEndpoints = o.Status.Addresses,", by{"cmd/moorage/cli/bundle"}},
	{"diagnosis: Next uncordons a node that would not do", checks + "surveyadvice.go",
		"case best.cordoned && best.verdict.Answer != placement.No:", "case best.cordoned:", by{explain}},
	{"diagnosis: Next undoes a restore", checks + "kept.go", "s.Supersedes(s.pv, d) && ", "", by{explain}},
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
