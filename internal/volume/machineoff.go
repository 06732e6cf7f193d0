package volume

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
)

// AnnMachineOff is set by an operator on a VolumeAttachment, to the ID of its deleted machine, to vouch that the
// machine is off. It stands in for the out-of-service taint once the Node is gone.
const AnnMachineOff = Prefix + "machine-off"

// mostNamed is how many VolumeAttachments one command names, so that it fits in an event.
const mostNamed = 5

// EverAttached relies on the metadata, which stays when drift turns attached off again.
func EverAttached(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached || len(va.Status.AttachmentMetadata) > 0
}

// VouchedOff reports whether an operator has vouched that the machine which an attachment was sent to is off.
func VouchedOff(va *storagev1.VolumeAttachment) bool {
	return va.Annotations[AnnMachineOff] != "" &&
		strings.EqualFold(va.Annotations[AnnMachineOff], va.Annotations[AnnInstance])
}

// DescribeUnconfirmedDeletion says why a deleted machine keeps its disks, and how to end that. Node is nil if it is
// gone, and the way out is then to annotate the attachments.
func DescribeUnconfirmedDeletion(machine cloud.InstanceID, node *corev1.Node, attachments ...string) string {
	command := fmt.Sprintf("kubectl annotate volumeattachment %s %s=%s --overwrite",
		strings.Join(attachments[:min(len(attachments), mostNamed)], " "), AnnMachineOff, machine)
	if node != nil {
		command = fmt.Sprintf("kubectl taint node %s %s=nodeshutdown:NoExecute --overwrite",
			node.Name, corev1.TaintNodeOutOfService)
	}
	return fmt.Sprintf(
		"machine %s is deleted or being deleted, but its host has not reported it off, so it may still be running. "+
			"Ask the cloud's administrator to power off the machine or its host. Moving a disk before that can corrupt it. "+
			"Once you are sure that the machine is off: %s", machine, command)
}
