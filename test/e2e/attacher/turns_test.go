package attacher_test

import (
	"fmt"
	"testing"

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
	for i := range 1 + backlog/disksPerNode {
		nodes = append(nodes, fakenode.Spec{Name: fmt.Sprint("n", i), Zone: bed.ZoneA})
	}
	fake := ec2.New()
	b := bed.Start(t, bed.Options{
		Cloud: fake, Beside: true, Controllers: &cluster.Controllers{}, NoScheduler: true, NoPromises: true, Nodes: nodes,
		Flags: []string{"--components=reconciler", "--duties=attach"},
	})
	newAttachment := func(namespace, name string, node int) *storagev1.VolumeAttachment {
		pv := b.DiskVolume(name, "1Gi", "", bed.ZoneA)
		pv.Spec.ClaimRef = volume.ClaimRef(namespace, name, "")
		b.Create(pv)
		return &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: volume.DiskOf(pv).AttachmentName(nodes[node].Name)},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: fake.Driver(), NodeName: nodes[node].Name,
				Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
			},
		}
	}
	quiet, waiting := newAttachment("quiet", "quiet", 0), make([]*storagev1.VolumeAttachment, backlog)
	for i := range waiting {
		waiting[i] = newAttachment("flood", fmt.Sprint("flood", i), 1+i/disksPerNode)
	}
	measure.Together(b, backlog, func(i int) error { return b.Client.Create(t.Context(), waiting[i]) })
	last := waiting[backlog-1]
	b.WaitFor(last, "to be taken up", func() bool { return len(last.Finalizers) > 0 })

	b.Create(quiet)
	b.WaitFor(quiet, "to be attached", func() bool { return quiet.Status.Attached })
	if left := backlog + 1 - fake.Count("AttachVolume").Calls; left < backlog/5 {
		t.Errorf("another namespace's attach waited until only %d of %d attaches were left", left, backlog)
	}
}
