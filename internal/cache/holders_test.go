package cache

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

func madeAt(name string, second int64) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "shop", Name: name, CreationTimestamp: metav1.Unix(second, 0)}
}

func releasedBy(name, claim string, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, ClaimRef: volume.ClaimRef("shop", claim, "old"),
		},
		Status: corev1.PersistentVolumeStatus{
			Phase: corev1.VolumeReleased, LastPhaseTransitionTime: &metav1.Time{Time: time.Unix(20, 0)},
		},
	}
}

func tenantClaim(name string, uid types.UID, second int64, pv string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: madeAt(name, second), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: pv},
	}
	claim.UID = uid
	return claim
}

func tenantPod(second int64, node string, phase corev1.PodPhase) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	return &corev1.Pod{
		ObjectMeta: madeAt("db", second), Status: corev1.PodStatus{Phase: phase},
		Spec: corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}},
	}
}

func onEBS(handle string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: handle},
	}
}

func TestHoldersOf(t *testing.T) {
	pv := releasedBy("pv", "data", onEBS("vol-1"))
	disk := volume.DiskOf(pv)
	inline := tenantPod(10, "n1", corev1.PodRunning)
	inline.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{
		AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-1"},
	}
	deleted := func(grace int64) *corev1.Pod {
		pod := tenantPod(10, "n1", corev1.PodPending)
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{}, &grace
		return pod
	}
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: disk.AttachmentName("n1")},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(cloud.EBS), NodeName: "n1",
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		},
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n1"},
		Status:     corev1.NodeStatus{VolumesInUse: []corev1.UniqueVolumeName{disk.UniqueName()}},
	}

	// In each case the holder, if there is one, is the last object.
	for name, test := range map[string]struct {
		objects []Object
		held    bool
	}{
		"its claim":                       {[]Object{tenantClaim("data", "old", 0, "pv")}, true},
		"a later claim of that name":      {[]Object{tenantClaim("data", "new", 30, "")}, false},
		"a running pod":                   {[]Object{tenantPod(10, "n1", corev1.PodRunning)}, true},
		"a starting pod":                  {[]Object{tenantPod(10, "n1", corev1.PodPending)}, true},
		"one that is being deleted":       {[]Object{deleted(30)}, true},
		"one that only a finalizer keeps": {[]Object{deleted(0)}, false},
		"a pod with no node":              {[]Object{tenantPod(10, "", corev1.PodPending)}, false},
		"a finished pod":                  {[]Object{tenantPod(10, "n1", corev1.PodSucceeded)}, false},
		"a pod older than the successor": {[]Object{
			tenantClaim("data", "new", 30, "next"), tenantPod(10, "n1", corev1.PodRunning),
		}, true},
		"the successor's pod": {[]Object{
			tenantClaim("data", "new", 30, "next"), tenantPod(31, "n1", corev1.PodRunning),
		}, false},
		"both in a second, after release": {[]Object{
			tenantClaim("data", "new", 30, ""), tenantPod(30, "n1", corev1.PodPending),
		}, false},
		"all three in one second": {[]Object{
			tenantClaim("data", "new", 20, ""), tenantPod(20, "n1", corev1.PodRunning),
		}, true},
		"the same, with another volume": {[]Object{
			tenantClaim("data", "new", 20, "next"), tenantPod(20, "n1", corev1.PodRunning),
		}, false},
		"an attachment": {[]Object{attachment}, true},
		"a kubelet":     {[]Object{node}, true},
		"an inline use": {[]Object{inline}, true},
		"the claim of a twin": {[]Object{
			releasedBy("twin", "other", onEBS("VOL-1")), tenantClaim("other", "old", 0, "twin"),
		}, true},
	} {
		c, last := New(append(test.objects, pv)...), test.objects[len(test.objects)-1]
		holders := c.HoldersOf(pv)
		if !test.held {
			if len(holders) > 0 {
				t.Errorf("%s: held because %s", name, holders)
			}
			continue
		}
		if len(holders) != 1 || holders[0].Ref != RefOf(last) {
			t.Errorf("%s: the holders are %q, want %s", name, holders, RefOf(last))
		}
		if !slices.ContainsFunc(c.VolumesHeldBy(last),
			func(held *corev1.PersistentVolume) bool { return held.Name == pv.Name }) {
			t.Errorf("%s: a change of %s would not wake the volume", name, RefOf(last))
		}
	}
}

func TestHolderReadsAreRepeatedAfterTheClaim(t *testing.T) {
	pv := releasedBy("pv", "data", onEBS("vol-1"))
	claim, pods, attachments := Ref{Claim, "shop", "data"}, Ref{Kind: Pod, Namespace: "shop"}, Ref{Kind: Attachment}
	for _, test := range []struct {
		live Live
		want []Ref
	}{
		{nil, []Ref{claim, pods, attachments}},
		{Live{pods: "", attachments: ""}, []Ref{claim, pods, attachments}},
		{Live{claim: "", attachments: ""}, []Ref{pods, attachments}},
		{Live{claim: "", pods: "", attachments: ""}, nil},
	} {
		if got := New(pv).HolderReads(pv, test.live); !slices.Equal(got, test.want) {
			t.Errorf("after %v: got %v, want %v", test.live, got, test.want)
		}
	}
}

func TestSharersOf(t *testing.T) {
	nfs := func(server, dir string) corev1.PersistentVolumeSource {
		return corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: server, Path: dir}}
	}
	pv := releasedBy("pv", "data", nfs("filer", "/exports/a"))
	for source, want := range map[corev1.PersistentVolumeSource]bool{
		nfs("FILER", "/exports//a/"): true, nfs("filer", "/exports/a/b/c"): true,
		nfs("filer", "/exports/ab"): false, nfs("filer", "/exports"): true, nfs("other", "/exports/a"): true,
		{HostPath: &corev1.HostPathVolumeSource{Path: "/exports/a"}}: false,
	} {
		other := releasedBy("other", "other", source)
		c := New(pv, other, tenantClaim("other", "old", 0, "other"))
		wakes := slices.ContainsFunc(c.VolumesNear(other),
			func(around *corev1.PersistentVolume) bool { return around.Name == pv.Name })
		if holders := c.SharersOf(pv); len(holders) > 0 != want || wakes != want {
			t.Errorf("%v %v: the holders are %q, and it wakes the volume: %t", source.NFS, source.HostPath, holders, wakes)
		}
	}
}

func TestAVolumeWithNoClaimIsStillASharer(t *testing.T) {
	csi := func(driver, handle string, attributes map[string]string) corev1.PersistentVolumeSource {
		return corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle, VolumeAttributes: attributes},
		}
	}
	efs := func(handle string) corev1.PersistentVolumeSource { return csi("efs.csi.aws.com", handle, nil) }
	share := corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "filer", Path: "/x"}}
	for name, c := range map[string]struct {
		erased, other corev1.PersistentVolumeSource
		held          bool
	}{
		"through the NFS driver": {share,
			csi("nfs.csi.k8s.io", "h", map[string]string{"Server": "Filer.", "share": "/x/", "subDir": "db"}), true},
		"beside it": {share,
			csi("nfs.csi.k8s.io", "h", map[string]string{"server": "filer", "share": "/", "subDir": "y"}), false},
		"inside a file system": {efs("fs-1"), efs("fs-1:/db"), true},
		"another file system":  {efs("fs-1"), efs("fs-2:/db"), false},
		"another access point": {efs("fs-1::fsap-1"), efs("fs-1::fsap-2"), false},
		"the same disk":        {onEBS("vol-1"), onEBS("aws://us-east-1a/vol-1"), true},
		"another disk":         {onEBS("vol-1"), onEBS("vol-2"), false},
	} {
		pv := releasedBy("pv", "data", c.erased)
		if holders := New(pv, releasedBy("other", "other", c.other)).SharersOf(pv); len(holders) > 0 != c.held {
			t.Errorf("%s: the holders are %q", name, holders)
		}
	}
}

func TestAClaimThatNamesAVolumeWakesIt(t *testing.T) {
	pv, claim := releasedBy("pv", "data", onEBS("vol-1")), tenantClaim("other", "new", 30, "pv")
	if held := New(pv, claim).VolumesHeldBy(claim); len(held) != 1 {
		t.Errorf("the claim's deletion would wake %v", held)
	}
}

func TestARetainedDiskCanShowTheAccount(t *testing.T) {
	kept, going := releasedBy("kept", "a", onEBS("vol-1")), releasedBy("going", "b", onEBS("vol-2"))
	going.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	if got := New(kept, going).SampleDisks(cloud.EBS); !slices.Equal(got, []cloud.DiskID{"vol-1"}) {
		t.Errorf("got %v", got)
	}
}
