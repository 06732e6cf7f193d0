//go:build real

package kubelet_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/real/kubelet"
)

func TestMain(m *testing.M) { kubelet.Main(m.Run) }

func TestRealKubelets(t *testing.T) {
	shared := kubelet.Start(t, bed.Options{Proxy: true})
	shared.Create(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: founding.Class}, Provisioner: shared.Cloud.Driver(),
	})
	// With these, a kubelet that is told of an attach too early finds no device.
	shared.Cloud.SetDelays(fakecloud.Delays{Attach: 2 * time.Second, Detach: time.Second})

	t.Run("cases", func(t *testing.T) {
		for name, play := range map[string]func(founding.Stage){
			"StartsOnFirstTry":       func(s founding.Stage) { founding.FirstStart(s, 5) },
			"DataFollowsThePod":      dataFollowsThePod,
			"FinishedPodIsLeftAlone": func(s founding.Stage) { founding.FinishedPod(s, 130*time.Second) },
			"RecycledDisk":           recycledDisk,
			"RecycledHostPath":       recycledHostPath,
			"ImageServesWithoutRoot": imageServesWithoutRoot,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				play(kubelet.On(shared, t))
			})
		}
	})
	t.Run("NoWarning", func(t *testing.T) { expectNoWarning(shared.For(t)) })
	t.Run("OnlyAnAttachedDiskMounts", func(t *testing.T) { onlyAnAttachedDiskMounts(kubelet.On(shared, t).Bed) })
}

func TestStockNodePlugin(t *testing.T) {
	shared := kubelet.Nodes{StockPlugin: true}.Start(t, bed.Options{})
	shared.Cloud.SetDelays(fakecloud.Delays{Attach: time.Second, Detach: time.Second})
	shared.Create(&storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: founding.Class}, Provisioner: shared.Cloud.Driver(),
		Parameters:   map[string]string{"csi.storage.k8s.io/fstype": "ext3", "blockSize": "2048"},
		MountOptions: []string{"noatime"},
	})
	bed.AtOnce(t, shared, func(t *testing.T, _ *bed.Bed) founding.Stage { return kubelet.On(shared, t) },
		map[string]func(founding.Stage){
			"DataFollowsThePod": dataFollowsThePod,
			"FormattedAsTheClassSays": func(s founding.Stage) {
				claim := s.Claim("data", "1Gi", founding.Class)
				s.Create(claim)
				s.WaitBound(claim)
				start(s.Bed, kubelet.Node2, `stat -f -c %S .; grep " $PWD " /proc/mounts | grep -o 'ext3 rw,noatime'`,
					"2048\next3 rw,noatime\n")
			},
		})
	expectNoWarning(shared)
}

// expectNoWarning judges the objects that the tests made, Moorage's objects, and the nodes.
func expectNoWarning(b *bed.Bed) {
	var events corev1.EventList
	b.Must(b.Client.List(b.T().Context(), &events, client.MatchingFields{"type": corev1.EventTypeWarning}))
	for _, e := range events.Items {
		if about := e.InvolvedObject; isJudged(e) {
			b.T().Errorf("%s %s/%s has the Warning %s: %s", about.Kind, about.Namespace, about.Name, e.Reason, e.Message)
		}
	}
}

func isJudged(e corev1.Event) bool {
	switch about := e.InvolvedObject; about.Kind {
	case "Node":
		// A starting kubelet raises these two about the machine that runs the test.
		return e.Reason != "CgroupV1" && e.Reason != "InvalidDiskCapacity"
	case "PersistentVolume", "VolumeAttachment", "StorageClass", "CSINode", "CSIDriver":
		return true
	default:
		// The control plane's own objects are cluster-wide, or in the namespace default like the Service kubernetes.
		return about.Namespace != "" && about.Namespace != metav1.NamespaceDefault
	}
}

// onlyAnAttachedDiskMounts shows that the rig would notice a false "attached": here the test is the attacher that lies.
func onlyAnAttachedDiskMounts(b *bed.Bed) {
	b.Must(b.Moorage.Restart("--duties=bind"))
	pv, claim := b.DiskVolume("disk", "1Gi", b.Namespace, bed.ZoneA), b.Claim("data", "1Gi", b.Namespace)
	b.Create(pv, claim)
	b.WaitBound(claim)
	pod := tenant(b, kubelet.Node2, "true")
	b.Create(pod)
	b.Until("a VolumeAttachment", func() bool { return len(b.Attachments(pv)) == 1 })
	attachment := &b.Attachments(pv)[0]
	b.UpdateStatus(attachment, func() {
		attachment.Status = storagev1.VolumeAttachmentStatus{
			Attached: true, AttachmentMetadata: map[string]string{"devicePath": "/dev/xvdaa"},
		}
	})
	b.WaitEvent(pod, "FailedMount", "is not attached to")
}
