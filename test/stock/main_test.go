//go:build real

package stock_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/stock"
)

func TestMain(m *testing.M) { stock.Main(m.Run, "prometheus") }

const (
	zoneC       = "us-east-1c"
	nodeC1      = "c1"
	zoneIDKey   = "topology.k8s.aws/zone-id"
	cloudDuties = "--duties=provision,attach"
)

// nodeIn has the nodes of threeZones.
var nodeIn = map[string]string{bed.ZoneA: bed.NodeA1, bed.ZoneB: bed.NodeB1, zoneC: nodeC1}

// threeZones returns the options of a bed with one large machine in each zone, and no rate limit to speak of.
func threeZones(options bed.Options) bed.Options {
	fake := ec2.New()
	for _, action := range []string{"CreateVolume", "DeleteVolume", "AttachVolume", "DescribeVolumes"} {
		fake.SetRateLimit(action, 1000, 1000)
	}
	for _, zone := range slices.Sorted(maps.Keys(nodeIn)) {
		instance := fake.AddInstanceOfType(zone, ec2.InstanceType{Name: "m7i.48xlarge", Slots: 128, Dedicated: true})
		options.Nodes = append(options.Nodes, fakenode.Spec{
			Name: nodeIn[zone], Zone: zone, Instance: instance, Labels: map[string]string{zoneIDKey: ec2.ZoneID(zone)},
		})
	}
	options.Cloud, options.NoMoorage = fake, true
	return options
}

// startMoorage gives it the settings that its doctor finds to match the stock controller.
func startMoorage(b *bed.Bed, stack *stock.Stack) {
	b.T().Helper()
	b.Must(b.Moorage.Start(stack.MatchingFlags()...))
}

func disksOf(b *bed.Bed, claim *corev1.PersistentVolumeClaim) []fakecloud.Disk {
	return slices.DeleteFunc(b.Cloud.Disks(),
		func(d fakecloud.Disk) bool { return !strings.HasSuffix(d.Name, "-"+string(claim.UID)) })
}

// onlyDisk waits until a claim is bound, and fails the test unless its PV names its only disk.
func onlyDisk(b *bed.Bed, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, fakecloud.Disk) {
	b.T().Helper()
	pv, disks := b.WaitBound(claim), disksOf(b, claim)
	if len(disks) != 1 || disks[0].ID != volume.DiskOf(pv).Handle {
		b.T().Fatalf("claim %s is on disk %s, and has the disks %+v", claim.Name, volume.DiskOf(pv), disks)
	}
	return pv, disks[0]
}

// attachmentOf is the VolumeAttachment that an attach controller would make.
func attachmentOf(pv *corev1.PersistentVolume, node string) *storagev1.VolumeAttachment {
	disk := volume.DiskOf(pv)
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(string(disk.Driver), disk.Handle, node)},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(disk.Driver), NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		},
	}
}

func selectNode(claim *corev1.PersistentVolumeClaim, node string) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnSelectedNode, node)
}

func readFile(b *bed.Bed, path string) string {
	text, err := os.ReadFile(filepath.Join("../..", path))
	b.Must(err)
	return string(text)
}
