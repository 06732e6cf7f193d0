package mutants_test

const nova = "internal/cloud/cinder/"

// machines has the guards on what a machine may be doing unseen: booting, running on after its deletion, or running a
// sidecar.
var machines = []mutant{
	{"machines: a late first reading counts from the heartbeat", fence + "run.go",
		"reading.At.Sub(lastHeartbeat) > longestGap || ", "", by{fence}},
	{"machines: a start before the first reading is missed", fence + "run.go", " || now.StartStamp.After(lastHeartbeat)",
		"", by{fence}},
	{"machines: a start between two readings is missed", fence + "run.go", " || !now.StartStamp.Equal(before.StartStamp)",
		"", by{fence}},
	{"machines: silence counts from the last reading before a start", fence + "run.go",
		"before.Power != cloud.Running || ", "", by{fence}},

	{"machines: an accepted request is the host's word", nova + "actions.go", "if done {", "if done || true {", by{nova}},
	{"machines: a stop counts though a start followed", nova + "actions.go", "if powerOffEvents[action.Action] == nil {",
		"if false {", by{nova}},
	{"machines: a server that is not found is off", "internal/cloud/power/power.go",
		" || traits.DeletedMayRun && machine.Missing()", "", by{failover, attacher}},
	{"machines: the timer takes a deleted server's disk", "internal/volume/attachment.go",
		", m.Power == power.Unconfirmed:", ":", by{attachdetach}},
	{"machines: a disk that a deletion freed is detached", attacher + "detach.go", "a.waitIfFreedByDeletion(now); waits {",
		"a.waitIfFreedByDeletion(now); waits && false {", by{attacher}},
	{"machines: the server is read before its disk", attacher + "mounted.go",
		"engine.Latest(a.view.At, now.Add(-maxPowerReadingAge))", "now.Add(-maxPowerReadingAge)", by{attacher}},
	{"machines: a disk is detached under a late write of its status", attacher + "decide.go",
		"case now.Before(a.statusMayLand):", "case false:", by{attacher}},
	{"machines: a finished detach waits for a forbidden call", attacher + "detach.go", " && !a.mayBeMounted(now):", ":",
		by{attacher}},
	{"machines: any machine may be vouched for", "internal/volume/machineoff.go",
		" && strings.EqualFold(va.Annotations[AnnMachineOff], va.Annotations[AnnInstance])", "", by{attacher}},

	{"machines: a Lease in another namespace is not seen", "internal/lease/rivals.go",
		"if lease.Namespace == w.ownNamespace {",
		"if true {", by{"internal/lease"}},
	{"machines: a duty ignores a Lease in another namespace", "reconciler/terms.go",
		"if env.Settings.IgnoreOtherSidecarLeases {", "if true {", by{"test/e2e/attacher"}},
	{"machines: a rival's own clock is believed", "internal/lease/rivals.go", "seen.renewedAt = time.Now()", "",
		by{"internal/lease"}},
}
