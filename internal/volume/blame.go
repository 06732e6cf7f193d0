package volume

import (
	"strings"

	storagev1 "k8s.io/api/storage/v1"
)

// The names of the gRPC codes that an attacher puts in an error to say that another node would do no better.
const (
	TextNoDisk       = "NotFound"
	TextDiskUnusable = "FailedPrecondition"
)

var diskFaults = map[int32]string{3: "InvalidArgument", 5: TextNoDisk, 6: "AlreadyExists", 9: TextDiskUnusable}

// BlamesDisk reports whether an attach failed for the disk's sake, and so says nothing of the node.
func BlamesDisk(failure *storagev1.VolumeError) bool {
	for code, name := range diskFaults {
		if failure.ErrorCode != nil && *failure.ErrorCode == code || strings.Contains(failure.Message, name) {
			return true
		}
	}
	return false
}
