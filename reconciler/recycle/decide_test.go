package recycle

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

func TestVolumeComesBackWithItsReservationAndNoTrace(t *testing.T) {
	for _, want := range []*corev1.ObjectReference{nil, volume.ClaimRef("shop", "data", "")} {
		w := newWorld(t)
		if want != nil {
			w.pv.Annotations = nil
		}
		w.expect(w.reach(over).next(), engine.VerbDone, reason.Settled, "")
		if diff := cmp.Diff(want, w.pv.Spec.ClaimRef); diff != "" || len(w.pv.Annotations) > 0 || w.claim != nil ||
			w.pod != nil {
			t.Errorf("left the annotations %v, claim %v and pod %v; claimRef: %s", w.pv.Annotations, w.claim, w.pod, diff)
		}
	}
}

func TestWhichVolumesAreRecycled(t *testing.T) {
	for _, test := range []struct {
		mode       config.Mode
		policy     corev1.PersistentVolumeReclaimPolicy
		annotation string
		phase      corev1.PersistentVolumePhase
		want       bool
	}{
		{config.Replace, "Recycle", "", "Released", true},
		{config.Replace, "Recycle", "", "Failed", true},
		{config.Replace, "Recycle", "", "Bound", false},
		{config.Replace, "Retain", "", "Released", false},
		{config.Replace, "Retain", "false", "Released", false},
		{config.Replace, "Retain", "recycle", "Released", true},
		{config.Replace, "Delete", "recycle", "Released", false},
		{config.Beside, "Recycle", "", "Released", false},
		{config.Beside, "Recycle", "recycle", "Released", false},
		{config.Beside, "Retain", " Recycle\r\n", "Released", true},
	} {
		w := newWorld(t)
		w.settings.Mode, w.pv.Spec.PersistentVolumeReclaimPolicy, w.pv.Status.Phase = test.mode, test.policy, test.phase
		w.pv.Annotations[volume.AnnReclaim] = test.annotation
		if step := w.next(); (step.Verb == engine.VerbCreate) != test.want {
			t.Errorf("%+v: got %s", test, step)
		}
	}
}

func TestLiveReadsComeBeforeAnythingIsErased(t *testing.T) {
	for _, m := range []moment{createClaim, pointVolume} {
		for _, holder := range []cache.Object{claimNamed("data", "old"), podUsing("shop", "db", "data")} {
			w := newWorld(t).reach(m)
			w.unseen = []cache.Object{holder}
			if m == pointVolume {
				w.expect(w.next(), engine.VerbDelete, reason.Recycling, "held again")
				w.claim = nil
			}
			w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "shop/"+holder.GetName())
		}
	}

	w := newWorld(t).reach(liftGate)
	cancelled := w.pv.DeepCopy()
	cancelled.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	w.unseen = []cache.Object{cancelled}
	w.expect(w.next(), engine.VerbPatchStatus, reason.Recycling, "stopped")
}

func TestTenantOfTheSameDirectoryHoldsThePodBack(t *testing.T) {
	w := newWorld(t).reach(liftGate)
	twin := newWorld(t).pv
	twin.Name, twin.Spec.ClaimRef = "twin", volume.ClaimRef("shop", "other", "other")
	w.others = []cache.Object{twin, claimNamed("other", "other")}
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "twin")
}

func TestAVolumeThatWouldBeErasedTooHoldsTheScrub(t *testing.T) {
	retained := func(dir string) *corev1.PersistentVolume {
		pv := newWorld(t).pv
		pv.Name = "kept"
		pv.UID = "kept"
		pv.Spec.NFS.Path = dir
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		return pv
	}
	for _, dir := range []string{"/share/db", "/share"} {
		w := newWorld(t)
		w.others = []cache.Object{retained(dir)}
		w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, `volume "kept" would be erased with it`)
		w.others = nil
		w.reach(over)
	}

	w := newWorld(t).reach(liftGate)
	if step := w.next(); !slices.Contains(step.RestsOn, cache.Ref{Kind: cache.Volume}) {
		t.Errorf("%s rests on %v, which would miss a volume that the cache lacks", step, step.RestsOn)
	}
}

func TestOnlyAClaimThatExpectsItsDataHoldsTheScrub(t *testing.T) {
	w, claim := newWorld(t), claimNamed("data", "applied")
	claim.Spec.VolumeName, w.others = "share", []cache.Object{claim}
	w.expect(w.next(), engine.VerbCreate, reason.Recycling, "")
	claim.Annotations = map[string]string{storagehelpers.AnnBindCompleted: "yes"}
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "kubectl patch pv share")
}

func TestVolumeIsNotOfferedWhileAScrubMayWrite(t *testing.T) {
	early := newWorld(t).reach(deletePod)
	stock := podUsing("default", "recycler-for-share", "")
	for _, obj := range []cache.Object{early.pod, early.claim, stock} {
		w := newWorld(t).reach(offer)
		w.unseen = []cache.Object{obj}
		if step := w.next(); step.Why.Code == reason.Recycled {
			t.Errorf("offered while %s exists", cache.RefOf(obj))
		}
	}

	w := newWorld(t).reach(deleteClaim)
	w.pv.Annotations[annScrubbed] = "an earlier claim"
	w.expect(w.next(), engine.VerbCreate, reason.Recycling, "Pod")
}

func TestCancellingAtEveryMoment(t *testing.T) {
	for m := createClaim; m < over; m++ {
		w := newWorld(t).reach(m)
		w.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		for step := w.next(); !step.Ends(); step = w.next() {
			if step.Why.Code == reason.ScrubStarted || step.Why.Code == reason.RecycleCancelled && m > liftGate {
				t.Errorf("moment %d: %s", m, step.Why.Message)
			}
			w.apply(step)
		}
		want := newWorld(t).pv
		if diff := cmp.Diff(want.Spec.ClaimRef, w.pv.Spec.ClaimRef) +
			cmp.Diff(want.Annotations, w.pv.Annotations); diff != "" || w.claim != nil || w.pod != nil {
			t.Errorf("moment %d: left claim %v and pod %v: %s", m, w.claim, w.pod, diff)
		}
	}
}

func TestVolumeTakenFromItsScrubIsLeftToItsTaker(t *testing.T) {
	w := newWorld(t).running()
	w.pv.Spec.ClaimRef = volume.ClaimRef("shop", "taker", "taker")
	w.expect(w.next(), engine.VerbPatch, reason.Recycling, "claimRef")
	w.exit("stopped")
	w.expect(w.settle(), engine.VerbDone, reason.Settled, "")
	if w.pv.Spec.ClaimRef.Name != "taker" || annotated(w.pv) || w.claim != nil {
		t.Errorf("left %v, and the claim %v", w.pv, w.claim)
	}
}

func TestPodThatMayStillWriteBlocks(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"vanished":                  func(w *world) { w.pod = nil },
		"failed by somebody else":   func(w *world) { w.pod.Status.Phase = corev1.PodFailed },
		"replaced by one of a name": func(w *world) { w.pod.UID, w.pod.Status.Phase = "other", corev1.PodSucceeded },
		"collected": func(w *world) {
			w.pod.Status = corev1.PodStatus{
				Phase:      corev1.PodFailed,
				Conditions: []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: deletionByPodGC}},
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t).running()
			w.lastPod = podUsing("moorage-system", "an earlier attempt", "")
			lose(w)
			w.expect(w.settle(), engine.VerbWait, reason.ScrubLost, "kubectl annotate pv share moorage.dev/scrub-pod-")

			delete(w.pv.Annotations, annPod)
			w.expect(w.settle(), engine.VerbWait, reason.Recycling, "waits for its scrub pod")
		})
	}
}

func TestCancellingDoesNotClearALostPod(t *testing.T) {
	w := newWorld(t).running()
	w.pod, w.pv.Spec.PersistentVolumeReclaimPolicy = nil, corev1.PersistentVolumeReclaimRetain
	w.expect(w.settle(), engine.VerbWait, reason.ScrubLost, "may still be erasing")
}

func TestPodThatWasSeenToStopDoesNotBlock(t *testing.T) {
	w := newWorld(t).running()
	w.exit("evicted")
	w.pod, w.lastPod = nil, w.pod
	w.expect(w.settle(), engine.VerbWait, reason.ScrubFailed, "evicted")
}

func TestFailuresBackOff(t *testing.T) {
	w := newWorld(t).running()
	var waits []time.Duration
	for range 11 {
		w.exit("cannot remove \"/scrub/.snapshot\"\n")
		step := w.settle()
		w.expect(step, engine.VerbWait, reason.ScrubFailed, "/scrub/.snapshot")
		waits, w.now = append(waits, step.Until.Sub(w.now)), step.Until
		w.settle()
	}
	if waits[0] != time.Second || waits[1] != 2*time.Second || waits[10] != engine.Persistent.Longest {
		t.Errorf("waited %v", waits)
	}
}

func TestRefusedCreationIsWrittenDown(t *testing.T) {
	for _, m := range []moment{createClaim, createPod} {
		w := newWorld(t).reach(m)
		w.failed = &engine.Failure{Step: w.next(), Err: errors.New("exceeded quota")}
		w.expect(w.settle(), engine.VerbWait, reason.ScrubFailed, "exceeded quota")
	}
}

func TestDeadline(t *testing.T) {
	w := newWorld(t).running()
	w.now = w.next().Until
	w.expect(w.settle(), engine.VerbWait, reason.RecycleWaiting, "has stopped")

	w.pod.Spec.NodeName = ""
	w.pod.Status = corev1.PodStatus{
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "0/3 nodes"},
		},
	}
	w.expect(w.settle(), engine.VerbWait, reason.ScrubFailed, "--scrub-deadline=1h0m0s: it has no node: 0/3 nodes")
}

func TestDelayRunsFromWhenTheVolumeIsDue(t *testing.T) {
	w := newWorld(t)
	w.settings.Recycling.Delay = time.Minute
	w.pv.Annotations[annAfter] = formatTime(w.now.Add(-2 * time.Hour)) // from an earlier release
	step := w.settle()
	w.expect(step, engine.VerbWait, reason.RecycleDelayed, "2030-01-01T00:01:00Z")
	w.now = step.Until
	w.reach(over)
}

func TestFailingScrubsDoNotKeepOthersWaiting(t *testing.T) {
	other := newWorld(t)
	other.pv.Spec.NFS.Path = "/other"
	other.running()
	other.pv.Name, other.pv.UID, other.claim.Spec.VolumeName = "other", "other", "other"
	other.pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = namePrefix + "other"
	for _, obj := range []cache.Object{other.claim, other.pod} {
		obj.SetName(namePrefix + "other")
		obj.GetAnnotations()[annVolume] = "other"
	}
	w := newWorld(t)
	w.settings.Recycling.Concurrency, w.others = 1, []cache.Object{other.pv, other.claim}
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "its turn")

	other.pv.Annotations[annError] = "failed"
	w.reach(createPod).others = append(w.others, other.pod)
	w.expect(w.next(), engine.VerbWait, reason.RecycleWaiting, "its turn")

	other.pod.Spec.ActiveDeadlineSeconds = new(int64(1)) // and its node never answers
	w.expect(w.next(), engine.VerbCreate, reason.Recycling, "Pod")
}

func TestRefusals(t *testing.T) {
	onNode := func(dir string, zones ...string) func(*corev1.PersistentVolumeSpec) {
		return func(spec *corev1.PersistentVolumeSpec) {
			spec.NFS, spec.HostPath = nil, &corev1.HostPathVolumeSource{Path: dir}
			if zones != nil {
				spec.NodeAffinity = &corev1.VolumeNodeAffinity{
					Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
						MatchExpressions: []corev1.NodeSelectorRequirement{
							{Key: "zone", Operator: corev1.NodeSelectorOpIn, Values: zones},
						},
					}}},
				}
			}
		}
	}
	for want, change := range map[string]func(*corev1.PersistentVolumeSpec){
		"Block":              func(spec *corev1.PersistentVolumeSpec) { spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		"it is read-only":    func(spec *corev1.PersistentVolumeSpec) { spec.AccessModes = spec.AccessModes[:1] },
		"is read-only":       func(spec *corev1.PersistentVolumeSpec) { spec.NFS.ReadOnly = true },
		"no nodeAffinity":    onNode("/srv"),
		"matches 0 nodes":    onNode("/srv", "c"),
		"matches 2 nodes":    onNode("/srv", "a", "b"),
		`"/" holds`:          onNode("//", "a"),
		`"/var/lib" holds t`: onNode("/var/./lib/", "a"),
	} {
		w := newWorld(t)
		for _, zone := range []string{"a", "b"} {
			w.others = append(w.others,
				&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: zone, Labels: map[string]string{"zone": zone}}})
		}
		change(&w.pv.Spec)
		w.expect(w.settle(), engine.VerbWait, reason.RecycleRefused, want)
	}

	w := newWorld(t).reach(createPod)
	w.pv.Annotations[volume.AnnRecycling] = "{}"
	w.expect(w.next(), engine.VerbWait, reason.RecycleRefused, "damaged")
}

func TestClaimOnAnotherVolumeIsNeitherScrubbedNorDeleted(t *testing.T) {
	w := newWorld(t).reach(pointVolume)
	w.claim.Spec.VolumeName = "precious"
	w.expect(w.next(), engine.VerbWait, reason.RecycleRefused, "not for this volume")
	w.pv = nil
	w.expect(w.next(), engine.VerbDone, reason.Settled, "")
}

func TestScrubClaimBindsToNothingByItself(t *testing.T) {
	w := newWorld(t).reach(pointVolume)
	if volume.Selects(w.claim, nil) || volume.Selects(w.claim, w.claim.Labels) || w.claim.Spec.VolumeName != "" ||
		storagehelpers.GetPersistentVolumeClaimClass(w.claim) != "" || w.claim.Spec.StorageClassName == nil {
		t.Errorf("the claim is %v", w.claim.Spec)
	}
	if mismatch := volume.ReservedMismatch(w.claim, w.pv); mismatch != "" ||
		slices.Contains(w.claim.Spec.AccessModes, corev1.ReadOnlyMany) {
		t.Errorf("the volume %s; the claim's modes are %v", mismatch, w.claim.Spec.AccessModes)
	}
}

func TestScrubNamesAreValidAndDiffer(t *testing.T) {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a.", 126) + "a"}}
	first, second := record{UID: "1"}.scrubName(pv), record{UID: "2"}.scrubName(pv)
	if problems := validation.IsDNS1123Label(first); len(problems) > 0 || first == second {
		t.Errorf("got %q and %q: %v", first, second, problems)
	}
}

func TestPodFollowsTheSettings(t *testing.T) {
	w := newWorld(t)
	w.settings.Recycling.UID, w.settings.Recycling.Skip = 1000, []string{"-x", "$(HOME)"}
	c := w.reach(namePod).pod.Spec.Containers[0]
	if diff := cmp.Diff([]string{"scrub", "/scrub", "--skip=-x", "--skip=$$(HOME)"}, c.Args); diff != "" {
		t.Error(diff)
	}
	if s := c.SecurityContext; *s.RunAsUser != 1000 || !*s.RunAsNonRoot || len(s.Capabilities.Add) > 0 || !gated(w.pod) {
		t.Errorf("the pod is %v", w.pod.Spec)
	}
}
