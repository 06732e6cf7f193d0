package mutants_test

const explain = "reconciler/diagnose/"

// diagnosis has what keeps an answer from doing harm.
var diagnosis = []mutant{
	{"diagnosis: Next hands another's volume over", explain + "remedy.go",
		"ref.Namespace != claim.Namespace || ref.Name != claim.Name {", "false {", by{explain}},
	{"diagnosis: Next lets data go", "internal/volume/recycle.go", " && !BeingRecycled(pv)", "", by{explain}},
	{"diagnosis: Next waits for a pod that comes back", explain + "pod.go",
		"metav1.GetControllerOfNoCopy(pod) != nil {\n\t\tline +=",
		"metav1.GetControllerOfNoCopy(pod) != nil && false {\n\t\tline +=", by{explain}},
	{"diagnosis: a bundle keeps foreign annotations", "cmd/moorage/cli/bundle/clean.go", "\tcleanMeta(obj)\n", "",
		by{"test/e2e/explain"}},
}
