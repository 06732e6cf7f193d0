package rule_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
)

func TestValidatePod(t *testing.T) {
	inA := bound(disk("aa", "a"))
	split := slices.Concat(inA, bound(disk("bb", "b")))
	selecting := func(key, value string) *corev1.Pod {
		return with(pod("aa"), func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{key: value} })
	}
	requiring := func(zones ...string) *corev1.Pod {
		affinity := &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: selector(corev1.LabelTopologyZone, zones...),
		}
		return with(pod("aa"), func(p *corev1.Pod) { p.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity} })
	}
	holder := func(changes ...func(*corev1.Pod)) objects {
		return append(objects{with(with(pod("aa"), on("a1"), func(p *corev1.Pod) { p.Name = "holder" }), changes...)}, inA...)
	}
	cinder := func(id string) *corev1.Pod {
		return podWith(corev1.VolumeSource{Cinder: &corev1.CinderVolumeSource{VolumeID: id}})
	}
	claimRef := cache.Ref{Kind: cache.Claim, Namespace: "shop", Name: "aa"}

	runVerdicts(t, []verdictCase{
		{name: "sound", have: inA, object: pod("aa")},
		{
			name: "disks in two zones", have: split, object: pod("aa", "bb"),
			refusal: `claim "aa" is in a, and claim "bb" is in b`,
		},
		{
			name: "nodeName in another zone", have: inA, object: with(pod("aa"), on("b1")), refusal: "spec.nodeName",
			proof: []cache.Ref{claimRef, {Kind: cache.Volume, Name: "aa"}, {Kind: cache.Node, Name: "b1"}},
		},
		{name: "nodeName of a node yet to come", have: inA, object: with(pod("aa"), on("c1"))},
		{
			name: "selector for another zone", have: inA, object: selecting(corev1.LabelTopologyZone, "b"),
			refusal: "spec.nodeSelector",
		},
		{
			name: "selector for a host in another zone", have: inA, object: selecting(corev1.LabelHostname, "b1"),
			refusal: "spec.nodeSelector",
		},
		{name: "selector that a new node could meet", have: inA, object: selecting("pool", "gpu")},
		{name: "affinity for another zone", have: inA, object: requiring("b"), refusal: "affinity"},
		{name: "affinity for either zone", have: inA, object: requiring("b", "a")},
		{name: "a zone without nodes may get some", have: bound(disk("aa", "c")), object: pod("aa")},
		{
			name: "the claim is making way for a successor", object: with(pod("aa"), on("b1")),
			have: bound(disk("aa", "a"), func(c *pvc) { c.DeletionTimestamp = &metav1.Time{} }),
		},
		{name: "a DaemonSet's pod", have: inA, warning: "spec.nodeName", object: with(pod("aa"), on("b1"),
			func(p *corev1.Pod) {
				p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
			})},

		{name: "EBS ID", object: inlineEBS("vol-0123456789abcdef0")},
		{name: "EBS ID as people paste it", object: inlineEBS(" VOL-21B50DB0\n")},
		{name: "legacy EBS ID", object: inlineEBS("aws:///vol-21b50db0")},
		{name: "bare malformed EBS ID", object: inlineEBS("my-disk"), refusal: `"my-disk" is not an EBS volume ID`},
		{name: "legacy malformed EBS ID", object: inlineEBS("aws://a/%zz"), refusal: "is not an EBS volume ID"},
		{name: "Cinder ID", object: cinder("8A9C2B1E-0F3D-4C5B-9A7E-1D2C3B4A5F60")},
		{name: "malformed Cinder ID", object: cinder("8a9c2b1e"), refusal: "UUID"},

		{name: "pod before its claim", object: pod("aa"), warning: "waits until it does.", proof: []cache.Ref{claimRef}},
		{
			name: "near name", have: objects{claim("data", ""), claim("date-2", "")}, object: pod("Dta"),
			warning: `Did you mean "data"?`,
		},
		{name: "ephemeral volume", have: objects{class("gp3", ebs)}, object: ephemeral(claim("", "gp3"))},
		{
			name: "ephemeral volume that gets no disk", have: objects{class("gp3", ebs)},
			object: ephemeral(with(claim("", "gp3"), many)), warning: "ReadWriteMany",
		},

		{name: "disk in use", have: holder(), object: pod("aa"), warning: `pod "holder" holds it on node "a1"`},
		{name: "disk in use on the same node", have: holder(), object: with(pod("aa"), on("a1"))},
		{
			name: "its user has finished", have: holder(func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }),
			object: pod("aa"),
		},
	})
}

func TestFindingsAreBounded(t *testing.T) {
	var names []string
	for i := range 5000 {
		names = append(names, fmt.Sprint("claim-", i))
	}
	if verdict := rules(t, "", nil).Validate(pod(names...)); len(verdict.Warnings) != 8 || len(verdict.Proof) != 8 {
		t.Errorf("5,000 missing claims give %d warnings and %d live reads, want 8 of each",
			len(verdict.Warnings), len(verdict.Proof))
	}
}

func TestPodAnnotations(t *testing.T) {
	secretive := with(share("smb", ""), func(v *pv) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: "smb.csi.k8s.io", VolumeHandle: "server#private"},
		}
	})
	r := rules(t, "", slices.Concat(bound(disk("aa", "a")), bound(secretive), objects{claim("later", "")}))
	want := map[string]string{"moorage.dev/zones": "a", "moorage.dev/disks": "aa=vol-aa,smb=smb,later=(unbound)"}
	if diff := cmp.Diff(want, r.Mutate(pod("aa", "smb", "later")).Annotations); diff != "" {
		t.Errorf("annotations (-want +got):\n%s", diff)
	}
}

func TestRouting(t *testing.T) {
	have := slices.Concat(bound(disk("aa", "a")), bound(share("files", "")), objects{
		class("gp3", ebs), class("efs", "efs.csi.aws.com"), class("subdir", "example.com/nfs"), disk("cc", "a"),
		&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: "efs.csi.aws.com"}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
		},
		claim("delayed", "gp3"), claim("elastic", "efs"), claim("plain", "subdir"),
		with(claim("naming", ""), func(c *pvc) { c.Spec.VolumeName = "cc" }),
	})
	scheduledBy := func(name string) *corev1.Pod {
		return with(pod("aa"), func(p *corev1.Pod) { p.Spec.SchedulerName = name })
	}
	for name, c := range map[string]struct {
		pod    *corev1.Pod
		routed bool
	}{
		"bound disk": {scheduledBy(corev1.DefaultSchedulerName), true}, "inline disk": {inlineEBS("vol-1"), true},
		"disk to be made": {pod("delayed"), true}, "disk to be bound": {pod("naming"), true},
		"ephemeral disk": {ephemeral(claim("", "gp3")), true},
		"share":          {pod("files"), false}, "driver that attaches nothing": {pod("elastic"), false},
		"no CSI driver":   {pod("plain"), false},
		"ephemeral share": {ephemeral(claim("", "efs")), false}, "missing claim": {pod("missing"), false},
		"scheduler of its own": {scheduledBy("batch"), false}, "needs no scheduler": {with(pod("aa"), on("a1")), false},
		"in a group": {with(pod("aa"), func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{} }),
			false},
		"with a device": {with(pod("aa"),
			func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }), false},
	} {
		if got := rules(t, "--second-scheduler=second", have).Mutate(c.pod).Scheduler; (got == "second") != c.routed {
			t.Errorf("%s: the scheduler becomes %q, want routed=%t", name, got, c.routed)
		}
		if change := rules(t, "", have).Mutate(c.pod); change.Scheduler != "" || len(change.Proof) > 0 {
			t.Errorf("%s: with the second scheduler down, the change is %+v", name, change)
		}
	}
	if proof := rules(t, "--second-scheduler=second", nil).Mutate(pod("new")).Proof; len(proof) != 1 {
		t.Errorf("a claim that the cache lacks is looked for with %v, want one live read", proof)
	}
}
