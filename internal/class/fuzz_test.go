package class_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/internal/class"
)

// Any parameters are refused, or give a disk that is large enough.
func FuzzParameters(f *testing.F) {
	f.Add(uint8(0), "type=io2\niopsPerGB=50\nallowAutoIOPSPerGBIncrease=True\n"+
		"tagSpecification_1=a={{ .PVCName | substring 0 3 }}", int64(5<<30))
	f.Add(uint8(1), "zones=a, b\nfsType=XFS\nthroughput=200", int64(1))
	f.Add(uint8(2), "availability=nova\nappendVolumeMetadata={\"a\":\"b\"}", int64(1<<62))
	f.Fuzz(func(t *testing.T, provisioner uint8, lines string, bytes int64) {
		provisioners := []string{
			"ebs.csi.aws.com", "kubernetes.io/aws-ebs", "cinder.csi.openstack.org", "kubernetes.io/cinder",
		}
		sc := &storagev1.StorageClass{Provisioner: provisioners[provisioner%4], Parameters: map[string]string{}}
		for line := range strings.SplitSeq(lines, "\n") {
			key, value, _ := strings.Cut(line, "=")
			sc.Parameters[key] = value
		}
		parsed, err := class.Settings{ClusterID: "c", ExtraCreateMetadata: true, DefaultFSType: "ext4"}.Parse(sc)
		if err != nil || bytes <= 0 {
			return
		}
		claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)},
			},
		}}
		claim.Namespace, claim.Name = "shop", "data"
		if disk, err := parsed.Disk(class.Order{Claim: claim, Name: "pv"}); err == nil &&
			(int64(disk.SizeGiB) <= (bytes-1)/class.GiB || disk.IOPS < 0) {
			t.Errorf("%d bytes get %+v", bytes, disk)
		}
	})
}
