package kubelet

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// keepSnapshots copies a disk's file whenever the cloud takes a snapshot. As on a real cloud, the copy lacks what a
// node has not written out yet. The cloud passes the copy's path on to each disk that is restored from the snapshot.
func (h *hypervisor) keepSnapshots() {
	h.cloud.Observe(func(call fakecloud.Call) {
		if call.Op != fakecloud.Snapshot {
			return
		}
		snapshot := filepath.Join(h.dir, "snapshot-"+rand.Text())
		if err := copyDisk(filepath.Join(h.dir, call.Disk), snapshot); err != nil {
			h.t.Errorf("taking a snapshot of disk %s: %v", call.Disk, err)
		}
		h.cloud.SetData(call.Disk, snapshot)
	})
}

func copyDisk(from, to string) error {
	if output, err := exec.Command("cp", "--sparse=always", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
