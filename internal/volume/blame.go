package volume

import (
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
)

// The names of the gRPC codes that an attacher puts in an error to say that another node would do no better.
const (
	TextNoDisk       = "NotFound"
	TextDiskUnusable = "FailedPrecondition"
)

var diskFaults = map[int32]string{3: "InvalidArgument", 5: TextNoDisk, 6: "AlreadyExists", 9: TextDiskUnusable}

// keyFaults are how a disk's encryption key shows in an error. A cloud that cannot use the key often just accepts the
// attach and drops it, which the last two are Moorage's and the stock driver's words for.
var keyFaults = []string{"kms", "customerkey", "encryption key", TextAttachDropped, "but was detached"}

// TextAttachDropped is in the error of an attach that the cloud accepted, and then did not carry out.
const TextAttachDropped = "dropped it without a reason"

// BlamesDisk reports whether an attach failed for the disk's sake, and so says nothing of the node.
func BlamesDisk(failure *storagev1.VolumeError) bool {
	for code, name := range diskFaults {
		if failure.ErrorCode != nil && *failure.ErrorCode == code || strings.Contains(failure.Message, name) {
			return true
		}
	}
	message := strings.ToLower(failure.Message)
	return slices.ContainsFunc(keyFaults, func(text string) bool { return strings.Contains(message, text) })
}
