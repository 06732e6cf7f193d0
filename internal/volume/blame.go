package volume

import (
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
)

// The names of the gRPC codes that an attacher puts in an error to say that the attach would fail on any node.
const (
	TextNoDisk       = "NotFound"
	TextDiskUnusable = "FailedPrecondition"
)

var diskFaults = map[int32]string{3: "InvalidArgument", 5: TextNoDisk, 6: "AlreadyExists", 9: TextDiskUnusable}

// keyFaults are the texts that indicate a problem with a disk's encryption key. A cloud that cannot use the key often
// accepts the attach and then drops it. The last two texts are how Moorage and the stock driver report that.
var keyFaults = []string{"kms", "customerkey", "encryption key", TextAttachDropped, "but was detached"}

// TextAttachDropped is in the error of an attach that the cloud accepted, and then did not carry out.
const TextAttachDropped = "dropped it without a reason"

// BlamesDisk reports whether an attach failed because of the disk. Such a failure says nothing about the node.
func BlamesDisk(failure *storagev1.VolumeError) bool {
	for code, name := range diskFaults {
		if failure.ErrorCode != nil && *failure.ErrorCode == code || strings.Contains(failure.Message, name) {
			return true
		}
	}
	message := strings.ToLower(failure.Message)
	return slices.ContainsFunc(keyFaults, func(text string) bool { return strings.Contains(message, text) })
}
