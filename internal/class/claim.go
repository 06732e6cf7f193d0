package class

import (
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
)

// GiB is the unit in which both clouds make disks.
const GiB = 1 << 30

// VolumeName is the stock name of a claim's PV, and of its disk.
func VolumeName(claim types.UID) string { return "pvc-" + string(claim) }

// IsBlock reports whether a claim asks for a raw device.
func IsBlock(claim *corev1.PersistentVolumeClaim) bool {
	return ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
}

// SizeGiB is a claim's request, rounded up. One that is too large for any cloud comes out above math.MaxInt32.
func SizeGiB(claim *corev1.PersistentVolumeClaim) int64 {
	request := claim.Spec.Resources.Requests.Storage()
	if request.Cmp(*resource.NewQuantity(math.MaxInt32*GiB, resource.BinarySI)) > 0 {
		return math.MaxInt32 + 1
	}
	return max(1, (request.Value()+GiB-1)/GiB)
}

// Admits returns nil if the class can make a disk for a claim, and otherwise a *Refusal. If the claim names a
// VolumeAttributesClass, apply that first. Selectors and data sources are not looked at.
func (c Class) Admits(claim *corev1.PersistentVolumeClaim) error {
	r := c.refusalOf(claim)
	size, asked := SizeGiB(claim), claim.Spec.Resources.Requests.Storage()
	if c.Driver == cloud.Cinder {
		// Whether a Cinder volume can be shared depends on its type, which only the cloud knows.
		if size > math.MaxInt32 {
			r.addf("", "no Cinder volume holds %s: ask for less", asked)
		}
		return r.orNil()
	}

	limits := ebsTypes[c.diskType]
	switch iops := c.iopsFor(min(size, limits.maxGiB)); {
	case size < limits.minGiB || size > limits.maxGiB:
		r.addf("", "a volume of type %s holds %dGi to %dGi, not %s: change the request or the class", c.diskType, limits.minGiB, limits.maxGiB, asked)
	case iops == 0 && limits.needsIOPS:
		r.addf("", "type %s needs the parameter iops or iopsPerGB", c.diskType)
	case iops > 0 && iops < limits.minIOPS:
		r.addf("iopsPerGB", "gives %d IOPS for %dGi, and type %s needs %d: ask for more space, or set allowAutoIOPSPerGBIncrease",
			iops, size, c.diskType, limits.minIOPS)
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany) {
		r.addf("", "EBS does not offer ReadOnlyMany: use ReadWriteOnce")
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && (c.diskType != "io2" || !IsBlock(claim)) {
		r.addf("", "EBS offers ReadWriteMany only for type io2 with volumeMode Block: use ReadWriteOnce, or a shared filesystem")
	}
	if IsBlock(claim) {
		for _, option := range slices.Sorted(maps.Keys(c.ebs.format)) {
			r.addf(option, "is for a filesystem, and the claim has volumeMode Block")
		}
	}
	return r.orNil()
}

func (c Class) refusalOf(claim *corev1.PersistentVolumeClaim) *Refusal {
	return &Refusal{Subject: fmt.Sprintf("%s cannot provision claim %q", c.title, claim.Name)}
}

// Order is what a disk needs beyond its class.
type Order struct {
	Claim     *corev1.PersistentVolumeClaim
	ClusterID string
	// ExtraTags give way to the class's own.
	ExtraTags []Tag
	Snapshot  cloud.SnapshotID
	CloneOf   cloud.DiskID
}

func (o Order) hasSource() bool { return o.Snapshot != "" || o.CloneOf != "" }

// Disk returns the disk to make, but for its zone and token. Its error is a *Refusal.
func (c Class) Disk(o Order) (cloud.DiskSpec, error) {
	if err := c.Admits(o.Claim); err != nil {
		return cloud.DiskSpec{}, err
	}
	n := names{PVCName: o.Claim.Name, PVCNamespace: o.Claim.Namespace, PVName: VolumeName(o.Claim.UID)}
	size := SizeGiB(o.Claim)
	spec := cloud.DiskSpec{
		Name: n.PVName, SizeGiB: int32(size), Type: c.diskType, Tags: c.stockTags(n, o.ClusterID), Snapshot: o.Snapshot, CloneOf: o.CloneOf,
	}
	r := c.refusalOf(o.Claim)
	for _, tag := range slices.Concat(o.ExtraTags, c.tags) {
		value, err := tag.valueFor(c.Driver, n)
		if err != nil {
			r.addf("", "tag %q: %v", tag.key, err)
		}
		spec.Tags[tag.key] = value
	}
	if c.Driver == cloud.Cinder {
		return spec, r.orNil()
	}

	if len(spec.Tags) > maxEBSTags {
		r.addf("", "the disk would have %d tags, the stock ones included, and EC2 allows %d", len(spec.Tags), maxEBSTags)
	}
	spec.IOPS, spec.Throughput = int32(c.iopsFor(size)), c.ebs.throughput
	spec.Encrypted, spec.KMSKey = c.ebs.encrypted || c.ebs.kmsKey != "", c.ebs.kmsKey
	spec.MultiAttach = slices.Contains(o.Claim.Spec.AccessModes, corev1.ReadWriteMany)
	if o.Snapshot != "" {
		spec.InitializationRate = c.ebs.initializationRate
	}
	return spec, r.orNil()
}

// VolumeAttributes returns what the stock node plugin must find on the PV.
func (c Class) VolumeAttributes(o Order) map[string]string {
	if c.Driver == cloud.Cinder && o.hasSource() {
		// Without it, a copy that is larger than its source keeps the small filesystem.
		return map[string]string{"cinder.csi.openstack.org/resizeRequired": "true"}
	}
	return maps.Clone(c.ebs.format)
}

// AwaitsInitialization reports whether the disk must have all of its source's blocks before anybody uses it.
func (c Class) AwaitsInitialization(o Order) bool { return c.ebs.awaitInitialized && o.hasSource() }
