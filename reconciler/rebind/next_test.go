package rebind

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/golden"
)

var scenarios = map[string]func(*world){
	"replacing": replacing, "restoring": restoring, "terminating": terminating, "copying": copying, "renaming": renaming,
	"converting": converting,
}

func TestTheOrderOfSteps(t *testing.T) {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		w := newWorld(t)
		scenarios[name](w)
		fmt.Fprintf(&all, "%s:\n  %s\n", name, strings.Join(w.playUntil(""), "\n  "))
		w.checkNothingIsLeft()
	}
	golden.Check(t, "testdata/steps.txt", all.String())
}

// checkNothingIsLeft wants every user's claim Bound as by an ordinary bind, and every other volume kept.
func (w *world) checkNothingIsLeft() {
	w.t.Helper()
	for ref, obj := range w.objects {
		marks := fmt.Sprint(obj.GetFinalizers(), obj.GetLabels(), slices.Collect(maps.Keys(obj.GetAnnotations())))
		if regexp.MustCompile(`moorage.dev/(moving|move|move-id|moved|reserved-in)[] :]`).MatchString(marks) {
			w.t.Errorf("%s is left with %s", ref, marks)
		}
	}
	for _, v := range each[*pv](w) {
		ref := ClaimRefOf(v)
		bound := ref.Namespace == tenant && volume.Paired(w.claim(ref.Name), v) && !isDeleted(w.claim(ref.Name))
		if ref.UID == "" || bound && v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			w.t.Errorf("volume %s is left with the policy %s, for %v", v.Name, v.Spec.PersistentVolumeReclaimPolicy, ref)
		}
	}
}

func TestAnUndoAfterEachWrite(t *testing.T) {
	for name, before := range map[string]map[string]string{
		"replacing": {"data": "empty-data", "log": "empty-log"}, "restoring": {"data": ""},
		"copying": {"data": "old-data"}, "renaming": {"data": "old-data", "other": ""}, "converting": {"data": "old-data"},
	} {
		for writes := 0; ; writes++ {
			w := newWorld(t)
			scenarios[name](w)
			for range writes {
				w.apply(w.next())
				for range 3 {
					w.letKubernetesAct()
				}
			}
			if len(w.group.Finished) > 0 {
				break // From here the plan adds the finished parts.
			}
			w.undo()
			w.now = w.now.Add(takenUpWithin)
			said := w.playUntil("")
			for claim, want := range before {
				if got := ptr.Deref(w.claim(claim), corev1.PersistentVolumeClaim{}).Spec.VolumeName; got != want {
					t.Errorf("%s, undone after %d writes: claim %s has volume %q, after %q", name, writes, claim, got, said)
				}
			}
			old := w.pv("old-data")
			if before["data"] != old.Name && !volume.Retained(old) && ClaimRefOf(old).Namespace != own ||
				w.pv("csi-data") != nil {
				t.Errorf("%s, undone after %d writes: the volumes are %v", name, writes, each[*pv](w))
			}
			w.checkNothingIsLeft()
		}
	}
}

func withOtherRun(w *world) { w.amend("old-data", func(r *moving.Record) { r.Run.Number++ }) }

func withPolicyDelete(name string) func(*world) {
	return func(w *world) { w.pv(name).Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete }
}

func (w *world) copyOfData() *pv {
	r, _ := moving.Of(w.pv("old-data"))
	return w.pv(r.Copy.Volume)
}

// In each row, the scenario is played until the step at, and then something changes.
func TestDecisions(t *testing.T) {
	const (
		first     = ""
		lettingGo = `letting the old claim "shop/data" go`
	)
	for name, test := range map[string]struct {
		scenario func(*world)
		at       string
		change   func(*world)
		want     string
	}{
		"a later run has taken over": {replacing, "deleting claim", withOtherRun,
			"Refused: another moorage command has taken"},
		"the record was removed": {replacing, "deleting claim",
			func(w *world) { delete(w.pv("old-log").Annotations, moving.AnnMove) }, "Refused: another command, or a person"},
		"an undo has finished before the claim was created": {renaming, "adding a finalizer",
			func(w *world) { delete(w.pv("old-data").Annotations, moving.AnnMove) }, `deleting claim "shop/other" again`},
		"a later run wants that claim": {renaming, "adding a finalizer", withOtherRun, "Refused"},
		"a displaced claim would get nothing": {replacing, first, func(w *world) {
			w.group.Finished["old-log"] = true
			delete(w.pv("old-log").Annotations, moving.AnnMove)
		}, "no longer part of this operation"},
		"the copy is gone": {copying, "reserving volume \"copy", func(w *world) { w.drop(w.copyOfData()) },
			"has been deleted"},
		"it is not this group's turn": {replacing, first, func(w *world) { w.group.Stage = Prepare }, "AwaitsTurn"},
		"other replicas still run":    {replacing, "reserving", func(w *world) { w.group.Stage = Stop }, "AwaitsWorkload"},
		"GitOps has put a policy back": {replacing, lettingGo, withPolicyDelete("empty-data"),
			`setting volume "empty-data" to Retain`},
		"the volume is being erased": {restoring, first, func(w *world) {
			withPolicyDelete("old-data")(w)
			w.pv("old-data").Status.Phase = corev1.VolumeReleased
		}, "removing the record"},
		"a deleted volume keeps its policy": {restoring, first, func(w *world) {
			withPolicyDelete("old-data")(w)
			w.delete(w.pv("old-data"))
		}, "creating claim"},
		"the namespace is gone": {restoring, first,
			func(w *world) { w.drop(find[*corev1.Namespace](w, "", tenant)) }, "creating namespace"},
		"the namespace is being deleted": {restoring, first,
			func(w *world) { w.delete(find[*corev1.Namespace](w, "", tenant)) }, "Refused: namespace"},

		"a pod has started, without --evict": {replacing, "deleting claim",
			func(w *world) { w.group.Evict = false }, "Refused: pod \"shop/db-0\" has started"},
		"a pod has no controller": {replacing, "deleting claim",
			func(w *world) { w.pod().OwnerReferences = nil }, "has no controller"},
		"another claim of the pod was pruned": {copying, "evicting", func(w *world) {
			w.provision(w.addClaim("log"), "old-log")
			w.runPod("data", "log")
			w.delete(w.claim("log"))
		}, `deleted claim "shop/log"`},
		"--disable-eviction": {replacing, "evicting", func(w *world) { w.group.DisableEviction = true },
			"deleting pod"},
		"a pod is still stopping": {replacing, "evicting", func(w *world) { w.delete(w.pod()) },
			`pod "shop/db-0" to stop`},
		"Kubernetes may know of another pod": {replacing, "evicting", func(w *world) { w.drop(w.pod()) }, "unused"},

		"the binder does not know the reservation": {replacing, lettingGo,
			func(w *world) { w.pv("old-log").Status.Phase = corev1.VolumeBound }, `volume "old-log" to be Available`},
		"the holding claim is being bound": {restoring, "giving", func(w *world) {
			held := find[*claim](w, own, ClaimRefOf(w.pv("old-data")).Name)
			held.Status.Phase = corev1.ClaimPending
		}, "to be Bound"},
		"the volume went to another tenant": {restoring, "giving",
			func(w *world) { w.pv("old-data").Spec.ClaimRef = volume.ClaimRef("lab", "data", "gone") }, "changed the claimRef"},
		"another tenant's holding claim has it": {restoring, "giving", func(w *world) {
			stranger := &claim{ObjectMeta: metav1.ObjectMeta{Namespace: "lab", Name: "data", UID: "lab"}}
			held := holding.New(own, stranger, w.pv("old-data"), time.Hour, 1)
			w.add(held)
			volume.PointAt(w.pv("old-data"), held)
		}, "Refused: volume \"old-data\" belongs to claim"},
		"another PV has the disk": {restoring, "giving", func(w *world) {
			twin := w.pv("old-data").DeepCopy()
			twin.Name, twin.Annotations = "twin", nil
			w.add(twin)
		}, `volume "twin" has the same disk`},
		"a claim that has not been read yet has it": {replacing, lettingGo, func(w *world) {
			w.pv("old-data").Spec.ClaimRef.UID = "newer"
		}, `volume "old-data" to be Released`},
		"a foreign finalizer keeps the name": {replacing, lettingGo, func(w *world) {
			w.claim("data").Finalizers, w.claim("log").Finalizers = []string{"example.com/slow"}, []string{"example.com/slow"}
		}, "example.com/slow"},
		"a claim that ignores the reservation goes first": {replacing, "reserving", func(w *world) {
			w.pv("old-log").Spec.VolumeAttributesClassName = new("gold")
			w.playUntil("letting")
		}, `letting the old claim "shop/log" go`},
		"the others wait until that name is taken": {replacing, "reserving", func(w *world) {
			w.pv("old-log").Spec.VolumeAttributesClassName = new("gold")
			w.claim("log").Finalizers = []string{"example.com/slow"}
			w.playUntil("example.com/slow")
		}, `claim "shop/log" to go`},

		"a controller's claim fits the reservation": {replacing, `creating claim "shop/data"`, func(w *world) {
			w.addClaim("data")
			w.playUntil("to be Bound")
		}, `claim "shop/data" to be Bound`},
		"it takes the reserved volume during an undo": {replacing, `creating claim "shop/data"`, func(w *world) {
			w.undo()
			slices.SortFunc(w.group.Parts, func(a, b Part) int { return strings.Compare(a.Volume, b.Volume) })
			c := w.addClaim("data")
			c.Spec.VolumeName = "old-data"
			volume.PointAt(w.pv("old-data"), c)
		}, "is replaced too"},
		"an empty PV is reserved for the name": {replacing, lettingGo, func(w *world) {
			stray := w.provision(w.claim("data").DeepCopy(), ProvisionedName(moving.IDOf(w.claim("data"))))
			stray.Spec.ClaimRef.UID = ""
		}, "reservation of the empty volume"},
		"a controller's claim has no reservation": {restoring, first, func(w *world) { w.addClaim("data") },
			"is replaced too"},
		"it has got an empty disk": {restoring, first, func(w *world) {
			c := w.addClaim("data")
			w.provision(c, "pvc-"+string(c.UID))
		}, "is replaced too"},
		"and --replace was not given": {restoring, first, func(w *world) {
			c := w.addClaim("data")
			w.provision(c, "pvc-"+string(c.UID))
			w.group.Replace = false
		}, "add --replace"},
		"another command has given the name older data": {restoring, first,
			func(w *world) { w.provision(w.addClaim("data"), "adopted") }, "Refused: somebody has just created"},
		"it is created again and again": {restoring, first, func(w *world) {
			w.addClaim("data")
			w.amend("old-data", func(r *moving.Record) { r.Leaving = make([]moving.ClaimID, mostUnplanned) })
		}, "keeps being recreated"},
		"a replaced claim's new disk is kept": {restoring, first, func(w *world) {
			c := w.addClaim("data")
			w.provision(c, "pvc-"+string(c.UID))
			w.apply(w.next())
		}, "keeping volume"},
		"the restored claim is pruned": {restoring, "restoring the policy",
			func(w *world) { w.delete(w.claim("data")) }, "Refused: somebody deleted claim"},
		"it is pruned once the policy is back": {restoring, "removing the finalizer",
			func(w *world) { w.delete(w.claim("data")) }, `setting volume "old-data" to Retain`},
		"it is not created a second time": {restoring, "removing the record", func(w *world) {
			w.drop(w.claim("data"))
			w.apply(w.next())
		}, "Refused: somebody deleted claim"},
		"a controller's claim is protected first": {restoring, "restoring the policy",
			func(w *world) { w.claim("data").Finalizers = nil }, "protecting claim"},
		"by undelete's finalizer too": {restoring, "restoring the policy",
			func(w *world) { w.claim("data").Finalizers = []string{moving.Finalizer} }, "protecting claim"},

		"the pod is not created": {restoring, "removing the record",
			func(w *world) { w.amend("old-data", func(r *moving.Record) { r.Pods = 1 }) }, "AwaitsPods"},
		"the pod is not Ready": {restoring, "removing the record", func(w *world) {
			w.amend("old-data", func(r *moving.Record) { r.Pods = 1 })
			w.runPod("data")
			w.pod().Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
		}, `AwaitsPods: waiting for pod "shop/db-0"`},
		"--no-wait": {restoring, "removing the record", func(w *world) {
			w.amend("old-data", func(r *moving.Record) { r.Pods = 1 })
			w.group.SkipPods = true
		}, "removing the record"},

		"the disk is still attached": {copying, "reserving", func(w *world) { w.attach("old-data") }, "disk is attached"},
		"and before a conversion": {converting, "creating the CSI", func(w *world) { w.attach("old-data") },
			"disk is attached"},
		"and before another name": {renaming, "giving", func(w *world) { w.attach("old-data") },
			"disk is attached"},
		"an old pod runs on its name's present volume": {restoringAside, "giving", func(*world) {}, "giving"},
		"or on the former one": {restoringAside, "giving", func(w *world) { w.attach("old-data") },
			"disk is attached"},
		"or no VolumeAttachment would tell which": {restoringAside, "giving", func(w *world) {
			driver := &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}}
			driver.Name = w.pv("old-data").Spec.CSI.Driver
			w.add(driver)
		}, `pod "shop/db-0" on node "n1" has not finished`},
		"somebody has deleted the claim to copy": {copying, "adding a finalizer",
			func(w *world) { w.delete(w.claim("data")) }, "--abandon"},
		"a binder took a free PV for the copy": {copying, "the copy is", func(w *world) {
			for _, v := range each[*pv](w) {
				delete(v.Annotations, storagehelpers.AnnDynamicallyProvisioned)
			}
		}, "was not restored from the snapshot"},
		"the copy is in another zone": {copying, "the copy is", func(w *world) {
			w.amend("old-data", func(r *moving.Record) { r.Copy.Zone = "b" })
			for _, v := range each[*pv](w) {
				v.Labels = map[string]string{corev1.LabelTopologyZone: "a"}
			}
		}, "and not in b"},
		"a snapshot is locked": {copying, "deleting snapshot", func(w *world) {
			for _, s := range each[*snapshotv1.VolumeSnapshot](w) {
				s.Finalizers = []string{"locked"}
			}
			w.now = w.now.Add(SnapshotGoesWithin)
			w.playUntil("removing the record")
		}, "removing the record"},
		"an unused copy is deleted": {copying, lettingGo, func(w *world) {
			w.undo()
			w.playUntil("deleting the copy")
		}, "delete-disk"},
		"a used copy is kept": {copying, "restoring the policy", func(w *world) {
			copied := w.copyOfData().Name
			w.undo()
			w.playUntil("deleting claim")
			w.pv(copied).Spec.ClaimRef = volume.ClaimRef(own, "moorage-move-old-data-copy", moving.NoClaim)
			w.playUntil("")
			if !volume.Retained(w.pv(copied)) {
				w.t.Errorf("the copy is deleted")
			}
		}, "Settled"},
		"the in-tree PV is not deleted with policy Delete": {converting, `deleting volume "old-data"`,
			withPolicyDelete("old-data"), "to Retain"},
		"another run has a record whose removal got no reply": {restoring, "removing the record", func(w *world) {
			w.group.ObserveFailure(engine.Failure{Step: w.next(), Err: context.DeadlineExceeded})
			withOtherRun(w)
		}, "Refused: another moorage command has taken"},
		"an abandoned undelete's window goes on": {restoring, first, func(w *world) {
			w.undo()
			w.playUntil("")
			if volume.Retained(w.pv("old-data")) {
				w.t.Errorf("the volume would outlast its window")
			}
		}, "Settled"},
		"unless it has ended meanwhile": {restoring, first, func(w *world) {
			w.undo()
			w.now = w.now.Add(2 * time.Hour)
			w.playUntil("")
			if !volume.Retained(w.pv("old-data")) || moving.LastClaimOf(w.pv("old-data")) == nil {
				w.t.Errorf("the volume would be erased at once, or could not be restored")
			}
		}, "Settled"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			test.scenario(w)
			if test.at != first {
				w.playUntil(test.at)
			}
			test.change(w)
			step := w.next()
			if got := fmt.Sprintf("%s: %s %s", step.Why.Name, step.Why.Message, step.Harm); !strings.Contains(got, test.want) {
				t.Errorf("got %s (%s), want %q", got, step, test.want)
			}
		})
	}
}

func TestWritesRestOnLiveReads(t *testing.T) {
	for _, test := range []struct {
		scenario func(*world)
		at, want string
	}{
		{replacing, `deleting claim "shop/data"`, "PersistentVolume empty-data"},
		{replacing, "evicting", "PersistentVolumeClaim shop/data"},
		{replacing, `letting the old claim "shop/data" go`, "PersistentVolume old-data"},
		{replacing, "restoring the policy", "PersistentVolumeClaim shop/data"},
		{copying, "reserving", "VolumeAttachment "},
		{copying, `creating claim "shop/data"`, "PersistentVolume old-data"},
		{converting, `deleting volume "old-data"`, "PersistentVolume csi-data"},
	} {
		w := newWorld(t)
		test.scenario(w)
		w.playUntil(test.at)
		if rests := w.next().RestsOn; !slices.ContainsFunc(rests, func(r cache.Ref) bool { return r.String() == test.want }) {
			t.Errorf("%s rests on %v, and not on %s", test.at, rests, test.want)
		}
	}
}

func TestASnapshotIsNotDeletedBeforeItsContentIsRead(t *testing.T) {
	found := &snapshotv1.VolumeSnapshot{Status: &snapshotv1.VolumeSnapshotStatus{
		ReadyToUse: new(true), BoundVolumeSnapshotContentName: new("content"),
	}}
	step := (&group{now: began}).removeSnapshot(snapshot{found: found})
	if want := (cache.Ref{Kind: cache.SnapshotContent, Name: "content"}); !slices.Contains(step.RestsOn, want) {
		t.Errorf("%s rests on %v, and not on %s", step, step.RestsOn, want)
	}
}

func TestRecording(t *testing.T) {
	stored := func(change func(*moving.Record)) func(*world, *Entry) {
		return func(w *world, e *Entry) {
			r := e.Record
			r.Run.Number--
			e.Seen = new(r)
			change(&r)
			r.Write(w.pv("old-data"))
		}
	}
	for name, test := range map[string]struct {
		change func(*world, *Entry)
		want   string
	}{
		"nothing has changed": {func(*world, *Entry) {}, `"run":{"number":2,"id":"b"}`},
		"the leader has kept the volume": {func(w *world, _ *Entry) {
			w.pv("old-data").Spec.ClaimRef = volume.ClaimRef(own, holding.Name(w.claim("data").UID), "held")
		}, `"run":`},
		"it has another claim": {func(w *world, _ *Entry) { w.pv("old-data").Spec.ClaimRef.UID = "later" },
			"has changed"},
		"it is being erased": {func(w *world, _ *Entry) { w.pv("old-data").Status.Phase = corev1.VolumeReleased },
			"has changed"},
		"it was purged": {func(w *world, _ *Entry) { w.pv("old-data").Annotations[holding.AnnPurged] = "x" },
			"has changed"},
		"it is finished":             {func(_ *world, e *Entry) { e.Seen = &e.Record }, "has just finished"},
		"an earlier run has gone on": {stored(func(r *moving.Record) { r.Copy = &moving.Copy{Volume: "made"} }), `"made"`},
		"another operation has it":   {stored(func(r *moving.Record) { r.Operation = "another" }), "has just started"},
		"a later run has it": {stored(func(r *moving.Record) { r.Run = moving.Run{Number: 2, ID: "c"} }),
			"has just started"},
		"an undo has begun": {stored(func(r *moving.Record) { r.Kind = moving.Undo }), "has just started"},
	} {
		w := newWorld(t)
		entry := Entry{
			Checked: w.provision(w.addClaim("data"), "old-data").DeepCopy(),
			Record:  moving.Record{Kind: moving.Move, Operation: "op", Run: thisRun},
		}
		test.change(w, &entry)
		step := Next(GatherEntry(w.cluster(), own, entry), w.now)
		got := step.Why.Message
		if written, writes := step.New.(*pv); writes {
			got = written.Annotations[moving.AnnMove]
			if entry.Seen == nil && !volume.Retained(written) {
				t.Errorf("%s: the first write does not set Retain", name)
			}
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %q", name, got, test.want)
		}
	}
}

func TestTemplatesAreFilledForTheUsersClaim(t *testing.T) {
	user := savedclaim.Claim{
		Namespace: "shop", Name: "data", Annotations: map[string]string{"team": "blue", "forged": `{{ .PVName }}`},
	}
	for template, want := range map[string]string{
		"team={{ .PVCNamespace }}":                       `team={{ "shop" }}`,
		`a={{.PVCName | toUpper}}.PVCName-{{ .PVName }}`: `a={{"data" | toUpper}}.PVCName-{{ .PVName }}`,
		"${pvc.namespace}-${pvc.name}-${pv.name}":        "shop-data-${pv.name}",
		"${pvc.annotations['team']}":                     "blue",
		"${pvc.annotations['forged']}":                   "${pvc.annotations['forged']}",
	} {
		if got := fillTemplates(template, user); got != want {
			t.Errorf("%s: got %s, want %s", template, got, want)
		}
	}
}

func TestTwoCommandsForOneName(t *testing.T) {
	to := types.NamespacedName{Namespace: tenant, Name: "data"}
	rival := released()
	rival.Name, rival.Spec.ClaimRef.UID = "rival", ""

	request := Release{Volume: "pv"}
	request.Observe(decideRelease(request, released()))
	step := Next(GatherRelease(cache.New(request.Sent.New, rival), request, engine.Pass{}), began)
	if step.Verb != engine.VerbPatch || !volume.WasBound(step.New.(*pv)) {
		t.Errorf("release keeps its reservation beside another: %s", step.Why.Message)
	}
	if step := Next(GatherRelease(cache.New(request.Sent.New), Release{Volume: "pv"}, engine.Pass{}),
		began); step.Why.Code != Refused {
		t.Errorf("a second release claims the first one's write: %s", step.Why.Message)
	}

	adoption := Adoption{Volume: &pv{ObjectMeta: metav1.ObjectMeta{Name: "adopted"}}, To: to}
	created, _ := adoption.Objects()
	if step := Next(GatherAdoption(cache.New(created), adoption), began); step.Why.Code != Refused {
		t.Errorf("a second adoption claims the first one's volume: %s", step.Why.Message)
	}
	adoption.Created = true
	if step := Next(GatherAdoption(cache.New(created, rival), adoption), began); step.Verb != engine.VerbDelete {
		t.Errorf("an adoption keeps its reservation beside another: %s", step.Why.Message)
	}
}
