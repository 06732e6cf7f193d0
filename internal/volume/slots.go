package volume

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
)

// AnnSlots is the Node annotation for how many of a driver's disks the cluster can attach there: the machine's real
// limit, less its root disk and whatever was attached from outside. What is free is that, less its VolumeAttachments.
// A count of free slots would change with every attach, and always be late.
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

// RefusedAsFull reports whether an attachment waits because its machine had no free slot.
func RefusedAsFull(va *storagev1.VolumeAttachment) bool {
	switch failure := va.Status.AttachError; {
	case va.Status.Attached || failure == nil:
		return false
	case failure.ErrorCode != nil:
		return *failure.ErrorCode == CodeNodeFull
	default:
		// An error repeats the disk's ID, and that of an inline disk is any text that a tenant likes.
		inline := DiskOfSpec(va.Spec.Source.InlineVolumeSpec)
		return strings.Contains(failure.Message, TextNodeFull) && !strings.Contains(inline.Handle, TextNodeFull)
	}
}
