package mutants_test

const drain = "reconciler/drain/"

// draining has what keeps check-drain from a wrong "safe".
var draining = []mutant{
	{"drain: pods do not compete", placement + "contest.go", "case !c.keepsANode(e, nodes):", "case false:",
		by{placement, drain, "test/e2e/drain -clusters 160 -run TestDrain/^seed_(84|87|120|144|148|151)$"}},
	{"drain: the scheduler avoids nodes that cannot mount the disk", placement + "contest.go", "case trap != nil:",
		"case false:", by{placement, drain}},
	{"drain: pods that share a disk stay together", placement + "contest.go", "p.Why = c.describeSharing(e);", "_ = e;",
		by{placement, drain}},
	{"drain: a rival's anti-affinity closes no node", placement + "rivalry.go", "spoilers = append(spoilers, other)", "",
		by{placement}},
	{"drain: unscheduled pods take no room", drain + "rehearsal.go", "range c.bystanders() {",
		"range c.bystanders()[:0] {", by{drain}},
	{"drain: nothing is preempted", drain + "drain.go", "c.checkPreemption()", "", by{drain}},
	{"drain: a StatefulSet ignores its order", drain + "drain.go", "c.checkOrder()", "", by{drain}},
	{"drain: a Job always retries", drain + "drain.go", "c.checkJobs()", "", by{drain}},
	{"drain: budgets allow everything", drain + "drain.go", "c.checkEvictions()", "", by{drain}},
}
