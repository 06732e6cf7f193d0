package mutants_test

const (
	admit     = "webhook/internal/admit/"
	register  = "webhook/internal/register/"
	admission = "webhook/internal/rule/"
)

// callers has the guards of the webhook's and the extender's ports, and of exported volumes.
var callers = []mutant{
	{"port: the webhook answers anybody", admit + "http.go", "if !authenticated {",
		"if false && !authenticated {", by{admit}},
	{"port: any token will do", register + "callers.go", "[]byte(known)) == 1", "[]byte(known)) >= 0", by{register}},
	{"port: a replaced token works for ever", register + "callers.go", "= now.Add(oldTokenGrace)", "= time.Time{}",
		by{register}},
	{"port: an exposed token is kept", register + "token.go", "if exposed ||", "if exposed && false ||", by{register}},
	{"port: an error has the token", register + "token.go", `"token-MASKED"`, `"$0"`, by{register}},
	{"port: bind is served by default", "internal/config/extender.go", "!e.ServeBind || ", "", by{"internal/config"}},
	{"port: a made-up pod is believed", "extender/stranger.go", "if !e.isStored(pod, uses) {", "if false {",
		by{"extender"}},
	{"port: a pod's UID is not checked", "extender/stranger.go", " && stored.UID == pod.UID", "", by{"extender"}},
	{"port: a made-up pod is told names", "internal/placement/holder.go", `if p.pod.Name == "" &&`, "if false &&",
		by{"extender"}},

	{"export: the status is ignored", admission + "export.go", `return pv.Status.Phase != "" &&`, "return false &&",
		by{admission}},
	{"export: a provisioner's volume leaks", admission + "export.go", "if !exported && ", "if false && ", by{admission}},
	{"export: a released volume goes to a new claim", admission + "export.go", " || volume.Released(pv)", "",
		by{admission}},
	{"export: a binder may drop the reservation", admission + "export.go", `, storagehelpers.AnnBoundByController: ""}`,
		"}", by{admission}},
	{"export: a second apply writes the stale UID", admission + "export.go", "if !knownStale && (", "if !knownStale || (",
		by{admission}},
	{"export: any reservation is rejoined", "internal/volume/export.go", ` || pv.Annotations[AnnExportedUID] == ""`, "",
		by{bind, admission}},
	{"export: another namespace is rejoined", "internal/volume/export.go", " && ref.Namespace == claim.Namespace", "",
		by{bind, admission}},
	{"export: a deleted claim is rejoined", "internal/volume/export.go", " && claim.DeletionTimestamp == nil",
		"", by{bind}},
}
