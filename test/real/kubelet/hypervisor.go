package kubelet

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

// diskSize is that of every file system, regardless of the size that the cloud gives for the disk.
const diskSize = "64M"

// hypervisor gives the fake cloud's disks their content. Any node could open any disk's file, so the CSI plugins ask
// here. It fails the test when a disk is about to be mounted twice, or is detached while it is mounted.
type hypervisor struct {
	url, dir string
	t        bed.T
	cloud    *ec2.Cloud
	// stockPrograms is the directory of the stock node plugin, or "" for the rig's own.
	stockPrograms string

	mu    sync.Mutex
	nodes []*node
}

func startHypervisor(b *bed.Bed) *hypervisor {
	dir, err := os.MkdirTemp("", "disks-")
	b.Must(err)
	h := &hypervisor{dir: dir, t: b.T(), cloud: b.Cloud.(*ec2.Cloud)}
	h.keepSnapshots()
	server := httptest.NewServer(h)
	h.t.Cleanup(server.Close)
	h.url = server.URL
	return h
}

func (h *hypervisor) watch(nodes []*node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.nodes = nodes
	h.cloud.Observe(func(call fakecloud.Call) {
		for _, n := range nodes {
			if call.Op == fakecloud.Detach && call.Instance == n.instance && n.hasMounted(call.Disk) {
				h.t.Errorf("P5 is broken: disk %s is detached from %s, where it is mounted", call.Disk, n.name)
			}
		}
	})
}

func (h *hypervisor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	file, err := h.open(r.FormValue("disk"), r.FormValue("instance"), r.FormValue("device"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	fmt.Fprint(w, file)
}

// open returns a disk's file, which it formats or restores from its snapshot on first use.
func (h *hypervisor) open(id, instance, device string) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	disk, _ := h.cloud.Disk(id)
	if !slices.Contains(disk.Attachments, fakecloud.Attachment{Instance: instance, Device: device, Usable: true}) {
		return "", fmt.Errorf("disk %s is not attached to %s as %q: its attachments are %+v",
			id, instance, device, disk.Attachments)
	}
	for _, n := range h.nodes {
		if n.instance != instance && n.hasMounted(id) {
			err := fmt.Errorf("P4 is broken: %s wants to mount disk %s, which is mounted on %s", instance, id, n.name)
			h.t.Errorf("%v", err)
			return "", err
		}
	}
	file := filepath.Join(h.dir, disk.ID)
	if _, err := os.Stat(file); err == nil {
		return file, nil
	}
	if disk.Source != "" {
		return file, copyDisk(h.cloud.Data(id), file)
	}
	if output, err := exec.Command("/sbin/mkfs.ext4", "-q", file, diskSize).CombinedOutput(); err != nil {
		return "", fmt.Errorf("formatting disk %s: %w: %s", id, err, output)
	}
	return file, nil
}
