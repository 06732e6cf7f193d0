package attacher_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

// TestTurnsAtTheRateLimit makes the VolumeAttachments by hand. EC2 allows 50 attaches at once, and then 5 a second.
func TestTurnsAtTheRateLimit(t *testing.T) {
	const backlog, disksPerNode = 200, 25
	var nodes []fakenode.Spec
	for i := range 2 + 2*backlog/disksPerNode {
		nodes = append(nodes, fakenode.Spec{Name: fmt.Sprint("n", i), Zone: bed.ZoneA})
	}
	fake := ec2.New()
	b := bed.Start(t, bed.Options{
		Cloud: fake, Beside: true, Controllers: &cluster.Controllers{}, NoScheduler: true, NoPromises: true, Nodes: nodes,
		Flags: []string{"--components=reconciler", "--duties=attach"},
	})
	diskOf := map[string]string{}
	newAttachment := func(namespace, name string, node int) *storagev1.VolumeAttachment {
		pv := b.DiskVolume(name, "1Gi", "", bed.ZoneA)
		pv.Spec.ClaimRef = volume.ClaimRef(namespace, name, "")
		b.Create(pv)
		diskOf[pv.Name] = pv.Spec.CSI.VolumeHandle
		return &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: volume.DiskOf(pv).AttachmentName(nodes[node].Name)},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: fake.Driver(), NodeName: nodes[node].Name,
				Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
			},
		}
	}
	attach := func(va *storagev1.VolumeAttachment) {
		b.Create(va)
		b.WaitFor(va, "to be attached", func() bool { return va.Status.Attached })
	}
	// overtakes runs operate behind a backlog, and fails unless a good part of the backlog is still waiting.
	overtakes := func(what string, firstNode int, namespaceOf func(int) string, operate func()) {
		waiting := make([]*storagev1.VolumeAttachment, backlog)
		for i := range waiting {
			waiting[i] = newAttachment(namespaceOf(i), fmt.Sprint(firstNode, "-", i), firstNode+i/disksPerNode)
		}
		measure.Together(b, backlog, func(i int) error { return b.Client.Create(t.Context(), waiting[i]) })
		last := waiting[backlog-1]
		b.WaitFor(last, "to be taken up", func() bool { return len(last.Finalizers) > 0 })
		operate()
		left := 0
		for _, va := range waiting {
			if disk, _ := fake.Disk(diskOf[*va.Spec.Source.PersistentVolumeName]); len(disk.Attachments) == 0 {
				left++
			}
		}
		if left < backlog/5 {
			t.Errorf("%s waited until only %d of %d other attaches were left", what, left, backlog)
		}
	}

	failing := newAttachment("quiet", "failing", 0)
	moved := failing.DeepCopy()
	moved.Name, moved.Spec.NodeName = moved.Name+"-moved", nodes[1].Name
	attach(failing)

	quiet := newAttachment("quiet", "quiet", 1)
	overtakes("another namespace's attach", 2, func(int) string { return "flood" }, func() { attach(quiet) })

	node := b.Node(nodes[0].Name)
	b.Update(node, func() {
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
	})
	overtakes("a failover", 2+backlog/disksPerNode, func(i int) string { return fmt.Sprint("tenant", i) }, func() {
		b.Delete(failing)
		b.WaitGone(failing)
		attach(moved)
	})
}
