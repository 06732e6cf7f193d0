package volume

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"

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
