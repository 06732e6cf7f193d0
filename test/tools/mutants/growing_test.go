package mutants_test

const grow, growth, kubeletstats = "reconciler/grow/", "internal/growth/", "internal/kubeletstats/"

// growing has what keeps the duty grow within its limits, and away from claims that a tool would then fail on.
var growing = []mutant{
	{"grow: a step passes the limit", grow + "decide.go", "limit, largest, known.ceiling", "largest, known.ceiling",
		by{grow}},
	{"grow: a claim's limit overrides its class's", growth + "policy.go",
		"(own.Limit == 0 || ofClass.Limit <= own.Limit)", "own.Limit == 0", by{grow}},
	{"grow: a malformed class is ignored", growth + "policy.go", "case err != nil:", "case false:", by{grow}},
	{"grow: a share grows", grow + "decide.go", "case s.OfWholeServer(s.pv):", "case false:", by{grow}},
	{"grow: old figures cause a second step", grow + "decide.go", "case s.filesystemLags():", "case false:", by{grow}},
	{"grow: the day's changes are not counted", grow + "decide.go", "case now.Before(n.allowedAt()):", "case false:",
		by{grow}},
	{"grow: a claim grows while it is moved", grow + "decide.go", `case s.pv.Annotations[moving.AnnMove] != "":`,
		`case moving.AnnMove == "":`, by{grow}},
	{"grow: a pause holds nothing", grow + "decide.go", "Destructive(duty.GrowsDisk,", "Destructive(duty.GrowsDisk[:0],",
		by{grow, "test/e2e/grow -run TestGrow/a_pause"}},
	{"grow: Flux's claim grows", growth + "owner.go", "return !o.MayDelete() && (", "return (",
		by{grow, "test/e2e/grow -run TestGrow/Flux's_claim_stays"}},
	{"grow: Helm's claim grows", growth + "owner.go", "(o.Tool == NoTool || policy.OwnLimit)", "true",
		by{grow, "test/e2e/grow -run TestGrow/Helm's_claim_stays"}},
	{"grow: IfNotPresent counts outside the manifest", growth + "owner.go", `"IfNotPresent") && fromManifest`,
		`"IfNotPresent") || fromManifest`, by{growth}},
	{"grow: a kubelet reports on any pod", kubeletstats + "summary.go", "string(m.Pod) == pod.PodRef.UID && ", "",
		by{kubeletstats}},
	{"grow: a kubelet's answer has no limit", kubeletstats + "summary.go", "min(l.entryBegan+maxEntry, maxSummary)",
		"2*maxSummary", by{kubeletstats}},
	{"grow: a Node can point at a link-local address", grow + "kubelet.go", "(ip.IsGlobalUnicast() || ip.IsLoopback())",
		"true", by{grow}},
	{"grow: an undelete forgets the claim's limit", "internal/records/savedclaim/savedclaim.go",
		"key == volume.AnnGrowLimit || ", "", by{"internal/records/savedclaim"}},
}
