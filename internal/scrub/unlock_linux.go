package scrub

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// grantOwnerAccess gives the owner access to a directory. Before Linux 6.6, chmod always follows symlinks, so the
// directory is opened with O_NOFOLLOW and changed through its file descriptor.
func grantOwnerAccess(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), ownerAll)
}
