package adopt

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/intent"
)

func TestTheUserMustSayWhatIsOnTheDisk(t *testing.T) {
	for fsType, accepted := range map[string]bool{"": false, "raw": false, "ext": false, "xfs": true} {
		if err := (Request{FSType: fsType}).Check(); (err == nil) != accepted {
			t.Errorf("--fs-type=%q: got %v", fsType, err)
		}
	}
	if err := (Request{Block: true}).Check(); err != nil {
		t.Errorf("--block: got %v", err)
	}
}

func withIntent(change func(*intent.Intent)) func(*adoption, *corev1.PersistentVolume) {
	return func(a *adoption, _ *corev1.PersistentVolume) {
		in := intent.Intent{Version: intent.Version, Claim: intent.Claim{UID: "u1"}}
		in.Plan.Disk.Name, in.Plan.Volume.CSI = "pvc-u1", &corev1.CSIPersistentVolumeSource{}
		change(&in)
		a.Put(in.ConfigMap("own"))
	}
}

func TestADiskThatMayBeTakenIsRefused(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*adoption, *corev1.PersistentVolume)
		refusal string
	}{
		"this cluster's": {func(*adoption, *corev1.PersistentVolume) {}, ""},
		"another cluster's": {func(a *adoption, _ *corev1.PersistentVolume) { a.settings.ClusterID = "test" },
			`cluster "prod"`},
		"given up by that": {func(a *adoption, _ *corev1.PersistentVolume) {
			a.settings.ClusterID, a.FromClusters = "test", []string{"prod"}
		}, ""},
		"another driver's": {func(a *adoption, pv *corev1.PersistentVolume) {
			pv.Name, pv.Spec.CSI.Driver = "auto", "ebs.csi.eks.amazonaws.com"
			a.Put(pv)
		}, `volume "auto" already names it`},
		"in an intent": {withIntent(func(in *intent.Intent) { in.Disks = []intent.Disk{{ID: "vol-1"}} }),
			"still provisioning"},
		"a longer ID in an intent": {withIntent(func(in *intent.Intent) { in.Disks = []intent.Disk{{ID: "vol-12"}} }), ""},
		"made by an unanswered call": {func(a *adoption, pv *corev1.PersistentVolume) {
			a.disk.Tags[a.traits.NameTags[0]] = "pvc-u1"
			withIntent(func(in *intent.Intent) { in.Calls = []intent.Call{{Generation: 1}} })(a, pv)
		}, "still provisioning"},
		"an intent of a later release": {withIntent(func(in *intent.Intent) { in.Version++ }), "cannot be read"},
		"adopted before":               {func(a *adoption, pv *corev1.PersistentVolume) { a.Put(pv) }, ""},
		"adopted with a filesystem": {func(a *adoption, pv *corev1.PersistentVolume) {
			a.Put(pv)
			a.FSType, a.Block = "", true
		}, "adopted with --fs-type ext4"},
	} {
		a := adoption{
			Request: Request{To: types.NamespacedName{Namespace: "shop", Name: "data"}, FSType: "ext4"},
			Cluster: cache.New(), traits: ebs.Traits, settings: &config.Run{ClusterID: "prod"},
			disk: cloud.Disk{
				ID: "vol-1", State: cloud.DiskReady, Tags: map[string]string{"kubernetes.io/cluster/prod": "owned"},
			},
		}
		pv, _ := a.request().Objects()
		test.change(&a, pv)
		got := a.whyRefused()
		if (got == "") != (test.refusal == "") || !strings.Contains(got, test.refusal) {
			t.Errorf("%s: got %q, want %q", name, got, test.refusal)
		}
	}
}
