package mutants_test

const (
	rebind    = "reconciler/rebind/"
	operation = rebind + "operation/"
	workloads = "test/e2e/workload"

	moveCleanup = "reconciler/movecleanup/movecleanup.go"
)

// rebinding has the guards of the protocol, and of the checks before it.
var rebinding = []mutant{
	{"rebind: a run that was taken over goes on", rebind + "gather.go", "case record.Run != g.Run:",
		"case false:", by{rebind}},
	{"rebind: an earlier run takes over", rebind + "record.go", "|| !wanted.Run.After(stored.Run) ||", "||", by{rebind}},
	{"rebind: another operation's volume is taken", rebind + "record.go", "case stored.Operation != wanted.Operation ||",
		"case", by{rebind}},
	{"rebind: the checks are out of date", rebind + "record.go", "|| !r.unchanged()", "", by{rebind}},
	{"rebind: the first write does not retain", rebind + "record.go", "\tretainUnlessDeleted(pv)", "\t_ = pv", by{rebind}},
	{"rebind: a policy that was put back stays", rebind + "next.go", "g.retainVolumes,", "", by{rebind}},
	{"rebind: a claim is displaced for nothing", rebind + "prepare.go", "g.successorOf(m) == nil", "false", by{rebind}},
	{"rebind: a pod is evicted without --evict", rebind + "hold.go", "case !g.Evict:", "case false:", by{rebind}},
	{"rebind: a claim with older data is replaced unasked", rebind + "hold.go", "&& madeFor(m.claimVolume, claim):",
		":", by{rebind}},
	{"rebind: a Terminating claim's pod stops before the reservation", rebind + "hold.go",
		"m.claim == nil || isHeld(m.claim)", "true", by{rebind}},
	{"rebind: a restored claim is not protected", rebind + "hold.go", "g.Settings.Does(config.Undelete) &&",
		"g.Settings.Does(config.Undelete) && false &&", by{rebind}},
	{"rebind: the binder may not know the reservation", rebind + "deliver.go",
		" && pv.Status.Phase == corev1.VolumeAvailable:", " && true:", by{rebind}},
	{"rebind: a claim that ignores its reservation goes last", rebind + "deliver.go", "inOrder(free(true), free(false))",
		"inOrder(free(false), free(true))", by{rebind}},
	{"P1 a volume is taken from a claim that is being bound", rebind + "deliver.go", "return m.awaitBound(pv, owner)",
		"return write", by{rebind}},
	{"P1 a volume is taken from a claim that was not read", rebind + "deliver.go",
		`ref.UID != "" && !volume.Released(pv):`,
		"false:", by{rebind}},
	{"rebind: another tenant's volume is taken", rebind + "deliver.go", "&& !m.Concerns(ref.Key()):",
		"&& false:", by{rebind}},
	{"rebind: another tenant's holding claim loses its volume", rebind + "deliver.go", "m.Concerns(deleted.Claim.Key())",
		`deleted.UID != ""`, by{rebind}},
	{"rebind: an attached disk is copied", rebind + "deliver.go", "case len(g.users[pv.Name]) > 0:",
		"case false:", by{rebind}},
	{"rebind: any volume passes for the copy", rebind + "copy.go", "|| !madeFor(pv, claim):", ":", by{rebind}},
	{"rebind: a used copy is deleted", rebind + "cleanup.go", "case m.Copy.Used:", "case false:", by{rebind}},
	{"rebind: success before the pod is Ready", rebind + "finish.go", "case len(pods)-len(unready) >= m.Pods:",
		"case true:", by{rebind}},
	{"rebind: an abandoned undelete erases at once", rebind + "finish.go", "g.now.Before(deleted.Until())",
		`deleted.UID != ""`, by{rebind}},
	{"P2 the copy of an unfinished move is handed back", rebind + "release.go", "case r.operation != nil:",
		"case false:", by{rebind}},
	{"rebind: data is called safe unread", operation + "outcome.go",
		"case pv != nil && volume.Retained(pv) && pv.DeletionTimestamp == nil,", "case true,", by{undeleting}},
	{"rebind: an eviction erases another claim", operation + "pods.go", "p.checkOtherVolumes(w, pod)", "", by{undeleting}},
	{"rebind: a budget is asked for one pod at a time", operation + "budget.go", "if tooTight != nil {", "if false {",
		by{workloads + " -run Beside/budget"}},
	{"rebind: the quota is not checked", operation + "check.go", "p.checkQuotas()", "",
		by{workloads + " -run Beside/quota"}},
	{"rebind: the pod's node is not checked", operation + "check.go", "p.checkPlacement()", "",
		by{workloads + " -run Beside/against"}},
	{"rebind: a deleted namespace erases a volume whose policy was restored", moveCleanup,
		"(!volume.Retained(s.volume) ||", "(volume.Retained(s.volume) &&", by{workloads + " -run NamespaceDeleted/after"}},
	{"rebind: a policy is restored after the claim was let go", moveCleanup,
		"|| s.volume.Annotations[moving.AnnReservedIn] != moving.NoNamespace", "",
		by{workloads + " -run NamespaceDeleted/while"}},
}
