package provision

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/state"
)

// released is a PV whose disk is to be deleted this instant, until a case changes something.
type released struct {
	*world
	pv   *corev1.PersistentVolume
	read reading
	last try
}

func newReleased(t *testing.T) *released {
	w := newWorld(t, cloud.EBS)
	w.expectDelivered()
	w.Claims.Forget(w.claim)
	r := &released{world: w, pv: w.pv().DeepCopy(), read: reading{At: w.now, Found: true, Value: *w.disks["vol-1"]}}
	r.pv.Status.Phase = corev1.VolumeReleased
	w.live = state.Live{
		state.RefOf(r.pv): r.pv.UID, state.RefOf(w.claim): "", {Kind: state.Pod, Namespace: "shop"}: "", {Kind: state.Attachment}: "",
	}
	return r
}

func (r *released) answered(ago time.Duration, kind cloud.Kind) {
	var err error
	if kind != "" {
		err = &cloud.Error{Kind: kind, Message: "refused"}
	}
	r.last = try{}.next(r.now.Add(-ago), r.now.Add(-ago), err)
}

func (r *released) missing() { r.read = reading{At: r.now} }
func (r *released) deleted() { r.pv.DeletionTimestamp = &metav1.Time{Time: r.now} }

func (r *released) boundAgain(volumeName string) {
	r.claim.UID, r.claim.Spec.VolumeName = "again", volumeName
	r.pv.Spec.ClaimRef.UID, r.live[state.RefOf(r.claim)] = r.claim.UID, r.claim.UID
	r.put(r.claim)
}

func TestReclaim(t *testing.T) {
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

		"P7 bound":                   {func(r *released) { r.pv.Status.Phase = corev1.VolumeBound }, "done: "},
		"P7 Retain":                  {func(r *released) { r.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain }, "outlives it"},
		"P7 being made available":    {func(r *released) { r.pv.Spec.ClaimRef.UID = "" }, "done: "},
		"P7 deleted while available": {func(r *released) { r.deleted(); r.pv.Spec.ClaimRef = nil }, "its disk is kept"},
		"P7 finalizer taken off":     {func(r *released) { r.deleted(); r.pv.Finalizers = nil }, "done: "},
		"P7 no finalizer yet":        {func(r *released) { r.pv.Finalizers = nil }, "must outlive its disk"},
		"P7 another PV keeps it": {func(r *released) {
			r.put(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "import"}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: r.pv.Spec.PersistentVolumeSource}})
		}, `"import" names the same disk`},

		"P2 its claim exists": {func(r *released) { r.boundAgain(r.pv.Name) }, "still exists"},
		"P2 a pod may use it": {func(r *released) { r.newPod("a1", "data") }, "has not finished"},
		"P2 claim not read":   {func(r *released) { delete(r.live, state.RefOf(r.claim)) }, "read: "},
		"P2 PV not read":      {func(r *released) { delete(r.live, state.RefOf(r.pv)) }, "read: "},
		"attached": {func(r *released) {
			r.put(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "va"}, Spec: storagev1.VolumeAttachmentSpec{
				NodeName: "a1", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &r.pv.Name},
			}})
		}, "attached to node"},
		"attached in the cloud": {func(r *released) { r.read.Value.Attachments = []cloud.Attachment{{Instance: "i-1"}} }, "on machine i-1"},
		"in transit":            {func(r *released) { r.read.Value.InTransit = true }, "wait for"},

		"missing, but never asked":  {(*released).missing, deleteDisk},
		"not found, but listed":     {func(r *released) { r.answered(time.Second, cloud.DiskNotFound) }, "wait for"},
		"denied, and missing":       {func(r *released) { r.answered(time.Minute, cloud.Denied); r.missing() }, deleteDisk},
		"unreadable":                {func(r *released) { r.answered(time.Second, ""); r.read = reading{At: r.now, Err: &cloud.Error{}} }, "cannot read"},
		"missing before the delete": {func(r *released) { r.answered(0, ""); r.missing() }, "wait for"},
		"just refused":              {func(r *released) { r.answered(0, cloud.Busy) }, "refused"},
		"failed after accepting":    {func(r *released) { r.answered(2*time.Second, ""); r.read.Value.State = cloud.DiskFailed }, deleteDisk},
		"gone":                      {func(r *released) { r.answered(time.Second, ""); r.missing() }, "delete PersistentVolume"},
		"gone, and deleted":         {func(r *released) { r.answered(time.Second, cloud.DiskNotFound); r.missing(); r.deleted() }, "patch PersistentVolume"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReleased(t)
			tc.change(r)
			r.put(r.pv)
			m := memory{deletes: map[cloud.DiskID]try{"vol-1": r.last}}
			step := decideReclaim(gatherReclaim(r.Cluster, cloud.EBS, volumeKey{r.pv.Name, r.pv.UID}, r.live, m, func(cloud.DiskID) reading { return r.read }), r.now)
			if got := step.String() + ": " + step.Why.Message; !strings.Contains(got, tc.want) {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestExplainVolume(t *testing.T) {
	r := newReleased(t)
	r.put(r.pv)
	r.newPod("a1", "data")
	if why := ExplainVolume(r.Cluster, r.pv, r.now); !strings.Contains(why.Message, `pod "shop/app"`) {
		t.Errorf("the explanation is %v", why)
	}
}
