package mutants_test

const (
	undelete   = "reconciler/undelete/"
	fence      = "reconciler/fence/"
	move       = "reconciler/rebind/"
	undeleting = "test/e2e/undelete"
)

// operating has the guards of undelete, move, fence and pause.
var operating = []mutant{
	{"P11 the finalizer goes before the volume is held", undelete + "decide.go", "case volume.Paired(held, s.pv):\n\t\treturn s.removeFinalizer", "case held != nil:\n\t\treturn s.removeFinalizer", by{undelete, sim}},
	{"P11 the window ends at once", undelete + "decide.go", "case !now.Before(s.deleted.Until()):", "case true:", by{undelete, sim}},
	{"P11 a cached volume empties a holding claim", undelete + "decide.go", "Name: s.name}, s.volumeRef()); unread {", "Name: s.name}, s.volumeRef()); unread && false {", by{undelete}},
	{"P11 a volume is taken from a claim in use", undelete + "decide.go", "if s.window > 0 && (s.inUse", "if false && (s.inUse", by{undelete, sim}},
	{"P11 a claim keeps a volume that it only names", undelete + "gather.go", "!volume.Paired(s.claim, s.pv) ||", "s.claim == nil || s.pv == nil ||", by{undelete, sim}},
	{"P11 a tenant's claim passes for a holding claim", "internal/records/holding/holding.go", `claim.Namespace == own && claim.Labels`, `claim.Labels`, by{"internal/records/holding"}},
	{"P12 a machine is stopped at the first missed heartbeat", fence + "decide.go", "m.since.Add(s.settings.Fence.After)", "m.since", by{fence}},
	{"P12 silence is not counted", "reconciler/nodehealth/heartbeat.go", "engine.Latest(h.Last, h.watchedSince)", "engine.Latest(h.Last, h.watchedSince).Add(-time.Minute / 2)", by{sim}},
	{"P12 a machine is stopped while the others are silent", fence + "gather.go", "renewing := g.heartbeats.Of(node.Name).Renewing()", "renewing := true", by{"test/e2e/failover"}},
	{"P12 a machine is stopped without the duty", fence + "decide.go", "case !s.settings.Does(config.Fence):", "case false:", by{fence, sim}},
	{"P12 an intent authorises a stop", fence + "decide.go", "check.Began.Before(s.lastChange) || ", "", by{fence}},
	{"P12 the fleet is stopped one by one", fence + "decide.go", "case last.Stage != stops.Over:", "case false:", by{fence}},
	{"P13 a call is sent after a freeze in the queue", "internal/cloud/ratelimit/ratelimit.go", " || overdue(ctx)", "", by{"internal/cloud/ratelimit"}},
	{"P13 a pause holds nothing", safeguard + "safeguard.go", "case found.Holds(time.Now()):", "case false && found.Holds(time.Now()):", by{sim}},
	{"P13 the cache is proof that there is no pause", safeguard + "safeguard.go", "case !confirmed:", "case false && !confirmed:", by{"test/e2e/failover"}},
	{"P13 the end of a pause wakes nothing", safeguard + "pause.go", "h.wakeAll()", "_ = current", by{sim}},
	{"P1 a volume is taken from a holding claim that is being bound", move + "deliver.go", "return m.waitBound(pv, owner)", "return step{}", by{undeleting}},
	{"P2 the copy of an unfinished move is handed back", "cmd/moorage/cli/release/release.go", "case s.move != nil:", "case false:", by{"cmd/moorage/cli/release"}},
	{"P1 a volume is taken from a deleted claim that is being bound", undelete + "decide.go", "s.claim.Status.Phase == corev1.ClaimPending || ", "", by{undelete}},
	{"P11 a holding claim goes with its namespace", "internal/records/holding/holding.go", "\tcontrollerutil.AddFinalizer(holding, KeptFinalizer)\n", "\t_ = KeptFinalizer\n", by{undelete}},
	{"P11 a deleted holding claim ends its window", undelete + "decide.go", "case !now.Before(s.deleted.Until()):", "case !now.Before(s.deleted.Until()) || held.DeletionTimestamp != nil:", by{undelete, sim}},
	{"P11 the leader unprotects a claim during a move", undelete + "decide.go", "case s.keeps && protected(s.claim) &&", "case false &&", by{undelete}},
	{"P11 the oldest goes first", "internal/records/holding/limit.go", "cmp.Compare(timeInUse(c, a), timeInUse(c, b)), b.", "a.CreationTimestamp.Compare(b.CreationTimestamp.Time), b.", by{"internal/records/holding"}},
	{"P11 a namespace's allowance falls", undelete + "gather.go", "max(s.peers, holding.MostPeers", "min(s.peers, holding.MostPeers", by{undelete}},
	{"undelete: a restored claim is not protected", move + "deliver.go", "m.settings.Does(config.Undelete) &&", "m.settings.Does(config.Undelete) && false &&", by{undeleting}},
	{"undelete: the first write does not retain", move + "move.go", "\t\t\tretainUnlessDeleted(pv)\n", "", by{undeleting}},
	{"undelete: each claim is finished before the next is recorded", move + "undelete.go", "started = append(started, m)", "failures = append(failures, m.run())", by{undeleting}},
	{"undelete: data is called safe unread", move + "run.go", "case pv != nil && retained(pv) && pv.DeletionTimestamp == nil,", "case true,", by{undeleting}},
	{"move: an eviction erases another claim", move + "checks.go", "volume.Paired(other, pv) && !retained(pv)", "false", by{undeleting}},
	{"move: an undoing takes a later claim's volume", "internal/records/moving/moving.go", "claim.UID == l.SuccessorClaim && ", "", by{"internal/records/moving"}},
	{"move: an undoing takes a volume that another claim has had", "internal/records/moving/moving.go", " && ref.UID == l.LastClaim", "", by{"internal/records/moving"}},
	{"move: an undoing takes a volume from another namespace", "internal/records/moving/moving.go", " && !l.ownerIsNamed(ref.Namespace, ref.Name) {", " && false {", by{"internal/records/moving"}},
	{"move: an older record passes for any claim", "internal/records/moving/upgrade.go", "|| createdByMove(claim))", "|| !createdByMove(claim))", by{"internal/records/moving"}},
	{"advice: an event offers another namespace's data", bind + "hints.go", "case pv.Spec.ClaimRef.Namespace != claim.Namespace:", "case false:", by{bind}},
	{"move: a displaced volume is not kept", move + "vacate.go", "\t\tretain(pv)\n", "", by{undeleting}},
	{"move: a reservation outlives its namespace", "reconciler/movecleanup/movecleanup.go", "range s.reserved {", "range s.reserved[:0] {", by{undeleting}},
}
