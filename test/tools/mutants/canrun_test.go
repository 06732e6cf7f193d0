package mutants_test

// canRun has what keeps "can this pod run there?" from a wrong yes.
var canRun = []mutant{
	{"can run: a Terminating claim is usable", placement + "volumerules.go", "case claim.DeletionTimestamp != nil:",
		"case false:", by{placement}},
	{"can run: all zone labels are equal", placement + "volumerules.go",
		"q.asSeenFrom(node, use.Volume), node.Labels) != nil {", "use.Volume, node.Labels) != nil && false {", by{placement}},
	{"can run: a removed attachment hides the zone", placement + "scene.go", "s.diskZones[disk] = volume.NodeZone(node)",
		"", by{placement}},
	{"can run: a shared attachment goes with one pod", placement + "scene.go",
		" && !slices.ContainsFunc(s.residents[node], usesDisk)", "", by{placement}},
	{"can run: other pods use no resources", placement + "resources.go", "free -= other.requests[name]", "",
		by{placement}},
	{"can run: only the pod's own anti-affinity counts", placement + "podaffinity.go",
		"exclude(other.antiAffinity, q.pod, node, exclusion{other: other, theirs: true})", "", by{placement}},
	{"can run: every pod is the first of its group", placement + "podaffinity.go",
		"case n.matchesItself && len(n.wanted) == 0:", "case n.matchesItself:", by{placement}},
	{"can run: minDomains is ignored", placement + "spread.go", "max(1, int(ptr.Deref(s.MinDomains, 1)))", "1",
		by{placement}},
	{"can run: a doubt becomes a yes", placement + "canrun.go", "case f.answer == Unknown && verdict.Answer == Yes:",
		"case false:", by{placement}},
}
