package cache

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
)

func onDriver(driver, handle string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: handle}}
}

func TestADiskIsTakenByAnyVolumeWithItsID(t *testing.T) {
	const (
		autoMode = "ebs.csi.eks.amazonaws.com"
		uuid     = "0f6c1c1e-7a52-4b0e-9d1c-5e6f7a8b9c0d"
		arn      = "arn:aws:ec2:us-east-1:111122223333:volume/vol-0abc"
	)
	type source = corev1.PersistentVolumeSource
	ebs, cinder := onEBS("vol-0abc"), onDriver(string(cloud.Cinder), uuid)
	for name, test := range map[string]struct {
		one, other source
		same       bool
	}{
		"another driver":      {ebs, onDriver(autoMode, "vol-0abc"), true},
		"a URL in upper case": {ebs, onDriver(autoMode, " AWS://us-east-1a/VOL-0ABC/"), true},
		"an escaped URL":      {ebs, onDriver(autoMode, "aws://us-east-1a%2Fvol-0abc"), true},
		"an ARN":              {ebs, onEBS(arn), true},
		"an in-tree ARN": {ebs,
			source{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: arn}}, true},
		"a FlexVolume": {ebs,
			source{FlexVolume: &corev1.FlexPersistentVolumeSource{Options: map[string]string{"volumeID": "vol-0abc"}}}, true},
		"two other drivers":    {onDriver("example.com", arn), onDriver(autoMode, "vol-0abc"), true},
		"a Cinder disk":        {cinder, onDriver("disk.example.com", "region/0F6C1C1E-7A52-4B0E-9D1C-5E6F7A8B9C0D"), true},
		"a longer ID":          {ebs, onDriver(autoMode, "vol-0abcd"), false},
		"a name with the UUID": {cinder, onDriver("example.com", "pvc-"+uuid), false},
		"one subscription": {onDriver("example.com", "/subscriptions/"+uuid+"/a"),
			onDriver("example.com", "/subscriptions/"+uuid+"/b"), false},
	} {
		for _, pair := range [][2]source{{test.one, test.other}, {test.other, test.one}} {
			pv, claim := releasedBy("pv", "data", pair[0]), tenantClaim("other", "old", 0, "twin")
			c := New(pv, releasedBy("twin", "other", pair[1]), claim)
			holders, sharers := c.HoldersOf(pv), c.SharersOf(pv)
			wakes := slices.ContainsFunc(c.VolumesHeldBy(claim),
				func(held *corev1.PersistentVolume) bool { return held.Name == pv.Name })
			if len(holders) > 0 != test.same || len(sharers) > 0 != test.same || wakes != test.same {
				t.Errorf("%s: the holders are %q, the sharers are %q, and the claim wakes the volume: %t",
					name, holders, sharers, wakes)
			}
		}
	}
}
