package volume

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/terminal"
)

// AnnMachineOff is set by an operator on a VolumeAttachment to confirm that its deleted machine is off. The value is
// the machine's ID. The annotation replaces the out-of-service taint once the Node is gone.
const AnnMachineOff = Prefix + "machine-off"

// maxAttachmentsInCommand limits how many VolumeAttachments one command names, so that the command fits in an event.
const maxAttachmentsInCommand = 5

// EverAttached reports whether a VolumeAttachment has ever been attached. It also checks the attachment metadata, which
// stays when drift repair resets status.attached to false.
func EverAttached(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached || len(va.Status.AttachmentMetadata) > 0
}

// VouchedOff reports whether an operator has confirmed, with AnnMachineOff, that a VolumeAttachment's machine is off.
func VouchedOff(va *storagev1.VolumeAttachment) bool {
	return va.Annotations[AnnMachineOff] != "" &&
		strings.EqualFold(va.Annotations[AnnMachineOff], va.Annotations[AnnInstance])
}

// DescribeUnconfirmedDeletion explains why a deleted machine keeps its disks, and gives the command that releases them.
// The command taints the Node. If node is nil because the Node is gone, it annotates the VolumeAttachments.
func DescribeUnconfirmedDeletion(
	machine cloud.InstanceID, node *corev1.Node, attachments ...string,
) (cause, fix string) {
	var names []string
	for _, name := range attachments[:min(len(attachments), maxAttachmentsInCommand)] {
		names = append(names, terminal.ShellWord(name))
	}
	command := fmt.Sprintf("kubectl annotate volumeattachment %s %s=%s --overwrite",
		strings.Join(names, " "), AnnMachineOff, terminal.ShellWord(string(machine)))
	if node != nil {
		command = TaintCommand(node.Name)
	}
	cause = fmt.Sprintf(
		"machine %s is deleted or being deleted, but its host has not reported it off, so it may still be running", machine)
	return cause, "Ask the cloud's administrator to power off the machine or its host. " +
		"Moving a disk before that can corrupt it. Once you are sure that the machine is off: " + command
}

// TaintCommand returns the command with which an operator declares that a node's machine is off.
func TaintCommand(node string) string {
	return fmt.Sprintf("kubectl taint node %s %s=nodeshutdown:NoExecute --overwrite",
		terminal.ShellWord(node), corev1.TaintNodeOutOfService)
}
