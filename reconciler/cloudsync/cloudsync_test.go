package cloudsync

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func pvOf(handle string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: handle}
	return pv
}

func attachedTo(instance string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "va", Annotations: map[string]string{volume.AnnInstance: instance}},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(cloud.EBS), NodeName: "n",
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")},
		},
		Status: storagev1.VolumeAttachmentStatus{
			Attached: true, AttachmentMetadata: map[string]string{"devicePath": "/dev/xvdaa"},
		},
	}
}

func heldBy(instances ...cloud.InstanceID) map[cloud.DiskID]cloud.Disk {
	disk := cloud.Disk{ID: "vol-1", Tags: map[string]string{"CSIVolumeName": "pv"}}
	for _, instance := range instances {
		disk.Attachments = append(disk.Attachments,
			cloud.Attachment{Instance: instance, State: cloud.Attached, Device: "/dev/xvdaa"})
	}
	return map[cloud.DiskID]cloud.Disk{disk.ID: disk}
}

func TestCompare(t *testing.T) {
	pv, va, tagged := pvOf("vol-1"), attachedTo("i-1"), []cloud.DiskID{"vol-1"}
	reclaimed := pvOf("vol-1")
	reclaimed.Status.Phase = corev1.VolumeReleased
	reclaimed.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	autoMode, autoAttached := pvOf("vol-1"), attachedTo("i-1")
	autoMode.Name, autoMode.Spec.CSI.Driver = "auto", "ebs.csi.eks.amazonaws.com"
	autoAttached.Spec.Attacher, autoAttached.Spec.Source.PersistentVolumeName = autoMode.Spec.CSI.Driver, &autoMode.Name
	leaving := attachedTo("i-1")
	leaving.DeletionTimestamp = new(metav1.NewTime(epoch))
	for name, c := range map[string]struct {
		objects []cache.Object
		seen    inventory
		want    string
	}{
		"in place":        {[]cache.Object{pv, va}, inventory{disks: heldBy("i-1"), tagged: tagged}, ""},
		"detached":        {[]cache.Object{pv, va}, inventory{disks: heldBy()}, "Detached suspect"},
		"moved outside":   {[]cache.Object{pv, va}, inventory{disks: heldBy("i-9")}, "Detached HeldOutside suspect"},
		"being detached":  {[]cache.Object{pv, leaving}, inventory{disks: heldBy()}, ""},
		"vanished":        {[]cache.Object{pv, va}, inventory{}, "Vanished"},
		"unread":          {[]cache.Object{pv, va}, inventory{readErr: &cloud.Error{}}, ""},
		"rightly deleted": {[]cache.Object{reclaimed}, inventory{}, ""},
		"orphan":          {nil, inventory{disks: heldBy(), tagged: tagged}, "orphan"},
		"a legacy spelling": {[]cache.Object{pvOf("aws://us-east-1a/vol-1")},
			inventory{disks: heldBy(), tagged: tagged}, ""},
		"another driver's": {[]cache.Object{autoMode}, inventory{disks: heldBy("i-1"), tagged: tagged}, ""},
		"attached by that": {[]cache.Object{pv, autoMode, autoAttached},
			inventory{disks: heldBy("i-1"), tagged: tagged}, ""},
		"a node's root disk": {nil,
			inventory{disks: map[cloud.DiskID]cloud.Disk{"vol-1": {ID: "vol-1"}}, tagged: tagged}, ""},
	} {
		cluster := cache.New(c.objects...)
		c.seen.asked = listKnownDisks(cluster, cloud.EBS)
		result := compare(cluster, ebs.Traits, c.seen, true)
		var words []string
		for _, finding := range result.findings {
			words = append(words, string(finding.Kind))
		}
		words = slices.Concat(words, slices.Repeat([]string{"suspect"}, len(result.suspect)),
			slices.Repeat([]string{"orphan"}, len(result.orphans)))
		if got := strings.Join(words, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWithoutTheDutyDriftSaysWhatWouldBeDone(t *testing.T) {
	result := compare(cache.New(pvOf("vol-1"), attachedTo("i-1")), ebs.Traits,
		inventory{disks: heldBy(), asked: []cloud.DiskID{"vol-1"}}, false)
	if message := result.findings[0].Message; !strings.Contains(message, "would attach") {
		t.Errorf("got %q", message)
	}
}

func TestHistory(t *testing.T) {
	shown := comparison{
		findings: []drift.Finding{{Kind: drift.Vanished, Disk: "vol-1"}}, orphans: []drift.Orphan{{Disk: "vol-2"}},
	}
	complete := inventory{asked: []cloud.DiskID{"vol-1"}}
	failed := inventory{asked: complete.asked, readErr: &cloud.Error{}, listErr: &cloud.Error{}}
	l := resumeHistory(drift.Report{})
	for i, round := range []struct {
		what   string
		result comparison
		seen   inventory
		want   int
	}{
		{"seen once", shown, complete, 0}, {"seen twice", shown, complete, 1}, {"unread", comparison{}, failed, 1},
		{"put right", comparison{}, complete, 0},
	} {
		l = l.addComparison(round.result, round.seen, epoch.Add(time.Duration(i)*time.Minute))
		report := drift.New(confirmed(l.findings), confirmed(l.orphans))
		if report.TotalFindings != round.want || report.TotalOrphans != round.want ||
			round.want > 0 && !report.Findings[0].Since.Equal(epoch) {
			t.Errorf("%s: got %+v", round.what, report)
		}
	}
}

func TestSlots(t *testing.T) {
	machine := func(slots int, disks ...cloud.DiskID) poll.Reading[cloud.Instance] {
		return poll.Reading[cloud.Instance]{At: epoch, Found: true, Value: cloud.Instance{Slots: slots, Disks: disks}}
	}
	refused := func(held, offered int) refusal { return refusal{at: epoch, held: held, offered: offered} }
	for name, c := range map[string]struct {
		published string
		machine   poll.Reading[cloud.Instance]
		refusal   refusal
		want      string
	}{
		"the root and an outside disk take slots": {"", machine(27, "vol-root", "vol-9", "vol-1"), refusal{}, "25"},
		"no change, no write":                     {"26", machine(27, "vol-root"), refusal{}, "done"},
		"a failed read changes nothing": {"26", poll.Reading[cloud.Instance]{At: epoch, Err: &cloud.Error{}},
			refusal{}, "done"},
		"the cloud does not tell":        {"26", machine(0), refusal{}, ""},
		"a refusal lowers it":            {"26", machine(27, "vol-root"), refused(20, 26), "20"},
		"a refusal is all that is known": {"", machine(0), refused(20, unknown), "20"},
		"never below what is attached":   {"26", machine(27, "vol-root"), refused(0, 26), "1"},
		"room was made since":            {"20", machine(27, "vol-root"), refused(20, 24), "26"},
		"an old refusal": {"20", machine(27, "vol-root"),
			refusal{at: epoch.Add(-refusalLasts), held: 20, offered: 26}, "26"},
	} {
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n", Annotations: map[string]string{volume.AnnSlots(cloud.EBS): c.published}},
		}
		s := gatherSlots(cache.New(pvOf("vol-1"), attachedTo("i-1")), node, cloud.EBS, c.machine)
		s.refusal = c.refusal
		step := decideSlots(s, epoch)
		got := fmt.Sprint(step.Verb)
		if step.New != nil {
			got = step.New.GetAnnotations()[volume.AnnSlots(cloud.EBS)]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAnOrphanNamesItsClaimOnlyIfTheTagsCouldBeAClaims(t *testing.T) {
	for name, want := range map[string]string{"data": "shop/data", "": "/", "a; b": "/", strings.Repeat("a", 254): "/"} {
		disk := cloud.Disk{ID: "vol-1", Type: "io2", IOPS: 500, Tags: map[string]string{
			"CSIVolumeName": "pv", cloud.CSIClaimTags.Namespace: "shop", cloud.CSIClaimTags.Name: name,
		}}
		seen := inventory{disks: map[cloud.DiskID]cloud.Disk{disk.ID: disk}, tagged: []cloud.DiskID{disk.ID}}
		o := compare(cache.New(), ebs.Traits, seen, true).orphans[0]
		if o.ClaimNamespace+"/"+o.ClaimName != want || o.Type != "io2" || o.IOPS != 500 {
			t.Errorf("the tag %q gave %+v, want the claim %s", name, o, want)
		}
	}
}
