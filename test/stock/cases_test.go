//go:build real

package stock_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/stock"
)

type params = map[string]string

// order is a class and a claim, as both sides get them.
type order struct {
	Legacy             bool
	Params, Attributes params
	Topologies         []corev1.TopologySelectorTerm
	// Node is the selected one, which makes the class WaitForFirstConsumer.
	Node         string
	Size         string
	Modes        []corev1.PersistentVolumeAccessMode
	Block        bool
	Retain       bool
	MountOptions []string
	// Restores and Clones name one of sources.
	Restores, Clones string
}

func (o order) String() string {
	text, _ := json.Marshal(o)
	return string(text)
}

const customerKey = "arn:aws:kms:us-east-1:111122223333:key/one"

// sources are made before all else, each with a snapshot of its own name.
var sources = map[string]order{
	"plain":     {Node: bed.NodeA1, Size: "4Gi"},
	"encrypted": {Node: bed.NodeB1, Size: "4Gi", Params: params{"kmsKeyId": customerKey}},
	"raw":       {Node: bed.NodeA1, Size: "4Gi", Block: true},
}

func allowed(key string, values ...string) []corev1.TopologySelectorTerm {
	return []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: key, Values: values}}},
	}
}

// fixedOrders come first in every run. They are those that once differed, and one for each deliberate difference.
var fixedOrders = []order{
	{},
	{Params: params{"iopsPerGB": "50"}, Size: "20Gi"},
	{Params: params{"allowAutoIOPSIncreaseOnModify": "true"}},
	{Params: params{"type": "gp2", "iopsPerGB": "10"}},
	{Params: params{"encrypted": "True"}},
	{
		Params: params{
			"tagSpecification_1": "csivolumename=mine", "tagSpecification_2": "Kubernetes.io/team=a",
			"tagSpecification_3": "team=mine",
		},
	},
	{
		Params: params{
			"csi.storage.k8s.io/node-stage-secret-name": "key", "csi.storage.k8s.io/node-stage-secret-namespace": "default",
		},
	},
	{Topologies: allowed(zoneIDKey, ec2.ZoneID(bed.ZoneB), ec2.ZoneID(zoneC))},
	{Legacy: true, Params: params{"type": "io1", "iopsPerGB": "1", "zone": bed.ZoneB, "fsType": "xfs"}},
	{Clones: "plain", Params: params{"encrypted": "true"}},
	{Clones: "encrypted", Params: params{"encrypted": "true", "kmsKeyId": customerKey}},
	{Restores: "plain", Params: params{"volumeInitializationRate": "200", "blockAttachUntilInitialized": "true"}},
	{Params: params{"volumeInitializationRate": "200"}},
	{Legacy: true, Clones: "plain"},
	{Legacy: true, Restores: "plain"},
	{Legacy: true, Params: params{"iops": "50"}},
	{Params: params{"tagSpecification_1": "no value"}},
	{Params: params{"type": "gp2", "throughput": "200"}, Attributes: params{"type": "gp3"}},
	{Params: params{"Type": " IO2", "iops": "500"}},
}

type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// maybe sets a parameter in one order of n, now and then with its key in another case.
func (g generator) maybe(p params, n int, key string, values ...string) {
	if g.oneIn(n) {
		p[pick(g, key, key, key, key, strings.ToLower(key), strings.ToUpper(key))] = pick(g, values...)
	}
}

func generate(seed uint64, n int) []order {
	g, orders := generator{rand.New(rand.NewPCG(seed, 0))}, slices.Clone(fixedOrders)
	for len(orders) < n {
		o := order{Legacy: g.oneIn(8), Retain: g.oneIn(6), Block: g.oneIn(6), Params: params{}}
		o.Size = pick(g, "4Gi", "5G", "10Gi", "20Gi", "20Gi", "128Gi", "130G", "500Gi", "1Ti", "1Gi", "100Mi")
		g.speed(&o)
		g.extras(&o)
		g.format(&o)
		g.placement(&o)
		g.origin(&o)
		orders = append(orders, o)
	}
	return orders
}

func (g generator) speed(o *order) {
	diskType := pick(g, "", "", "gp3", "gp3", "gp3", "gp2", "io1", "io2", "io2", "st1", "sc1", "standard")
	if diskType != "" {
		g.maybe(o.Params, 1, "type", diskType)
	}
	if strings.HasPrefix(diskType, "s") && diskType != "standard" && !g.oneIn(5) {
		o.Size = pick(g, "125Gi", "135G", "500Gi", "1Ti") // Most sizes are too small for these.
	}
	general := diskType == "" || diskType == "gp3"
	switch provisioned := strings.HasPrefix(diskType, "io"); {
	case !provisioned && !g.oneIn(map[bool]int{true: 2, false: 10}[general]):
	case g.oneIn(2):
		g.maybe(o.Params, 1, "iops", "50", "100", "1000", "3000", "3000", "4000", "4000", "20000", "300000", "0")
	default:
		g.maybe(o.Params, 1, "iopsPerGB", "1", "10", "50", "500", "2000", "0")
	}
	if general || g.oneIn(10) {
		g.maybe(o.Params, 4, "throughput", "125", "250", "1000", "3000", "0")
	}
	g.maybe(o.Params, 4, "allowAutoIOPSPerGBIncrease", "true", "true", "false")
	g.maybe(o.Params, 6, "allowAutoIOPSIncreaseOnModify", "true", "false")
	if diskType == "io2" && g.oneIn(3) || g.oneIn(40) {
		o.Modes, o.Block = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, !g.oneIn(5)
	} else if g.oneIn(10) {
		o.Modes = []corev1.PersistentVolumeAccessMode{
			pick(g, corev1.ReadWriteOncePod, corev1.ReadWriteOncePod, corev1.ReadOnlyMany),
		}
	}
	// With a legacy class, stock makes the disk and then a PV that the API server refuses. It tries for ever and records
	// no event.
	if g.oneIn(6) && !o.Legacy {
		o.Attributes = pick(g, params{"iops": "3500"}, params{"throughput": "300"}, params{"type": "io2", "iops": "1000"},
			params{"volumeType": "gp3"},
			params{"type": "gp3", "volumeType": "gp2"}, params{"tagSpecification_9": "tier=gold"}, params{"iopspergb": "10"})
	}
}

func (g generator) extras(o *order) {
	g.maybe(o.Params, 3, "encrypted", "true", "true", "true", "false", "", "True", "yes", "ture")
	g.maybe(o.Params, 6, "kmsKeyId", customerKey, customerKey, "alias/other", "")
	g.maybe(o.Params, 12, "blockExpress", "true", "whatever")
	g.maybe(o.Params, 12, "blockAttachUntilInitialized", "true", "false")
	g.maybe(o.Params, 40, "speed", "high")
	tags := []string{
		"team=shop", "Name=mine", "empty=", "KubernetesCluster=other", "a=b=c", "owner={{ .PVCNamespace }}/{{ .PVCName }}",
		"id={{ .PVName | toLower }}",
		`first={{ .PVCName | field "-" 0 | toUpper }}`, `test={{ .PVCName | contains "case" }}`,
		`at={{ .PVCName | index "-" }}{{ .PVCName | lastIndex "e" }}`,
		`tail={{ .PVCName | substring 0 -1 }}`, "CSIVolumeNameToo=x", "spaced = out",
	}
	if g.oneIn(8) {
		tags = append(tags, "CSIVolumeName=x", "kubernetes.io/x=y", "broken={{ .Nothing }}",
			`beyond={{ .PVCName | field "-" 7 }}`, "no value")
	}
	for i, tag := range g.Perm(len(tags))[:pick(g, 0, 0, 1, 3)] {
		o.Params[fmt.Sprint("tagSpecification_", i)] = tags[tag]
	}
	if g.oneIn(6) {
		o.MountOptions = []string{"noatime", "discard"}
	}
}

func (g generator) format(o *order) {
	if g.oneIn(3) {
		o.Params[pick(g, "csi.storage.k8s.io/fstype", "csi.storage.k8s.io/fstype", "fstype", "fsType")] = pick(g, "ext4",
			"ext4", "ext4", "xfs", "xfs", "ext3", "ntfs", "btrfs", "")
	}
	if !g.oneIn(5) {
		return
	}
	g.maybe(o.Params, 3, "blockSize", "4096", "4k", "4096 -F")
	g.maybe(o.Params, 4, "inodeSize", "256")
	g.maybe(o.Params, 4, "bytesPerInode", "8192")
	g.maybe(o.Params, 4, "numberOfInodes", "1000")
	g.maybe(o.Params, 3, "ext4BigAlloc", "true", "true", "false")
	g.maybe(o.Params, 5, "ext4ClusterSize", "16384")
	g.maybe(o.Params, 4, "ext4EncryptionSupport", "true", "false")
}

func (g generator) placement(o *order) {
	zones := pick(g, []string{bed.ZoneA}, []string{zoneC, bed.ZoneA}, []string{bed.ZoneB, zoneC},
		[]string{bed.ZoneA, bed.ZoneB, zoneC})
	if g.oneIn(2) {
		o.Node = nodeIn[pick(g, zones...)]
	}
	switch {
	case o.Legacy && g.oneIn(2):
		o.Params[map[bool]string{true: "zone", false: "zones"}[len(zones) == 1]] = strings.Join(zones, ",")
	case o.Legacy && g.oneIn(2):
		o.Topologies = allowed(pick(g, corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone), zones...)
	case o.Node == "" && g.oneIn(10):
		for i, zone := range zones {
			zones[i] = ec2.ZoneID(zone)
		}
		o.Topologies = allowed(zoneIDKey, zones...)
	case g.oneIn(3):
		o.Topologies = allowed(pick(g, corev1.LabelTopologyZone, volume.EBSZoneKey), zones...)
	}
}

func (g generator) origin(o *order) {
	source := pick(g, "plain", "encrypted")
	if o.Block != g.oneIn(15) {
		source = "raw"
	}
	switch g.IntN(8) {
	case 0:
		o.Restores = source
		g.maybe(o.Params, 3, "volumeInitializationRate", "100", "300", "5")
	case 1:
		o.Clones = source
	}
	if o.Restores == "" {
		g.maybe(o.Params, 30, "volumeInitializationRate", "200")
	}
}

// objects returns the classes and the claim.
func (o order) objects(b *bed.Bed, name string) ([]client.Object, *corev1.PersistentVolumeClaim) {
	class := b.Class(name)
	claim := b.Claim(name, cmp.Or(o.Size, "10Gi"), class.Name)
	class.Parameters, class.AllowedTopologies, class.MountOptions = o.Params, o.Topologies, o.MountOptions
	objects := []client.Object{class}
	if o.Legacy {
		class.Provisioner = "kubernetes.io/aws-ebs"
	}
	if o.Retain {
		class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	}
	if o.Node != "" {
		class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
		selectNode(claim, o.Node)
	}
	if o.Attributes != nil {
		objects = append(objects, &storagev1.VolumeAttributesClass{
			ObjectMeta: class.ObjectMeta, DriverName: b.Cloud.Driver(), Parameters: o.Attributes,
		})
		claim.Spec.VolumeAttributesClassName = &class.Name
	}
	if o.Modes != nil {
		claim.Spec.AccessModes = o.Modes
	}
	if o.Block {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if o.Restores != "" {
		claim.Spec.DataSource = stock.FromSnapshot(o.Restores)
	} else if o.Clones != "" {
		claim.Spec.DataSource = stock.FromClaim(o.Clones)
	}
	return objects, claim
}

// param returns a parameter under any spelling of its key.
func (o order) param(key string) string {
	for written, value := range o.Params {
		if strings.EqualFold(written, key) {
			return value
		}
	}
	return ""
}
