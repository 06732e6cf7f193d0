package mutants_test

import (
	"slices"
)

const (
	attachdetach = "reconciler/attachdetach/"
	bind         = "reconciler/bind/"
	attacher     = "reconciler/attacher/"
	deletion     = "reconciler/deletion/"
	engine       = "internal/engine/"
	failover     = "reconciler/failover/"
	provision    = "reconciler/provision/"
	recycle      = "reconciler/recycle/"
	sim          = "test/sim/"
)

var all = slices.Concat(promises, evidence, parity, diagnosis, operating, pausing, takeover, machines, sharing, callers)

// The first five bring the founding bugs back.
var promises = []mutant{
	{"a disk is reported before it is attached", attachdetach + "node.go", "a.Node == nil || !a.Status.Attached:", "a.Node == nil:", by{attachdetach, sim}},
	{"a finished pod still wants its disk", attachdetach + "gather.go", " && !volume.Finished(use.Pod)", "", by{attachdetach, sim}},
	{"a lost entry of volumesAttached stays lost", attachdetach + "watch.go", "\tw.wake.Node(name)\n\tfor _, disk", "\tfor _, disk", by{sim}},
	{"a pod that is scheduled wakes no disk", attachdetach + "watch.go", "w.cluster.DisksOf(pod) {", "w.cluster.DisksOf(pod)[:0] {", by{sim}},
	{"a write that failed is not tried again", engine + "pass.go", "err = p.write(ctx, step)\n",
		"if err = p.write(ctx, step); p.Record.readBack != nil {\nreturn Done(step.Why), nil\n}\n", by{sim}},

	{"P1 a write has no resourceVersion", engine + "patch.go", "\tto.SetResourceVersion(old.GetResourceVersion())\n", "", by{engine, sim}},
	{"P1 a reused name passes for the claim", bind + "volume.go", "s.Claim == nil || s.Claim.UID != ref.UID", "s.Claim == nil", by{bind, sim}},
	{"P2 no live read before Released", bind + "volume.go", "!volume.Released(pv) && !s.ClaimConfirmed", "false", by{bind, sim}},
	{"P2 a read from before the claimRef is proof", bind + "gather.go", "return !slices.Contains(pass.ReadUIDs, uid)", "return false", by{bind}},
	{"P2 a live read of another UID is proof", "internal/cache/store.go", "read && uid == uidOf(obj)", "read || uid == \"?\"", by{"internal/cache"}},
	{"P2 a pod holds no volume", "internal/cache/holders.go", "mayMount(pod) && !c.usesSuccessor(pod, successor, pv)", "false", by{recycle, sim}},
	{"P2 a pod that is being deleted is taken at its word", "internal/cache/holders.go", "DeletionGracePeriodSeconds, 0) > 0", "DeletionGracePeriodSeconds, 0) < 0", by{"internal/cache"}},
	{"P2 a disk is deleted though held", deletion + "volume.go", "case len(r.holders) > 0:", "case false:", by{deletion, sim}},
	{"P2 a disk is attached while it is being deleted", attacher + "decide.go", "case a.releasedForDeletion():", "case false:", by{attacher}},
	{"P2 no live read before a scrub starts", recycle + "pod.go", "if len(s.unreadHolders) > 0 {", "if false {", by{recycle}},
	{"P3 a failed scrub counts", recycle + "pod.go", "case pod.Status.Phase == corev1.PodSucceeded && !s.taken():", "case !s.taken():", by{recycle, sim}},
	{"P3 a lost scrub pod is forgotten", recycle + "pod.go", "\tdefault:\n\t\treturn s.lost()", "\tdefault:\n\t\treturn s.fail(\"lost\", now)", by{recycle}},
	{"P3 claimRef is cleared before the scrub claim goes", recycle + "decide.go",
		"case s.claim != nil && s.claim.DeletionTimestamp == nil:\n\t\treturn engine.Delete(s.claim, s.describe(reason.Recycling, \"needs its scrub claim no more\")) // Step 5.\n\tcase s.claim != nil:",
		"case false:", by{recycle, sim}},
	{"P4 a second attachment is made", attachdetach + "disk.go", "return !a.shares(w) }", "return false }", by{attachdetach}},
	{"P4 a detach is taken for done", attacher + "detach.go", "if a.detached(now) {", "if a.detached(now) || a.wasAccepted(opDetach) {", by{attacher, sim}},
	{"P4 an unanswered call is forgotten", attacher + "detach.go", "case !a.view.At.After(a.attachMayLand):", "case false:", by{attacher, sim}},
	{"P4 a refusal from before a late attach is proof", attacher + "progress.go", "goal == opDetach && !p.attachMayLand.IsZero()", "false", by{attacher}},
	{"P5 volumesInUse is not checked", attachdetach + "gather.go", "return a.Disk.InUseOn(a.Node)", "return false", by{attachdetach, sim}},
	{"P5 no live read of the Node before a detach", attachdetach + "node.go", "case !s.Confirmed:", "case false:", by{attachdetach}},
	{"P5 the detaching mark is never cleared", attachdetach + "disk.go", "if a.mark() == \"\" {", "if true {", by{attachdetach, sim}},
	{"P5 a machine without a Node runs unheeded", attachdetach + "disk.go", "if a.runs() {", "if false {", by{attachdetach}},
	{"P5 a Node that came back is believed at once", "internal/volume/attachment.go", "FirstReport = time.Minute", "FirstReport = 0", by{attachdetach, sim}},
	{"P5 a deleted attachment is ground enough", attacher + "detach.go", "a.waitIfMounted(now); waits {", "a.waitIfMounted(now); waits && false {", by{attacher, sim}},
	{"P5 a waiting pod explains a use at once", attacher + "mounted.go", "unmountsWithin = 90 * time.Second", "unmountsWithin = 0", by{attacher}},
	{"P5 silence alone is a failover", "internal/cloud/power/power.go", "return s == Stopped ||", "return s == Running || s == Stopped ||", by{failover, sim}},
	{"P5 a detach that met with silence is forgotten", attacher + "attach.go", "!a.detachMayLand.IsZero() &&", "false &&", by{attacher}},
	{"P6 the attachment goes before the node's entry", attachdetach + "node.go", "func DecideNode(s NodeSnapshot, now time.Time) engine.Step {\n",
		"func DecideNode(s NodeSnapshot, now time.Time) engine.Step {\nfor _, a := range s.Attachments {\nif a.mark() != \"\" && !a.deleting() && !a.inUse() {\n" +
			"return engine.Delete(a.VolumeAttachment, reason.Settled.Withf(\"\"))\n}\n}\n", by{attachdetach, sim}},
	{"P6 an attachment that was deleted by hand is not withdrawn first", attacher + "detach.go", "a.awaitsStatusRemoval() &&", "false &&", by{attacher}},
	{"P6 a patch that timed out is forgotten", attachdetach + "node.go", "now.Before(s.MayLand)", "false", by{attachdetach}},
	{"P7 a call is not stored in the intent", provision + "search.go", "calls, last := s.intent.Calls, s.lastSearch\n\tif len(calls) == 0 {",
		"calls, last := s.intent.Calls, s.lastSearch\n\tif len(calls) > 0 {\n\t\treturn s.save(reason.Settled.Withf(\"\"), func(in *intent.Intent) { in.Calls = nil })\n\t} else if true {", by{provision, sim}},
	{"P7 a disk's name is enough to take it", provision + "search.go", "disk.Source != in.Plan.Source() || ", "", by{provision}},
	{"P7 a PV that timed out is forgotten", provision + "decide.go", "now.Before(s.pvMayLand)", "false", by{provision}},
	{"P7 the policy is not looked at", "internal/volume/provisioner.go", "corev1.VolumeReleased && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&", "corev1.VolumeReleased &&", by{sim}},
	{"P8 an attachment that stock has forgotten stays", attacher + "decide.go", "case a.droppedByStock():", "case false:", by{attacher}},
	{"P8 a scrub on a dead machine stays lost", recycle + "pod.go", "pod.Status.Reason == volume.ReasonMachineOff", "false", by{recycle}},
	{"P8 a volume that is held keeps its turn", recycle + "decide.go", "case held && s.claim != nil && !pointed", "case false && !pointed", by{recycle}},
	{"P8 a scrub pod waits for a claim that is gone", recycle + "pod.go", "case !s.bound() && (pod.Spec", "case false && (pod.Spec", by{recycle}},
	{"a call outlives its Lease", "internal/lease/lease.go", "safe.Before(deadline)", "false && safe.Before(deadline)", by{"internal/lease"}},

	// The engine's guards, and the controllers' use of them.
	{"P4 a call with no answer is not in doubt", engine + "record.go", "cloud.KindOf(err) == cloud.Unclear)", "false)", by{engine, attacher, sim}},
	{"P4 a doubt goes when its key is done", engine + "record.go", "r.forgetDoubts(r.clock())", "clear(r.inDoubt)", by{engine}},
	{"P4 a new term has no doubt", engine + "record.go", "r.doubt(attempt.String(), r.termBegan.Add(LandsWithin))", "", by{attacher, sim}},
	{"P4 the attacher inherits no call", attacher + "attacher.go", "\te.inheritCalls()\n", "", by{sim}},
	{"P4 attached hides an attach that is in doubt", attacher + "attach.go", "if now.Before(a.attachMayLand) {", "if false {", by{attacher}},
	{"P5 a detach in doubt goes with its attachment", attacher + "detach.go", "case !now.Before(a.detachMayLand):", "case true:", by{attacher}},
	{"P6 a new term trusts the last leader's patches", attachdetach + "node.go", "writes = append(writes, statusWrite(node))", "", by{attachdetach}},
	{"P7 a new term trusts that no disk was created", provision + "search.go", ", s.calls.InheritedUntil(c.At))", ")", by{provision}},
	{"P5 one check serves many forced steps", failover + "power.go", " || check.Began.Before(s.LastChange)", "", by{failover}},
	{"a clean stop cuts a call off", engine + "pass.go", "lease.Drain(ctx, drainTimeout)", "context.WithCancel(ctx)", by{engine}},
	{"a call goes on without its Lease", "internal/lease/lease.go", "!errors.Is(context.Cause(ctx), errLost)", "true", by{"internal/lease"}},
	{"a destructive step needs no live read", engine + "destructive.go", "case slices.ContainsFunc(s.RestsOn, unread):",
		"case slices.ContainsFunc(s.RestsOn[:0], unread):", by{engine, failover}},
	{"a destructive step need not be marked", engine + "destructive.go", "case s.Harm == \"\" &&", "case false &&", by{engine}},
	{"the engine takes a step that it has refused", engine + "pass.go", "step, err := step.Confirm(p.Live)", "var err error", by{engine}},
	{"a refused call is repeated at once", engine + "pass.go", "i >= 0 && time.Now()", "i >= 0 && false && time.Now()", by{engine}},
	{"a machine gets two calls at once", engine + "controller.go", "return !taken", "return true", by{engine}},
	{"P9 a cause that comes back is dropped", engine + "events.go", "last.reasons = reasons", "if last.reasons == nil {\nlast.reasons = reasons\n}", by{engine}},
	{"P8 a cause that stays is raised again", engine + "events.go", "last.reasons = reasons", "last.reasons = append(last.reasons, reasons...)", by{engine}},
	{"P9 an event outlives the Lease", engine + "eventsender.go", "lease.Bound(ctx, stepTimeout)", "lease.Bound(context.Background(), stepTimeout)", by{engine}},
	{"P9 a wait stays under a later event", engine + "events.go", "other.order < a.order &&", "false &&", by{engine, sim}},
	{"P9 an event that got no answer is dropped", engine + "eventsender.go", "case err == nil, apierrors", "case true, apierrors", by{engine}},
	{"P9 a volume in use is said to be erased", bind + "pending.go", "volume.ScrubInProgress(pv)", "volume.BeingRecycled(pv)", by{bind, sim}},
	{"a watch that is down goes unnoticed", "internal/cache/watch.go", "\tw.health.failed(w.store.kind, err)\n", "", by{"internal/cache"}},
	{"a watch resumes from a lost revision", "internal/cache/watch.go", "} else if resumes {", "} else if resumes && false {", by{"internal/cache"}},
	{"a list that contradicts the cache is merged", "internal/cache/feed.go", " || f.contradicts(list, version)", "", by{"internal/cache"}},
}
