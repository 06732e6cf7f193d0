package rebind

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

func released() *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv", Annotations: map[string]string{storagehelpers.AnnBoundByController: "yes"}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			ClaimRef:                      volume.ClaimRef("shop", "data", "old"),
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased},
	}
}

// decideRelease decides, with the cache borne out by live reads.
func decideRelease(request Release, objects ...cache.Object) engine.Step {
	c := cache.New(objects...)
	live := cache.Live{{Kind: cache.Pod, Namespace: "shop"}: "", {Kind: cache.Claim, Namespace: "shop", Name: "data"}: ""}
	if claim := c.Claims.Get("shop", "data"); claim != nil {
		live[cache.RefOf(claim)] = claim.UID
	}
	request.Volume = "pv"
	return Next(GatherRelease(c, request, engine.Pass{Live: live}), time.Time{})
}

func TestReleaseRefusals(t *testing.T) {
	for want, change := range map[string]func(*pv, *claim, *pv){
		"does not exist":        func(v *pv, _ *claim, _ *pv) { v.Name = "another" },
		`"pv" is being deleted`: func(v *pv, _ *claim, _ *pv) { v.DeletionTimestamp = new(metav1.Now()) },
		"is being scrubbed":     func(v *pv, _ *claim, _ *pv) { v.Annotations[volume.AnnRecycling] = "{}" },
		"has no claim":          func(v *pv, _ *claim, _ *pv) { v.Spec.ClaimRef = nil },
		"it is reserved":        func(v *pv, _ *claim, _ *pv) { v.Spec.ClaimRef.UID = "" },
		"is Bound":              func(v *pv, _ *claim, _ *pv) { v.Status.Phase = corev1.VolumeBound },
		"policy Delete": func(v *pv, _ *claim, _ *pv) {
			v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		},
		"due to be recycled":       func(v *pv, _ *claim, _ *pv) { v.Annotations[volume.AnnReclaim] = "recycle" },
		"still exists":             func(_ *pv, c *claim, _ *pv) { c.UID = "old" },
		`has volume "next"`:        func(_ *pv, c *claim, _ *pv) { c.Spec.VolumeName = "next" },
		"claim is being deleted":   func(_ *pv, c *claim, _ *pv) { c.DeletionTimestamp = new(metav1.Now()) },
		"has another volumeMode":   func(_ *pv, c *claim, _ *pv) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) },
		`"rival" is reserved for `: func(_ *pv, _ *claim, rival *pv) { rival.Spec.ClaimRef.UID = "" },
	} {
		v := released()
		c := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "new"}}
		rival := released()
		rival.Name = "rival"
		change(v, c, rival)
		if step := decideRelease(Release{}, v, c, rival); step.Verb != engine.VerbWait ||
			!strings.Contains(step.Why.Message, want) {
			t.Errorf("got %s: %s; want a refusal with %q", step, step.Why.Message, want)
		}
	}
}

func TestHandBack(t *testing.T) {
	for request, want := range map[Release]*corev1.ObjectReference{
		{}:            volume.ClaimRef("shop", "data", ""),
		{ToAny: true}: nil,
		{To: types.NamespacedName{Namespace: "lab", Name: "copy"}}: volume.ClaimRef("lab", "copy", ""),
	} {
		step := decideRelease(request, released())
		pv := step.New.(*corev1.PersistentVolume)
		if pv.Spec.ClaimRef.String() != want.String() || len(pv.Annotations) > 0 {
			t.Errorf("%+v: got claimRef %v and the annotations %v", request, pv.Spec.ClaimRef, pv.Annotations)
		}
		if !tookEffect(step, pv) || tookEffect(step, released()) {
			t.Errorf("%+v: the write is not told from a conflict", request)
		}
	}
	if step := decideRelease(Release{DryRun: true}, released()); step.Verb != engine.VerbDone {
		t.Errorf("a dry run would %s", step)
	}
	if step := Next(GatherRelease(cache.New(released()), Release{Volume: "pv"}, engine.Pass{}),
		time.Time{}); step.Verb != engine.VerbRead {
		t.Errorf("with nothing read live it would %s", step)
	}
}

func TestADiskThatAnotherVolumeHasIsNotHandedBack(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*corev1.PersistentVolume)
		refused bool
	}{
		"bound": {func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound }, true},
		"available": {func(pv *corev1.PersistentVolume) {
			pv.Status.Phase, pv.Spec.ClaimRef = corev1.VolumeAvailable, nil
		}, true},
		"deleted": {func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}, true},
		"recycled": {func(pv *corev1.PersistentVolume) { pv.Annotations[volume.AnnReclaim] = "recycle" }, true},
		"retained": {func(*corev1.PersistentVolume) {}, false},
	} {
		pv, twin := released(), released()
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-1"}
		twin.Name = "twin"
		twin.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.eks.amazonaws.com", VolumeHandle: "VOL-1"}
		test.change(twin)
		if step := decideRelease(Release{}, pv, twin); strings.Contains(step.Why.Message, `"twin"`) != test.refused {
			t.Errorf("%s: got %s: %s", name, step, step.Why.Message)
		}
	}
}

func TestTheCopyOfAnUnfinishedMoveIsNotHandedBack(t *testing.T) {
	copied, original := released(), released()
	original.Name = "original"
	moving.Record{Kind: moving.Move, Copy: &moving.Copy{Volume: copied.Name}}.Write(original)
	if step := decideRelease(Release{}, copied, original); step.Verb != engine.VerbWait ||
		!strings.Contains(step.Why.Message, "moorage move") {
		t.Errorf("got %s: %s", step, step.Why.Message)
	}
}
