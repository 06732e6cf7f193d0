package class_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
)

type params = map[string]string

const (
	ebs, legacyEBS       = "ebs.csi.aws.com", "kubernetes.io/aws-ebs"
	cinder, legacyCinder = "cinder.csi.openstack.org", "kubernetes.io/cinder"
)

var settings = class.Settings{
	ClusterID: "prod", TagClusterID: true, ExtraCreateMetadata: true, DefaultFSType: "ext4", VolumeNamePrefix: "pvc",
}

// ask is a claim with its classes. It is for 10Gi of EBS unless it says otherwise.
type ask struct {
	provisioner        string
	params, attributes params
	size               string
	mode               corev1.PersistentVolumeAccessMode
	block              bool
	snapshot           cloud.SnapshotID
}

func storageClass(provisioner string, p params) *storagev1.StorageClass {
	if provisioner == "" {
		provisioner = ebs
	}
	return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: provisioner, Parameters: p}
}

func (a ask) order() class.Order {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns-prod-abc", Name: "data", UID: "u1"},
	}
	if a.size == "" {
		a.size = "10Gi"
	}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(a.size)}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, a.mode}
	if a.block {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	return class.Order{Claim: claim, Name: settings.VolumeName(claim.UID), Snapshot: a.snapshot}
}

func (a ask) disk() (cloud.DiskSpec, error) {
	c, err := settings.Parse(storageClass(a.provisioner, a.params))
	if err == nil && a.attributes != nil {
		c, err = c.With(&storagev1.VolumeAttributesClass{DriverName: string(c.Driver), Parameters: a.attributes})
	}
	if err != nil {
		return cloud.DiskSpec{}, err
	}
	return c.Disk(a.order())
}

func TestDisk(t *testing.T) {
	type disk = cloud.DiskSpec
	for name, tc := range map[string]struct {
		ask
		want disk
	}{
		"defaults":      {ask{}, disk{Type: "gp3", SizeGiB: 10}},
		"rounded up":    {ask{size: "1G"}, disk{Type: "gp3", SizeGiB: 1}},
		"one byte more": {ask{size: "1073741825"}, disk{Type: "gp3", SizeGiB: 2}},
		"True is true":  {ask{params: params{"encrypted": "True"}}, disk{Type: "gp3", SizeGiB: 10, Encrypted: true}},
		"a key encrypts": {ask{params: params{"kmsKeyId": "k", "encrypted": "false"}},
			disk{Type: "gp3", SizeGiB: 10, Encrypted: true, KMSKey: "k"}},
		"as people save it": {ask{params: params{"\uFEFFTYPE ": " IO2\r\n", "IOPS": "500 "}},
			disk{Type: "io2", SizeGiB: 10, IOPS: 500}},
		"spellings that agree": {ask{params: params{"type": "gp2", "volumeType": "gp2", "blockExpress": "true"}},
			disk{Type: "gp2", SizeGiB: 10}},
		"a ratio": {ask{params: params{"type": "io1", "iopsPerGB": "20"}},
			disk{Type: "io1", SizeGiB: 10, IOPS: 200}},
		"capped by size": {ask{params: params{"type": "io1", "iops": "9000"}},
			disk{Type: "io1", SizeGiB: 10, IOPS: 500}},
		"capped by type": {ask{params: params{"iopsPerGB": "2000000000"}, size: "1Ti"},
			disk{Type: "gp3", SizeGiB: 1024, IOPS: 80000}},
		"never capped too low": {ask{params: params{"iops": "4000"}, size: "1Gi"},
			disk{Type: "gp3", SizeGiB: 1, IOPS: 3000}},
		"lifted": {ask{params: params{"iopsPerGB": "1", "allowAutoIOPSPerGBIncrease": "true"}},
			disk{Type: "gp3", SizeGiB: 10, IOPS: 3000}},
		"legacy classes lift": {ask{provisioner: legacyEBS, params: params{"type": "io1", "iopsPerGB": "1"}},
			disk{Type: "io1", SizeGiB: 10, IOPS: 100}},
		"attributes win": {ask{
			params: params{"iopsPerGB": "400"}, attributes: params{"volumeType": "io2", "iops": "700"},
		}, disk{Type: "io2", SizeGiB: 10, IOPS: 700}},
		"multi-attach": {ask{params: params{"type": "io2", "iops": "100"}, mode: corev1.ReadWriteMany, block: true},
			disk{Type: "io2", SizeGiB: 10, IOPS: 100, MultiAttach: true}},
		"a rate with a restore": {ask{params: params{"volumeInitializationRate": "200"}, snapshot: "s"},
			disk{Type: "gp3", SizeGiB: 10, Snapshot: "s", InitializationRate: 200}},
		"a rate without": {ask{params: params{"volumeInitializationRate": "200"}}, disk{Type: "gp3", SizeGiB: 10}},
		"a Cinder type": {ask{
			provisioner: legacyCinder, params: params{"Type": "Fast SSD", "fsType": "btrfs"}, mode: corev1.ReadWriteMany,
		}, disk{Type: "Fast SSD", SizeGiB: 10}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := tc.disk()
			tc.want.Name = "pvc-u1"
			if diff := cmp.Diff(tc.want, got, cmpopts.IgnoreFields(disk{}, "Tags")); err != nil || diff != "" {
				t.Errorf("error %v, and\n%s", err, diff)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	manyTags := params{}
	for i := range 42 {
		manyTags[fmt.Sprint("tagSpecification_", i)] = fmt.Sprintf("k%d=v", i)
	}
	tag := func(text string) ask { return ask{params: params{"tagSpecification_1": text}} }
	for _, tc := range []struct {
		ask
		want       string
		stockTakes bool
	}{
		{ask{params: params{"encryption": "true", "tpye": "gp3"}},
			`"encryption" is not one that EBS takes: correct or remove it; parameter "tpye"`, false},
		{ask{params: params{"type": "gp4"}}, `"type" must be one of gp2, gp3`, false},
		{ask{params: params{"fstype": "xfs", "csi.storage.k8s.io/fstype": "ext4"}}, "contradicts", false},
		{ask{params: params{"iops": "3e3"}}, "whole number", false},
		{ask{params: params{"iops": "3000", "iopsPerGB": "3"}}, "cannot be combined", false},
		{ask{params: params{"type": "io2", "iops": "99"}}, "at least 100", false},
		{ask{params: params{"type": "io2", "iopsPerGB": "3"}}, "gives 30 IOPS", false},
		{ask{params: params{"type": "io1"}}, "needs the parameter iops", false},
		{ask{params: params{"type": "gp2", "throughput": "200"}}, "only to type gp3", false},
		{ask{params: params{"throughput": "9000"}}, "125 to 2000", false},
		{ask{params: params{"volumeInitializationRate": "5"}, snapshot: "s"}, "100 to 300", false},
		{ask{params: params{"blockSize": "4096 -F"}}, "only letters and digits", false},
		{ask{params: params{"fstype": "xfs", "numberOfInodes": "9"}}, "not to xfs", false},
		{ask{params: params{"ext4ClusterSize": "16384"}}, "needs ext4BigAlloc", false},
		{ask{params: params{"blockSize": "4096"}, block: true}, "volumeMode Block", false},
		{ask{params: params{"zone": "a"}}, "use allowedTopologies", false},
		{ask{provisioner: legacyEBS, params: params{"zone": "a", "zones": "b"}}, "keep one", false},
		{ask{provisioner: cinder, params: params{"csi.storage.k8s.io/provisioner-secret-name": "s"}}, "not supported", true},
		{ask{params: params{"type": "st1"}}, "125Gi to 16384Gi, not 10Gi", false},
		{ask{size: "100E"}, "1Gi to 65536Gi", false},
		{ask{mode: corev1.ReadWriteMany}, "only for type io2", false},
		{ask{mode: corev1.ReadOnlyMany}, "ReadOnlyMany", false},
		{ask{attributes: params{"tagDeletion_1": "k"}}, "only to a disk that exists", false},
		{ask{attributes: params{"encrypted": "true"}}, `"encrypted" is not one of`, false},
		{tag("no value"), "KEY=VALUE", false},
		{tag("CSIVolumeName=x"), "reserved", false},
		{tag("AWS:x=y"), "reserved", false},
		{tag("k=" + strings.Repeat("é", 257)), "longer than 256", false},
		{tag("k={{ .PVCName"), "unclosed action", false},
		{tag("k={{- range 99999999999 }}{{ end }}"), "may not loop", true},
		{tag("k={{ .Secret }}"), "Secret", false},
		{tag(`k={{ .PVCName | field "-" 3 }}`), "has no field 3", false},
		{ask{params: manyTags}, "51 tags", false},
		{ask{provisioner: cinder, attributes: params{}}, "no attributes", false},
		{ask{provisioner: cinder, size: "100E"}, "ask for less", false},
		{ask{provisioner: "nfs.csi.k8s.io"}, "neither EBS nor Cinder", false},
	} {
		t.Run(tc.want, func(t *testing.T) {
			_, err := tc.disk()
			refusal, refused := errors.AsType[*class.Refusal](err)
			if !refused || !strings.Contains(err.Error(), tc.want) || refusal.StockAccepts() != tc.stockTakes {
				t.Errorf("got %#v", err)
			}
		})
	}
}

func TestWhatStockServesGetsAWarningAtMost(t *testing.T) {
	for _, tc := range []struct {
		ask
		warning string
	}{
		{ask{params: params{"iopsPerGB": "50"}, size: "20Gi"}, ""},
		{ask{params: params{"tagSpecification_1": "csivolumename=mine"}}, ""},
		{ask{params: params{"encrypted": "True"}}, "the stock driver reads it as false"},
		{ask{params: params{"encrypted": "ture"}}, "is taken as false"},
		{ask{params: params{"fsType": "ext2"}}, "only claims with volumeMode Block work"},
		{ask{params: params{"iops": "-1"}}, "as it is negative"},
		{ask{params: params{"type": "gp2", "iopsPerGB": "10"}}, `"iopsPerGB" has no effect on type gp2`},
		{ask{params: params{"allowAutoIOPSIncreaseOnModify": "true"}}, "until the disk has an iopsPerGB"},
		{ask{params: params{"csi.storage.k8s.io/provisioner-secret-name": "s"}}, "EBS needs no Secret"},
		{ask{provisioner: cinder, params: params{"iops": "1"}}, `"iops" has no effect`},
		{ask{provisioner: cinder, params: params{"appendVolumeMetadata": `{"a": 1}`}}, "JSON object of strings"},
		{ask{provisioner: cinder, params: params{"appendVolumeMetadata": `{"cinder.csi.openstack.org/cluster": "x"}`}},
			"reserved"},
	} {
		c, _ := settings.Parse(storageClass(tc.provisioner, tc.params))
		if _, err := tc.disk(); err != nil || !strings.Contains(c.Warning(), tc.warning) ||
			(c.Warning() == "") != (tc.warning == "") {
			t.Errorf("%v: error %v and warning %q, want %q", tc.params, err, c.Warning(), tc.warning)
		}
	}
}

func TestTags(t *testing.T) {
	extra, err2 := class.ParseTag(cloud.EBS, "team=everybody")
	site, err3 := class.ParseTag(cloud.EBS, "site=east")
	settings := settings
	settings.ExtraTags = []class.Tag{extra, site}
	c, err := settings.Parse(storageClass(ebs, params{
		"type": "io2", "iopsPerGB": "50", "allowAutoIOPSIncreaseOnModify": "true",
		"tagSpecification_1": `billing={{ .PVCNamespace | field "-" 2 | toUpper }}`,
		"TAGSPECIFICATION2":  `backup={{ .PVCNamespace | contains "prod" }}/{{ .PVName | substring 4 99 }}`,
		"tagSpecification_3": "note = a=b *",
		"tagSpecification_5": "team=mine",
		"tagSpecification_4": "Name=",
	}))
	spec, err4 := c.Disk(ask{}.order())
	want := params{
		"CSIVolumeName": "pvc-u1", "ebs.csi.aws.com/cluster": "true", "ebs.csi.aws.com/cluster-name": "prod",
		"kubernetes.io/cluster/prod": "owned", "KubernetesCluster": "prod", "kubernetes.io/created-for/pv/name": "pvc-u1",
		"kubernetes.io/created-for/pvc/name": "data", "kubernetes.io/created-for/pvc/namespace": "ns-prod-abc",
		"ebs.csi.aws.com/IOPSPerGb": "50", "ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify": "true",
		"billing": "ABC", "backup": "true/u1", "note": "a=b *", "team": "everybody", "Name": "", "site": "east",
	}
	if err, diff := errors.Join(err, err2, err3, err4), cmp.Diff(want, spec.Tags); err != nil || diff != "" {
		t.Errorf("error %v, and\n%s", err, diff)
	}
}

func TestWhatTheNodePluginReads(t *testing.T) {
	c, err := settings.Parse(storageClass(ebs,
		params{"fsType": "EXT4", "ext4BigAlloc": "True", "ext4ClusterSize": "16384", "ext4EncryptionSupport": "false"}))
	if diff := cmp.Diff(params{"ext4bigalloc": "true", "ext4clustersize": "16384"},
		c.VolumeAttributes(ask{}.order())); err != nil || diff != "" || c.FSType != "ext4" {
		t.Errorf("error %v, filesystem %q, and\n%s", err, c.FSType, diff)
	}
}

func TestAllowsTakesAnyZoneLabel(t *testing.T) {
	c, err := settings.Parse(storageClass(legacyEBS, params{"zones": "b, a,"}))
	if err != nil || !cmp.Equal(c.NamedZones(), []cloud.Zone{"a", "b"}) {
		t.Fatalf("error %v, zones %v", err, c.NamedZones())
	}
	for want, labels := range map[bool]params{
		true: {corev1.LabelFailureDomainBetaZone: "a"}, false: {corev1.LabelTopologyZone: "c"},
	} {
		if c.Allows(labels) != want {
			t.Errorf("Allows(%v) is not %t", labels, want)
		}
	}
}
