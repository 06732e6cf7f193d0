package mutants_test

const (
	account   = "internal/cloud/account/"
	kcmdetect = "reconciler/kcmdetect/"
	placement = "internal/placement/"
	state     = "internal/cache/"
	volume    = "internal/volume/"
	rule      = "webhook/internal/rule/"

	e2eAttach = "test/e2e/attachdetach"
	e2eBind   = "test/e2e/bind"
)

// evidence has the guards of docs/concepts/safety.md. Each name begins with what the evidence must be.
var evidence = []mutant{
	{"trusted: an event stops replace mode", kcmdetect + "attachdetach.go", "	checked()\n", "	checked()\n" +
		"go wait.Until(func() {\nc.mu.Lock()\ndefer c.mu.Unlock()\nif c.checks > 0 && !c.done {\nseen(AttachDetach)\n}\n" +
		"}, time.Millisecond, ctx.Done())\n", by{e2eAttach}},
	{"trusted: forged events delay every attach", kcmdetect + "attachdetach.go", "c.checks < freeChecks ||", "true ||",
		by{kcmdetect}},
	{"trusted: stock gets no head start", kcmdetect + "attachdetach.go", "true, now.Add(headStart)", "true, now",
		by{kcmdetect}},
	{"trusted: stock is known only by its name", kcmdetect + "attachdetach.go",
		" || createdAheadOfMoorage(env.API.Cluster, current)", "", by{e2eBind}},
	{"trusted: an operator's attachment stops replace mode", kcmdetect + "attachdetach.go",
		" && len(c.AttachmentsOf(disk)) == 1", "", by{kcmdetect}},
	{"trusted: one tenant's disks close a node", placement + "nodeinfo.go", "return pv.Spec.ClaimRef.Namespace",
		"return pv.Name", by{placement}},
	{"trusted: inline disks close a node", placement + "nodeinfo.go", "va.Spec.Source.PersistentVolumeName != nil && ", "",
		by{placement}},
	{"trusted: a revoked key closes a node", volume + "blame.go", "slices.ContainsFunc(keyFaults,",
		"slices.ContainsFunc(keyFaults[:0],", by{placement}},
	{"trusted: a disk's ID passes for a full machine", volume + "slots.go",
		`!strings.Contains(inline.Handle, TextNodeFull)`, `inline.Handle != "?"`, by{volume}},
	{"trusted: a claim that is marked as bound gets a disk", "internal/volume/provisioner.go",
		"metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted)",
		`metav1.HasAnnotation(claim.ObjectMeta, "?")`, by{provision}},

	{"fresh: a silent node has a last word", attacher + "watch.go", "volume.Ready(node) && ", "", by{attacher}},
	{"fresh: a cached claim binds an applied volume", bind + "decide.go", "bindCompleted(s.Claim) && !s.ClaimConfirmed",
		"false", by{bind}},
	{"fresh: a claim that the cache lacks does not count for the zone", bind + "decide.go",
		"decidesZoneEarly && !s.MissingConfirmed", "false", by{bind}},
	{"fresh: a cached volume ends a claim's loss", bind + "decide.go", "corev1.ClaimLost && !s.NamedConfirmed",
		"corev1.ClaimLost && false", by{bind}},
	{"fresh: a share's neighbours are taken from the cache", recycle + "gather.go", "if cache.IsDirectory(s.pv) {",
		"if false {", by{recycle}},

	{"positive: an empty read is proof", account + "account.go", "len(items) > 0 || err != nil {", "true {",
		by{account, sim}},
	{"positive: a refusal as not found is proof", account + "account.go", "checkErr != nil {",
		"checkErr != nil && false {", by{account}},
	{"positive: an old answer vouches for ever", account + "account.go", "	if !found {\n",
		"	if found = found || c.recentlyFound(); !found {\n", by{account}},
	{"positive: a disk is made in any account", account + "account.go", "!c.recentlyFound() && !c.clusterIsEmpty()",
		"false", by{account}},
	{"positive: a cluster without machines has nothing to check by", account + "account.go",
		" && len(c.cluster.SampleDisks(c.Driver())) == 0", "", by{account}},
	{"positive: a retained disk cannot show the account", state + "sample.go",
		" && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete", "", by{state}},
	{"positive: a claim is not waited for", deletion + "volume.go",
		"case now.Before(r.earlyReleaseSeen.Add(exportedClaimGrace)):",
		"case false:", by{deletion, sim}},
	{"positive: another driver's new ID is a new machine", attachdetach + "gather.go",
		"case a.Disk.Driver != g.CloudDriver:", "case false:", by{attachdetach}},
	{"positive: a new ID corrects the record", attacher + "decide.go", "a.Status.Attached && !a.newMachine.Found:",
		"false:", by{attacher}},
	{"positive: an unknown ID is a deleted machine", failover + "power.go", `p.State == power.Deleted && other != ""`,
		"false", by{failover}},
	{"positive: the node's own attachment is another's", failover + "gather.go",
		" && (s.Node == nil || va.Spec.NodeName != s.Machine.Node)", "", by{failover}},
	{"positive: never is six minutes", "internal/config/duration.go", "durationOrNever(volume.Never)",
		"durationOrNever(6 * time.Minute)", by{"internal/config"}},
	{"positive: never gives no way out", attachdetach + "disk.go", "case s.ForceAfter == volume.Never:", "case false:",
		by{attachdetach}},
	{"positive: an attach is timed by the cloud's clock", attacher + "attach.go", "now.Sub(a.attachingSince)",
		"now.Sub(a.view.Value.Attachments[0].Since)", by{attacher}},
	{"positive: a disk is dated by the cloud's clock", "internal/cloud/cloud.go", "if cloudNow.IsZero() {", "if true {",
		by{"internal/cloud/ebs", "internal/cloud/cinder"}},
	{"positive: a Node's return is timed by the API server's clock", attachdetach + "gather.go",
		`pass.Record.Since("back as " + string(a.Node.UID))`, "a.Node.CreationTimestamp", by{attachdetach}},

	{"uncontradicted: a claim that names the volume keeps nothing", state + "holders.go",
		"volume.Paired(claim, named) || !counts(claim)", "true", by{deletion, recycle, sim}},
	{"uncontradicted: its deletion wakes nothing", state + "holders.go", "o.Spec.VolumeName); named != nil {",
		"o.Spec.VolumeName); false {", by{state}},
	{"uncontradicted: an applied volume is released", bind + "volume.go",
		"case pv.Status.Phase == corev1.VolumePending &&", "case false &&", by{bind}},
	{"uncontradicted: a volume inside the share is erased", state + "sharers.go",
		"position == volume.Inside || !volume.BeingRecycled(other)", "false", by{state, recycle}},
	{"uncontradicted: a running pod says nothing of its machine", attachdetach + "disk.go",
		`case a.PodRuns && a.Instance == "":`, "case false:", by{attachdetach}},
	{"uncontradicted: access modes alone share a filesystem", volume + "disk.go", "if csi == nil || ", "if true || ",
		by{volume, attachdetach, attacher, placement}},
	{"uncontradicted: access modes are not translated", volume + "disk.go",
		"if err != nil || !MultiNode(pv.Spec.AccessModes) {", "if err != nil {", by{volume}},
	{"uncontradicted: a clone's source gets no finalizer", provision + "source.go",
		"case !hasCloneFinalizer(s.cloneSource):",
		"case false:", by{provision}},
	{"uncontradicted: a clone keeps no disk", deletion + "volume.go",
		"	r.holders = append(r.holders, clonesOf(disk.CloudID())...)\n", "", by{deletion}},
	{"uncontradicted: an intent can vanish", provision + "decide.go",
		"held := controllerutil.ContainsFinalizer(s.stored, intent.Finalizer); {",
		"held := !s.intent.Finished(); {\ncase controllerutil.ContainsFinalizer(s.stored, intent.Finalizer):\n" +
			"return engine.Patch(s.stored, reason.Settled.Withf(\"\"), func(c *corev1.ConfigMap) { c.Finalizers = nil })",
		by{provision, sim}},
	{"uncontradicted: an inert intent cannot be deleted", provision + "decide.go",
		"case s.untrusted != nil && s.stored.DeletionTimestamp != nil &&", "case false &&", by{provision}},

	{"failover: the taint evicts", failover + "decide.go", "Effect: corev1.TaintEffectNoSchedule, TimeAdded",
		"Effect: corev1.TaintEffectNoExecute, TimeAdded", by{failover}},
	{"failover: an earlier release's taint goes on evicting", failover + "decide.go", "case taint.NeedsUpgrade(s.Node)",
		"case false", by{failover}},
	{"failover: a pod is not marked as disrupted", failover + "pods.go", "case !disrupted:", "case !disrupted && false:",
		by{failover}},
	{"failover: the taint goes before the other pods", failover + "decide.go", "closed && len(s.OtherPods) == 0", "closed",
		by{failover}},
	{"failover: a toleration counts for nothing", failover + "pods.go", "if !tolerated {", "if !tolerated || true {",
		by{failover}},

	{"webhook: a new volume is not looked at", rule + "rule.go", "		r.checkVolume(&v, o)\n", "", by{rule}},
}
