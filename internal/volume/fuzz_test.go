package volume_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

var idSeeds = []string{
	"", "vol-21b50db0", "aws://us-east-1d/vol-21b50db0", "aws:///vol-0123456789abcdef0", "aws://z/vol-1/",
	" AWS://Z/VOL-1\r\n",
	"aws://", "aws://z/", "aws://z/x/vol-1", "aws://z:port/vol-1", "aws://z/vol-%zz", "aws://z/vol-%41",
	"aws://z/vol-1%20", "aws://u@z/vol-1?q#f",
	"8F5B2E0C-1111-4222-8333-444455556666", "kubernetes.io/csi/ebs.csi.aws.com^vol-1^x", "\xff\x00",
}

// FuzzVolumeID holds every reader of an ID to one answer, since exclusion between nodes (P4) goes by it.
func FuzzVolumeID(f *testing.F) {
	for _, seed := range idSeeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, id string) {
		for driver, source := range map[cloud.Driver]corev1.VolumeSource{
			cloud.EBS:    {AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id}},
			cloud.Cinder: {Cinder: &corev1.CinderVolumeSource{VolumeID: id}},
		} {
			disk := volume.Disk{Driver: driver, Handle: id}
			canonical := disk.Canonical()
			if again := canonical.Canonical(); again != canonical {
				t.Errorf("%q is %q, which in turn is %q", id, canonical, again)
			}
			if back := volume.ParseUniqueName(disk.UniqueName()); back != disk {
				t.Errorf("%q comes back from its unique name as %q", id, back)
			}
			inline, err := volume.InlineAsCSI(&corev1.Volume{Name: "v", VolumeSource: source}, "shop")
			if got := volume.DiskOf(inline).Canonical(); err == nil && got != canonical {
				t.Errorf("%q is %q in a pod, and %q in a PV", id, got, canonical)
			}
		}
		if zone := volume.ZoneInID(id); strings.Contains(string(zone), "/") ||
			!strings.Contains(strings.ToLower(id), string(zone)) {
			t.Errorf("%q has the zone %q", id, zone)
		}
		if disk := volume.ParseUniqueName(corev1.UniqueVolumeName(id)); !disk.IsZero() && string(disk.UniqueName()) != id {
			t.Errorf("the unique name %q is read as %+v", id, disk)
		}
	})
}
