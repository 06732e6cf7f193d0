package cloud

import (
	"fmt"
	"regexp"

	"github.com/google/uuid"
)

// EBSDiskID matches the ID of an EBS volume.
var EBSDiskID = regexp.MustCompile(`^vol-[0-9a-f]{1,64}$`)

// CheckDiskID returns an error if id is not a valid disk ID for EBS or Cinder. It accepts any ID for other drivers.
func CheckDiskID(driver Driver, id DiskID) error {
	switch {
	case driver == EBS && !EBSDiskID.MatchString(string(id)):
		return fmt.Errorf("%.80q is not an EBS volume ID, which looks like vol-0123456789abcdef0", id)
	case driver == Cinder && uuid.Validate(string(id)) != nil:
		return fmt.Errorf("%.80q is not a Cinder volume ID, which is a UUID", id)
	default:
		return nil
	}
}
