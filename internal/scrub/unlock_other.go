//go:build !linux

package scrub

import "golang.org/x/sys/unix"

// unlock gives the owner access to a directory.
func unlock(parent int, name string) error {
	return unix.Fchmodat(parent, name, ownerAll, unix.AT_SYMLINK_NOFOLLOW)
}
