package scrub

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// unlock gives the owner access to a directory. Before Linux 6.6 chmod follows symlinks, so it is given a descriptor.
func unlock(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), ownerAll)
}
