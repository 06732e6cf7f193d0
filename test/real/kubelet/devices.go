package kubelet

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// plugDevices keeps each node's /dev as Nitro and udev would, until the test ends: a disk is there while it is
// attached, under a name of the kernel's choice and a link with its ID. It has the size that the cloud gives for it.
func (h *hypervisor) plugDevices() {
	var plugging sync.WaitGroup
	h.t.Cleanup(plugging.Wait)
	plugging.Go(func() {
		loops := map[string]*os.File{}
		for h.t.Context().Err() == nil {
			for _, disk := range h.cloud.Disks() {
				if err := h.plug(disk, loops); err != nil {
					h.t.Errorf("disk %s: %v", disk.ID, err)
					return
				}
			}
			time.Sleep(20 * time.Millisecond)
		}
		for _, loop := range loops {
			loop.Close()
		}
	})
}

func (h *hypervisor) plug(disk fakecloud.Disk, loops map[string]*os.File) (err error) {
	path, size := filepath.Join(h.dir, disk.ID), int64(disk.SizeGiB)<<30
	if loops[disk.ID] == nil {
		loops[disk.ID], err = openLoop(path, size)
		if err != nil {
			return err
		}
	}
	if err := enlargeLoop(loops[disk.ID], path, size); err != nil {
		return err
	}
	var loop unix.Stat_t
	err = unix.Fstat(int(loops[disk.ID].Fd()), &loop)
	for _, n := range h.nodes {
		dev, name := fmt.Sprintf("/proc/%d/root/dev", n.process.PID()), fmt.Sprintf("nvme%dn1", unix.Minor(loop.Rdev)+1)
		link := filepath.Join(dev, "disk/by-id/nvme-Amazon_Elastic_Block_Store_"+strings.ReplaceAll(disk.ID, "-", ""))
		_, absent := os.Lstat(link)
		switch attached := slices.ContainsFunc(disk.Attachments,
			func(a fakecloud.Attachment) bool { return a.Instance == n.instance && a.Usable }); {
		case attached && absent != nil:
			err = errors.Join(err, unix.Mknod(filepath.Join(dev, name), unix.S_IFBLK|0o600, int(loop.Rdev)),
				os.Symlink("../../"+name, link))
		case !attached && absent == nil:
			err = errors.Join(err, os.Remove(link), os.Remove(filepath.Join(dev, name)))
		}
	}
	return err
}

// openLoop makes a blank disk. The kernel frees the loop device once it is closed and unmounted, however the test ends.
func openLoop(path string, size int64) (*os.File, error) {
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
		return nil, err
	}
	output, err := exec.Command("/sbin/losetup", "--find", "--show", path).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("losetup: %w: %s", err, output)
	}
	device := strings.TrimSpace(string(output))
	loop, err := os.Open(device)
	return loop, errors.Join(err, exec.Command("/sbin/losetup", "--detach", device).Run())
}

// enlargeLoop changes the device under its mounted filesystem, and leaves the filesystem to the node plugin.
func enlargeLoop(loop *os.File, path string, size int64) error {
	if file, err := os.Stat(path); err != nil || file.Size() >= size {
		return err
	}
	return errors.Join(os.Truncate(path, size), unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0))
}
