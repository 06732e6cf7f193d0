package volume

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
)

// AnnSlots returns the key of the Node annotation that says how many of a driver's disks the cluster can attach to the
// node. The value is the machine's real limit, minus its root disk and any disks attached outside Kubernetes. Subtract
// the node's VolumeAttachments to get the free slots. Moorage does not publish the free slots, because that count
// changes with every attach and would always be stale.
func AnnSlots(driver cloud.Driver) string { return Prefix + "slots." + string(driver) }

// Slots returns what the reconciler published under AnnSlots.
func Slots(node *corev1.Node, driver cloud.Driver) (slots int, known bool) {
	slots, err := strconv.Atoi(node.Annotations[AnnSlots(driver)])
	return slots, err == nil && slots >= 0
}

// An attacher reports a full machine as gRPC's ResourceExhausted. Older API servers drop the code and keep only the
// text.
const (
	CodeNodeFull int32 = 8
	TextNodeFull       = "ResourceExhausted"
)

// RefusedAsFull reports whether a VolumeAttachment's last attach failed because the machine had no free slot.
func RefusedAsFull(va *storagev1.VolumeAttachment) bool {
	switch failure := va.Status.AttachError; {
	case va.Status.Attached || failure == nil:
		return false
	case failure.ErrorCode != nil:
		return *failure.ErrorCode == CodeNodeFull
	default:
		// The error message includes the disk's ID, and a tenant can use any text as the ID of an inline disk.
		inline := DiskOfSpec(va.Spec.Source.InlineVolumeSpec)
		return strings.Contains(failure.Message, TextNodeFull) && !strings.Contains(inline.Handle, TextNodeFull)
	}
}
