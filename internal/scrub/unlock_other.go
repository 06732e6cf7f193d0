//go:build !linux

package scrub

import "golang.org/x/sys/unix"

// grantOwnerAccess gives the owner access to a directory.
func grantOwnerAccess(parent int, name string) error {
	return unix.Fchmodat(parent, name, ownerAll, unix.AT_SYMLINK_NOFOLLOW)
}
