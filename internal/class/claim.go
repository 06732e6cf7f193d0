package class

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// GiB is the unit of disk size in both clouds.
const GiB = 1 << 30

// IsBlock reports whether a claim asks for a raw device.
func IsBlock(claim *corev1.PersistentVolumeClaim) bool {
	return ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
}

// SizeGiB returns a claim's storage request in GiB, rounded up. If the request is too large for any cloud, the result
// is above math.MaxInt32.
func SizeGiB(claim *corev1.PersistentVolumeClaim) int64 {
	request := claim.Spec.Resources.Requests.Storage()
	if request.Cmp(*resource.NewQuantity(math.MaxInt32*GiB, resource.BinarySI)) > 0 {
		return math.MaxInt32 + 1
	}
	return max(1, (request.Value()+GiB-1)/GiB)
}

// LargestSize returns the largest disk that a StorageClass's type has, in bytes. It is math.MaxInt64 if only the
// storage system knows.
func LargestSize(sc *storagev1.StorageClass) int64 {
	_, largest := SizeRange(sc)
	return largest
}

// SizeRange returns the smallest and the largest size in bytes that a class's disks can have, as far as that is known.
func SizeRange(sc *storagev1.StorageClass) (smallest, largest int64) {
	if !slices.Contains(volume.DriversOfCloud(cloud.EBS), volume.DriverOf(sc.Provisioner)) {
		return 0, math.MaxInt64
	}
	diskType := defaultEBSType
	for _, p := range parseParameters(sc.Parameters, &Refusal{}) {
		if name := strings.ToLower(p.value); p.key == "type" && ebsTypes[name].maxGiB > 0 {
			diskType = name
		}
	}
	return ebsTypes[diskType].minGiB * GiB, ebsTypes[diskType].maxGiB * GiB
}

// Admits returns nil if the class can provision a disk for a claim, and otherwise a *Refusal. If the claim names a
// VolumeAttributesClass, apply it first by calling With. Admits does not check selectors or data sources.
func (c Class) Admits(claim *corev1.PersistentVolumeClaim) error {
	r := c.newRefusal(claim)
	size, asked := SizeGiB(claim), claim.Spec.Resources.Requests.Storage()
	if c.Driver == cloud.Cinder {
		// Whether a Cinder volume can be shared depends on its type, which only the cloud knows.
		if size > math.MaxInt32 {
			r.addf("", "no Cinder volume holds %s: ask for less", asked)
		}
		return r.orNil()
	}

	c.checkSpeed(r)
	limits := ebsTypes[c.diskType]
	switch iops := c.iopsFor(min(size, limits.maxGiB)); {
	case size < limits.minGiB || size > limits.maxGiB:
		r.addf("", "a volume of type %s holds %dGi to %dGi, not %s: change the request or the class",
			c.diskType, limits.minGiB, limits.maxGiB, asked)
	case limits.needsIOPS && c.ebs.iopsPerGiB > 0 && iops < limits.minIOPS:
		r.addf("iopsPerGB",
			"gives %d IOPS for %dGi, and type %s needs %d: ask for more space, or set allowAutoIOPSPerGBIncrease",
			iops, size, c.diskType, limits.minIOPS)
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany) {
		r.addf("", "EBS does not offer ReadOnlyMany: use ReadWriteOnce")
	}
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && (c.diskType != "io2" || !IsBlock(claim)) {
		r.addf("",
			"EBS offers ReadWriteMany only for type io2 with volumeMode Block: use ReadWriteOnce, or a shared filesystem")
	}
	if IsBlock(claim) {
		for _, option := range slices.Sorted(maps.Keys(c.ebs.format)) {
			r.addf(option, "is for a filesystem, and the claim has volumeMode Block")
		}
	}
	return r.orNil()
}

func (c Class) newRefusal(claim *corev1.PersistentVolumeClaim) *Refusal {
	return &Refusal{Subject: fmt.Sprintf("%s cannot provision claim %q", c.title, claim.Name)}
}

// Order holds the inputs for a new disk that do not come from its class.
type Order struct {
	Claim *corev1.PersistentVolumeClaim
	// Name is the PV's name.
	Name     string
	Snapshot cloud.SnapshotID
	// CloneOf is the source disk of a clone, and is otherwise zero.
	CloneOf cloud.Disk
}

// Disk returns the spec of the disk to create, without its zone and token. Its error is a *Refusal.
func (c Class) Disk(o Order) (cloud.DiskSpec, error) {
	if err := c.Admits(o.Claim); err != nil {
		return cloud.DiskSpec{}, err
	}
	r, size := c.newRefusal(o.Claim), SizeGiB(o.Claim)
	spec := cloud.DiskSpec{
		Name: o.Name, SizeGiB: int32(size), Type: c.diskType, Tags: c.tagsFor(o, r), Snapshot: o.Snapshot,
		CloneOf: o.CloneOf.ID,
	}
	if c.Driver == cloud.Cinder {
		return spec, r.orNil()
	}

	if len(spec.Tags) > maxEBSTags {
		r.addf("", "the disk would have %d tags, the stock ones included, and EC2 allows %d", len(spec.Tags), maxEBSTags)
	}
	spec.IOPS, spec.Throughput = int32(c.iopsFor(size)), c.ebs.throughput
	// A clone inherits its source's encryption, so the stock driver does not request encryption in that case.
	if inherited := o.CloneOf.Encrypted && (c.ebs.kmsKey == "" || c.ebs.kmsKey == o.CloneOf.KMSKey); !inherited {
		spec.Encrypted, spec.KMSKey = c.ebs.encrypted || c.ebs.kmsKey != "", c.ebs.kmsKey
	}
	spec.MultiAttach = slices.Contains(o.Claim.Spec.AccessModes, corev1.ReadWriteMany)
	if o.Snapshot != "" {
		spec.InitializationRate = c.ebs.initializationRate
		if !c.ebs.validInitializationRate() {
			r.addf("volumeInitializationRate", "must be from 100 to 300 MiB/s, not %d", spec.InitializationRate)
		}
	}
	return spec, r.orNil()
}

// VolumeAttributes returns the PV's volume attributes, which the stock node plugin and the attacher read.
func (c Class) VolumeAttributes(o Order) map[string]string {
	switch {
	case c.Driver == cloud.Cinder && (o.Snapshot != "" || o.CloneOf.ID != ""):
		// Without this attribute, a copy that is larger than its source keeps the source's smaller filesystem.
		return map[string]string{"cinder.csi.openstack.org/resizeRequired": "true"}
	case c.ebs.awaitInitialized:
		attributes := map[string]string{volume.AttachWhenInitialized: "true"}
		maps.Copy(attributes, c.ebs.format)
		return attributes
	default:
		return maps.Clone(c.ebs.format)
	}
}
