package failover

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud/power"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/nodehealth"
)

// forcedWorlds are the worlds in which each forced step is next.
var forcedWorlds = map[string]struct {
	changes []change
	verb    engine.Verb
	why     reason.Code
}{
	"taint":                    {nil, engine.VerbPatch, reason.FailoverStarted},
	"pod":                      {[]change{tainted}, engine.VerbForceDelete, reason.PodForceDeleted},
	"pod with a finalizer":     {[]change{tainted, lingering}, engine.VerbPatchStatus, reason.PodMarkedFailed},
	"volumesInUse":             {[]change{tainted, noPod}, engine.VerbPatchStatus, reason.VolumesInUseCleared},
	"pod without a Node":       {[]change{noNode}, engine.VerbForceDelete, reason.PodForceDeleted},
	"pod without a disk":       {[]change{diskless}, engine.VerbForceDelete, reason.PodForceDeleted},
	"attachment":               {[]change{noNode, noPod}, engine.VerbDelete, reason.AttachmentAbandoned},
	"pod of an operator taint": {[]change{byOperator}, engine.VerbForceDelete, reason.PodForceDeleted},
}

func lingering(w *world) {
	w.pod.Finalizers = []string{"example.com/keep"}
	w.pod.DeletionTimestamp = new(ago(1))
	w.pod.DeletionGracePeriodSeconds = new(int64(0))
}

func TestEachForcedStepNeedsBothSignalsAnew(t *testing.T) {
	doubts := map[string]change{
		"runs": powerIs(power.Running), "unsettled": powerIs(power.Unsettled), "unreadable": powerIs(power.Unreadable),
		"unseen":       powerIs(power.Unseen),
		"unidentified": powerIs(power.Unidentified), "unanswered": powerIs(power.Unanswered),
		"no check":                      func(w *world) { w.check = engine.Outcome{} },
		"the check was the last step's": func(w *world) { w.lastChange = now },
		"the check failed":              func(w *world) { w.check.Err = errors.New("no answer") },
		"the check is old": func(w *world) {
			w.power.OffSince, w.heartbeat.Last, w.check.Began = ago(60).Time, ago(60).Time, now.Add(-maxCheckAge)
		},
		"no reading since the check": func(w *world) { w.power.At = w.check.Ended },
		"one reading only":           func(w *world) { w.power.OffSince = now },
		"two readings too close":     func(w *world) { w.power.At = ago(2).Time },
		"report only":                reportOnly,
	}
	doubtsWithNode := map[string]change{
		"heartbeat": beating, "opted out": labelled("false"),
		"Lease never read":          func(w *world) { w.heartbeat = nodehealth.Heartbeat{} },
		"one beat late":             func(w *world) { w.heartbeat.Last = ago(12).Time },
		"Lease not read since late": func(w *world) { w.heartbeat.ReadAt, w.check.Began = ago(7).Time, ago(7).Time },
	}
	for name, forced := range forcedWorlds {
		t.Run(name, func(t *testing.T) {
			for _, proof := range []power.State{power.Stopped, power.Terminated, power.Deleted} {
				w := changed(append(slices.Clone(forced.changes), powerIs(proof))...)
				if step, _ := Decide(w.snapshot(), now).Confirm(nil); step.Verb != engine.VerbRead {
					t.Errorf("%s: got %s with no live read of the Node", proof, step)
				}
				if step := Decide(w.snapshot(), now); step.Verb != forced.verb || step.Why.Code != forced.why {
					t.Errorf("%s: got %s (%s), want %s (%s)", proof, step, step.Why.Name, forced.verb, forced.why.Name)
				}
			}
			try := func(doubts map[string]change) {
				for whyNoProof, c := range doubts {
					step := Decide(changed(append(slices.Clone(forced.changes), c)...).snapshot(), now)
					if _, writes := step.Target(); writes && step.Why.Code != reason.FailoverCalledOff &&
						step.Why.Code != reason.FailoverFinished {
						t.Errorf("%s: got %s (%s), want no forced step", whyNoProof, step, step.Why.Name)
					}
				}
			}
			try(doubts)
			if changed(forced.changes...).node != nil {
				try(doubtsWithNode)
			}
		})
	}
}

func TestDecide(t *testing.T) {
	type changes = []change
	for _, c := range []struct {
		name    string
		changes changes
		verb    engine.Verb
		why     reason.Code
		// says is part of an event on the pod. Without it, a wait must raise none.
		says string
	}{
		{"a healthy node", changes{beating}, engine.VerbDone, reason.Settled, ""},
		{"a dead node with no disk", changes{noPod, cleared, detached}, engine.VerbDone, reason.Settled, ""},
		{"a step waits for its check", changes{func(w *world) { w.check = engine.Outcome{} }}, engine.VerbCall,
			reason.Confirming, ""},
		{"terminated needs no second reading", changes{
			powerIs(power.Terminated), func(w *world) { w.power.OffSince = ago(1).Time },
		}, engine.VerbPatch, reason.FailoverStarted, ""},

		{"just after an API outage", changes{powerIs(power.Running)}, engine.VerbWait, reason.NodeSilent, ""},
		{"partitioned", changes{powerIs(power.Running), lasting}, engine.VerbWait, reason.FailoverHeld,
			"stop it in the cloud. Moorage then moves"},
		{"hung and not Ready", changes{powerIs(power.Running), notReady}, engine.VerbWait, reason.FailoverHeld,
			"machine i-1 runs"},
		{"partitioned, report only", changes{powerIs(power.Running), lasting, reportOnly}, engine.VerbWait,
			reason.FailoverHeld, "kubectl taint node n1"},
		{"hibernated", changes{powerIs(power.Unsettled), lasting}, engine.VerbWait, reason.FailoverHeld, "could resume"},
		{"the cloud fails", changes{powerIs(power.Unreadable), lasting}, engine.VerbWait, reason.FailoverHeld,
			"kubectl taint node n1"},
		{"another account", changes{powerIs(power.Unseen), lasting}, engine.VerbWait, reason.FailoverHeld, "credentials"},
		{"an operator has stepped in", changes{powerIs(power.Running), lasting, byOperator}, engine.VerbWait,
			reason.NodeSilent, ""},
		{"a Node deleted under a running machine", changes{noNode, powerIs(power.Running)}, engine.VerbWait,
			reason.FailoverHeld, `node "n1" is gone`},
		{"a Node deleted, and the cloud fails", changes{noNode, powerIs(power.Unreadable)}, engine.VerbWait,
			reason.FailoverHeld, disk.AttachmentName("n1")},

		{"report only", changes{reportOnly}, engine.VerbWait, reason.FailoverNotEnabled, "would now force-delete"},
		{"opted out", changes{labelled("False")}, engine.VerbWait, reason.FailoverOptedOut, LabelFailover},
		{"opted out with no value", changes{labelled("")}, engine.VerbWait, reason.FailoverOptedOut, LabelFailover},
		{"opted in", changes{labelled("True")}, engine.VerbPatch, reason.FailoverStarted, ""},
		{"a small zone allows one", changes{zone(4, 0)}, engine.VerbPatch, reason.FailoverStarted, ""},
		{"nine nodes allow no second", changes{zone(9, 1)}, engine.VerbWait, reason.FailoverCapped, "1 of the 9 nodes"},
		{"ten nodes allow a second", changes{zone(10, 1)}, engine.VerbPatch, reason.FailoverStarted, ""},
		{"ten nodes allow no third", changes{zone(10, 2)}, engine.VerbWait, reason.FailoverCapped, "2 of the 10 nodes"},
		{"the cap stops none midway", changes{zone(5, 3), tainted}, engine.VerbForceDelete, reason.PodForceDeleted,
			"force-deleted"},

		{"a terminating pod", changes{tainted, func(w *world) { w.pod.DeletionTimestamp = new(ago(9)) }},
			engine.VerbForceDelete, reason.PodForceDeleted, ""},
		{"a completed pod stays", changes{tainted, func(w *world) { w.pod.Status.Phase = corev1.PodSucceeded }},
			engine.VerbPatchStatus, reason.VolumesInUseCleared, ""},
		{"a failed pod with a finalizer is done", changes{
			tainted, lingering, func(w *world) { w.pod.Status.Phase = corev1.PodFailed },
		}, engine.VerbPatchStatus, reason.VolumesInUseCleared, ""},
		{"a scrub gets a phase", changes{
			tainted, func(w *world) { w.pod.Labels = map[string]string{volume.LabelScrub: "true"} },
		}, engine.VerbPatchStatus, reason.PodMarkedFailed, ""},
		{"a pod on a share comes after the disks", changes{tainted, onShare}, engine.VerbPatchStatus,
			reason.VolumesInUseCleared, ""},
		{"a pod sent before the taint", changes{tainted, arrived(6)}, engine.VerbForceDelete, reason.PodForceDeleted, ""},
		{"a pod sent back is paced", changes{tainted, cleared, arrived(1)}, engine.VerbWait,
			reason.FailoverUnderWay, "tolerate"},
		{"and then deleted", changes{tainted, cleared, arrived(4)}, engine.VerbForceDelete, reason.PodForceDeleted, ""},
		{"a DaemonSet's pod is not fought", changes{tainted, cleared, notReady, arrived(4), daemon}, engine.VerbPatch,
			reason.FailoverFinished, ""},

		{"a pod is first marked as disrupted", changes{tainted, undisrupted}, engine.VerbPatchStatus,
			reason.FailoverUnderWay, ""},
		{"one without a disk too", changes{diskless, undisrupted}, engine.VerbPatchStatus, reason.FailoverUnderWay, ""},
		{"one that tolerates the taint stays", changes{diskless, tolerating(nil)}, engine.VerbPatch,
			reason.FailoverFinished, ""},
		{"or gets its time", changes{diskless, tolerating(new(int64(6)))}, engine.VerbWait, reason.FailoverUnderWay, ""},
		{"and no more", changes{diskless, tolerating(new(int64(5)))}, engine.VerbForceDelete, reason.PodForceDeleted, ""},
		{"one that came later is not fought", changes{diskless, arrived(1)}, engine.VerbPatch, reason.FailoverFinished, ""},
		{"the other pods stay on a machine that is back", changes{diskless, powerIs(power.Running)}, engine.VerbPatch,
			reason.FailoverFinished, ""},

		{"the taint stays for the detach", changes{tainted, noPod, cleared, notReady}, engine.VerbWait,
			reason.FailoverUnderWay, ""},
		{"even after a restart", changes{tainted, noPod, cleared, beating, powerIs(power.Running)}, engine.VerbWait,
			reason.FailoverUnderWay, ""},
		{"and while the node looks Ready", changes{tainted, noPod, cleared, detached}, engine.VerbWait,
			reason.FailoverUnderWay, ""},
		{"but not for ever", changes{
			tainted, noPod, cleared, detached, func(w *world) { w.node.Spec.Taints[0].TimeAdded = new(ago(60)) },
		}, engine.VerbPatch, reason.FailoverFinished, ""},
		{"finished", changes{tainted, noPod, cleared, detached, notReady}, engine.VerbPatch, reason.FailoverFinished, ""},
		{"finished, and the duty since withdrawn", changes{tainted, noPod, cleared, detached, notReady, reportOnly},
			engine.VerbPatch, reason.FailoverFinished, ""},
		{"the kubelet is back", changes{tainted, beating}, engine.VerbPatch, reason.FailoverCalledOff, ""},
		{"the machine starts", changes{tainted, powerIs(power.Unsettled)}, engine.VerbPatch, reason.FailoverCalledOff, ""},
		{"in use again", changes{tainted, noPod, powerIs(power.Running)}, engine.VerbPatch, reason.FailoverCalledOff, ""},
		{"opted out midway", changes{tainted, labelled("no")}, engine.VerbPatch, reason.FailoverCalledOff, ""},
		{"the cloud fails midway", changes{tainted, powerIs(power.Unreadable), lasting}, engine.VerbWait, reason.FailoverHeld,
			"--overwrite"},
		{"a new leader waits for the Lease", changes{tainted, func(w *world) { w.heartbeat = nodehealth.Heartbeat{} }},
			engine.VerbDone, reason.Settled, ""},
		{"an operator's taint stays", changes{byOperator, noPod, cleared, detached, notReady}, engine.VerbDone,
			reason.Settled, ""},

		{"the name has passed, and P6 comes first", changes{namePassed}, engine.VerbWait, reason.FailoverUnderWay, ""},
		{"the name has passed, and the pod is the successor's", changes{
			namePassed, func(w *world) { w.node.Status = corev1.NodeStatus{} },
		}, engine.VerbDelete, reason.AttachmentAbandoned, ""},
		{"the name has passed, beside stock", changes{namePassed, func(w *world) { w.policy.Replace = false }},
			engine.VerbDelete, reason.AttachmentAbandoned, ""},
		{"is done", changes{noNode, noPod, func(w *world) { w.attachment.DeletionTimestamp = new(ago(1)) }}, engine.VerbDone,
			reason.Settled, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			step := Decide(changed(c.changes...).snapshot(), now)
			if step.Verb != c.verb || step.Why.Code != c.why {
				t.Fatalf("got %s (%s: %s), want %s (%s)", step, step.Why.Name, step.Why.Message, c.verb, c.why.Name)
			}
			told := slices.ContainsFunc(step.Events,
				func(n engine.Event) bool { return n.On.GetName() == "db" && strings.Contains(n.Why.Message, c.says) })
			if c.says != "" && !told || c.says == "" && step.Ends() && len(step.Events) > 0 {
				t.Errorf("the events are %+v, want the pod told %q", step.Events, c.says)
			}
			if step.Verb == engine.VerbWait && !step.Until.After(now) {
				t.Errorf("the wait ends at %s, though no event tells of a change of power", step.Until)
			}
		})
	}
}

func onShare(w *world) {
	w.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
		NFS: &corev1.NFSVolumeSource{Server: "nfs", Path: "/"},
	}
}

func daemon(w *world) {
	w.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
}

func TestOnlyOurOwnTaintIsRemoved(t *testing.T) {
	others := []corev1.Taint{
		{Key: "example.com/pool", Value: volume.FailoverTaintValue},
		{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute},
	}
	w := changed(func(w *world) { w.node.Spec.Taints = slices.Clone(others) }, tainted, beating)
	if left := Decide(w.snapshot(), now).New.(*corev1.Node).Spec.Taints; !slices.Equal(left, others) {
		t.Errorf("the taints left are %v, want %v", left, others)
	}
}

func TestOurTaintEvictsNothing(t *testing.T) {
	halfDone := changed(tainted, func(w *world) { w.node.Spec.Taints[0].Effect = corev1.TaintEffectNoExecute })
	for name, w := range map[string]*world{"a new failover": newWorld(), "an earlier release's": halfDone} {
		node, _ := Decide(w.snapshot(), now).New.(*corev1.Node)
		if node == nil || len(node.Spec.Taints) != 1 || node.Spec.Taints[0].Effect != corev1.TaintEffectNoSchedule {
			t.Errorf("%s leaves the node as %v", name, node)
		}
	}
}

func TestOurTaintIsNoGroundToForceADisk(t *testing.T) {
	node := Decide(newWorld().snapshot(), now).New.(*corev1.Node)
	if !volume.FailingOver(node) || (volume.Machine{Node: node, Power: "running"}).MayForce(0, now) {
		t.Errorf("the taints %v let a disk be forced off a running machine, or are not known as ours", node.Spec.Taints)
	}
}

func TestThePodThatWaitsElsewhereIsTold(t *testing.T) {
	w := changed(powerIs(power.Running), notReady,
		func(w *world) { w.more = append(w.more, podOn("n2", "next", corev1.PodPending)) })
	var told []string
	for _, note := range Decide(w.snapshot(), now).Events {
		told = append(told, note.On.GetName())
	}
	if want := []string{"n1", "db", "next"}; !slices.Equal(told, want) {
		t.Errorf("told %q, want %q", told, want)
	}
}

func TestMachines(t *testing.T) {
	unregistered := func(w *world) { w.csiNode = nil }
	providerID := func(id string) change { return func(w *world) { w.node.Spec.ProviderID = id } }
	for name, c := range map[string]struct {
		changes []change
		want    []Machine
	}{
		"registered":            {[]change{providerID("aws:///a/i-0")}, []Machine{{"n1", "i-1"}}},
		"after an orderly stop": {[]change{unregistered, providerID("aws:///a/i-0")}, []Machine{{"n1", "i-1"}}},
		"by providerID":         {[]change{unregistered, detached, providerID("aws:///a/i-0")}, []Machine{{"n1", "i-0"}}},
		"of another cloud":      {[]change{unregistered, detached, providerID("gce://p/z/i-0")}, []Machine{{"n1", ""}}},
		"the name has passed":   {[]change{namePassed}, []Machine{{"n1", "i-2"}, {"n1", "i-1"}}},
		"to a Node without plugin": {[]change{unregistered, func(w *world) { w.node.CreationTimestamp = ago(1) }},
			[]Machine{{"n1", ""}, {"n1", "i-1"}}},
		"gone": {[]change{noNode}, []Machine{{"n1", "i-1"}}},
		"gone, another driver": {[]change{noNode, func(w *world) { w.attachment.Spec.Attacher = "rbd.csi.ceph.com" }},
			nil},
	} {
		if got := changed(c.changes...).gatherer().Machines("n1"); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
