package deletion

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/cloud/poll/polltest"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

type reading = poll.Reading[cloud.Disk]

// released is a PV whose disk is to be deleted this instant, until a case changes something.
type released struct {
	*cache.Cluster
	now    time.Time
	claim  *corev1.PersistentVolumeClaim
	pv     *corev1.PersistentVolume
	live   cache.Live
	read   reading
	record *engine.Record
	clones cache.Holders
}

func newReleased() *released {
	r := &released{Cluster: cache.New(), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	r.claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "claim"}}
	r.pv = &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "pv", UID: "pv", Finalizers: []string{storagehelpers.PVDeletionProtectionFinalizer},
			Annotations: map[string]string{storagehelpers.AnnDynamicallyProvisioned: string(cloud.EBS)},
		},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:                      volume.ClaimRef("shop", "data", "claim"),
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased},
	}
	r.pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "vol-1"}
	r.read = reading{At: r.now, Found: true, Value: cloud.Disk{ID: "vol-1", State: cloud.DiskReady}}
	r.record = engine.NewRecord(func() time.Time { return r.now }, r.now)
	r.live = cache.Live{
		cache.RefOf(r.pv): r.pv.UID, cache.RefOf(r.claim): "", {Kind: cache.Pod, Namespace: "shop"}: "",
		{Kind: cache.Attachment}: "",
	}
	return r
}

func (r *released) next() engine.Step {
	r.Put(r.pv)
	readings := &polltest.Readings{}
	readings.SetDisk("vol-1", r.read)
	defer r.record.EndGather()
	return decide(gather(r.Cluster, cloud.EBS, keyOf(r.pv),
		engine.Pass{Live: r.live, Record: r.record, Readings: readings}, r.clonesOf), r.now)
}

func (r *released) clonesOf(cloud.DiskID) cache.Holders { return r.clones }

// namedBy adds a claim that the PV's claimRef does not mean.
func (r *released) namedBy(name, volumeName string) {
	claim := r.claim.DeepCopy()
	claim.Name, claim.UID, claim.Spec.VolumeName = name, "applied", volumeName
	r.live[cache.RefOf(claim)] = claim.UID
	r.Put(claim)
}

// isNew makes the PV one that got its phase as soon as it was created, by an API server whose clock is not the test's.
func (r *released) isNew() {
	r.pv.CreationTimestamp = metav1.Now()
	r.pv.Status.LastPhaseTransitionTime = &r.pv.CreationTimestamp
}

func (r *released) wait(d time.Duration) {
	r.next()
	r.now = r.now.Add(d)
}

func (r *released) newPod(node, claim string) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	r.Put(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"},
		Spec:       corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: claim, VolumeSource: source}}},
	})
}

// answering is a cloud that has one answer to a delete.
type answering struct {
	cloud.Provider
	err error
}

func (c answering) DeleteDisk(context.Context, cloud.DiskID) error { return c.err }

func (r *released) answered(ago time.Duration, kind cloud.Kind) {
	var err error
	if kind != "" {
		err = &cloud.Error{Kind: kind, Message: "refused"}
	}
	r.now = r.now.Add(-ago)
	_ = r.record.Send(context.Background(), engine.Clients{Cloud: answering{err: err}},
		engine.Call(deleteDisk{"vol-1"}, reason.Reason{}))
	r.now = r.now.Add(ago)
}

func (r *released) missing() { r.read = reading{At: r.now} }
func (r *released) deleted() { r.pv.DeletionTimestamp = &metav1.Time{Time: r.now} }

func (r *released) boundAgain(volumeName string) {
	r.claim.UID, r.claim.Spec.VolumeName = "again", volumeName
	r.pv.Spec.ClaimRef.UID, r.live[cache.RefOf(r.claim)] = r.claim.UID, r.claim.UID
	r.Put(r.claim)
}

func TestDecide(t *testing.T) {
	const deleteDisk, by = "call delete disk vol-1", storagehelpers.AnnDynamicallyProvisioned
	for name, tc := range map[string]struct {
		change func(*released)
		want   string
	}{
		"released":            {func(*released) {}, deleteDisk},
		"static":              {func(r *released) { delete(r.pv.Annotations, by) }, deleteDisk},
		"lost a double bind":  {func(r *released) { r.boundAgain("other") }, deleteDisk},
		"deleted before":      {(*released).deleted, deleteDisk},
		"another provisioner": {func(r *released) { r.pv.Annotations[by] = "example.com/other" }, "done: "},
		"another cloud":       {func(r *released) { r.pv.Spec.CSI.Driver = string(cloud.Cinder) }, "done: "},
		"in-tree": {func(r *released) {
			r.pv.Annotations[by], r.pv.Spec.CSI = "kubernetes.io/aws-ebs", nil
			r.pv.Spec.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-1"}
		}, deleteDisk},

		"P7 bound": {func(r *released) { r.pv.Status.Phase = corev1.VolumeBound }, "done: "},
		"P7 Retain": {func(r *released) {
			r.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		}, "outlives it"},
		"P7 being made available":    {func(r *released) { r.pv.Spec.ClaimRef.UID = "" }, "done: "},
		"P7 deleted while available": {func(r *released) { r.deleted(); r.pv.Spec.ClaimRef = nil }, "its disk is kept"},
		"P7 finalizer taken off":     {func(r *released) { r.deleted(); r.pv.Finalizers = nil }, "done: "},
		"P7 no finalizer yet":        {func(r *released) { r.pv.Finalizers = nil }, "must outlive its disk"},
		"P7 another PV keeps it": {func(r *released) {
			r.Put(&corev1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{Name: "import"},
				Spec:       corev1.PersistentVolumeSpec{PersistentVolumeSource: r.pv.Spec.PersistentVolumeSource},
			})
		}, `"import" names the same disk`},
		"P7 another driver's PV keeps it": {func(r *released) {
			twin := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "auto"}}
			twin.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.eks.amazonaws.com", VolumeHandle: "vol-1"}
			r.Put(twin)
		}, `"auto" names the same disk`},

		"P2 its claim exists": {func(r *released) { r.boundAgain(r.pv.Name) }, "still exists"},
		"P2 a pod may use it": {func(r *released) { r.newPod("a1", "data") }, "has not finished"},
		"P2 claim not read":   {func(r *released) { delete(r.live, cache.RefOf(r.claim)) }, "read: "},
		"P2 PV not read":      {func(r *released) { delete(r.live, cache.RefOf(r.pv)) }, "read: "},
		"P2 its claim was applied again": {func(r *released) { r.namedBy("data", "pv") },
			`kubectl patch pv pv -p '{"spec":{"claimRef":{"uid":"applied"}}}'`},
		"P2 another claim names it": {func(r *released) { r.namedBy("other", "pv") },
			`claim "shop/other" names volume "pv". If nobody needs the data, delete claim "shop/other"`},
		"a successor names another":       {func(r *released) { r.namedBy("data", "next") }, deleteDisk},
		"P2 its claim may yet be applied": {(*released).isNew, "unless a claim names it"},
		"and never is":                    {func(r *released) { r.isNew(); r.wait(exportedClaimGrace) }, deleteDisk},
		"new, but seen with its claim": {func(r *released) {
			r.isNew()
			r.pv.Status.Phase = corev1.VolumeBound
			r.wait(time.Second)
			r.pv.Status.Phase = corev1.VolumeReleased
		}, deleteDisk},
		"P2 it is being cloned": {func(r *released) { r.clones = cache.Holders{{Why: "it is being copied"}} },
			"being copied"},
		"attached": {func(r *released) {
			r.Put(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "va"}, Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "a1", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &r.pv.Name},
			}})
		}, "attached to node"},
		"attached in the cloud": {func(r *released) { r.read.Value.Attachments = []cloud.Attachment{{Instance: "i-1"}} },
			"on machine i-1"},
		"in transit": {func(r *released) { r.read.Value.InTransit = true }, "wait: "},

		"missing, but never asked": {(*released).missing, deleteDisk},
		"not found, but listed":    {func(r *released) { r.answered(time.Second, cloud.DiskNotFound) }, "wait: "},
		"denied, and missing":      {func(r *released) { r.answered(time.Minute, cloud.Denied); r.missing() }, deleteDisk},
		"unreadable": {func(r *released) {
			r.answered(time.Second, "")
			r.read = reading{At: r.now, Err: &cloud.Error{}}
		}, "cannot read"},
		"missing before the delete": {func(r *released) { r.answered(0, ""); r.missing() }, "wait: "},
		"just refused":              {func(r *released) { r.answered(0, cloud.Busy) }, "refused"},
		"failed after accepting": {func(r *released) {
			r.answered(2*time.Second, "")
			r.read.Value.State = cloud.DiskFailed
		}, deleteDisk},
		"gone": {func(r *released) { r.answered(time.Second, ""); r.missing() },
			"delete PersistentVolume"},
		"gone, and deleted": {func(r *released) {
			r.answered(time.Second, cloud.DiskNotFound)
			r.missing()
			r.deleted()
		}, "patch PersistentVolume"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReleased()
			tc.change(r)
			step := r.next()
			if got := step.String() + ": " + step.Why.Message; !strings.Contains(got, tc.want) {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestExplain(t *testing.T) {
	r := newReleased()
	r.Put(r.pv)
	r.newPod("a1", "data")
	if why := Explain(r.Cluster, r.pv, r.clonesOf, r.now); !strings.Contains(why.Message, `pod "shop/app"`) {
		t.Errorf("the explanation is %v", why)
	}
}

func TestP7AVolumeThatOnlyStockCanFindIsKept(t *testing.T) {
	r := newReleased()
	r.pv.Spec.CSI.VolumeHandle = "local-ebs://dev/xvdba"
	if step := r.next(); step.Verb != engine.VerbWait || !strings.Contains(step.Why.Message, "a node-local volume") {
		t.Errorf("got %s: %s", step, step.Why.Message)
	}
}

func TestTheDeletionRestsOnAllVolumesAndClaims(t *testing.T) {
	step := newReleased().next()
	for _, kind := range []cache.Kind{cache.Volume, cache.Claim} {
		if !slices.Contains(step.RestsOn, cache.Ref{Kind: kind}) {
			t.Errorf("%s rests on %v, which would miss a %s that the cache lacks", step, step.RestsOn, kind)
		}
	}
}
