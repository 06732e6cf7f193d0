package kubelet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const (
	cgroupMounts = "/sys/fs/cgroup"
	// podMemory bounds all pods together. The kubelets and containerd stay in the caller's cgroup.
	podMemory = "2G"
)

// cgroup is the name under which the rig's pods live in every hierarchy. A kubelet removes the pod cgroups that it does
// not know, so each gets a root of its own below it.
type cgroup string

func (c cgroup) create(nodes ...string) error {
	if _, err := os.Stat(filepath.Join(cgroupMounts, "memory")); err != nil {
		return fmt.Errorf("the kubelet rig needs cgroup v1 (boot with systemd.unified_cgroup_hierarchy=0): %w", err)
	}
	for _, top := range c.tops() {
		if err := makeCgroup(top); err != nil {
			return err
		}
		for _, node := range nodes {
			if err := makeCgroup(filepath.Join(top, node)); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(cgroupMounts, "memory", string(c), "memory.limit_in_bytes"), []byte(podMemory), 0)
}

func (c cgroup) tops() (dirs []string) {
	entries, _ := os.ReadDir(cgroupMounts)
	for _, entry := range entries {
		if entry.IsDir() { // not the links to joint hierarchies
			dirs = append(dirs, filepath.Join(cgroupMounts, entry.Name(), string(c)))
		}
	}
	return dirs
}

func makeCgroup(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	// A new cpuset is empty, and takes no process.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if inherited, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil {
			if err := os.WriteFile(filepath.Join(dir, name), inherited, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// remove signals nothing. It waits for the kernel, which ends the sandbox's processes.
func (c cgroup) remove() (err error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		err = nil
		for _, top := range c.tops() {
			err = errors.Join(err, removeCgroup(top))
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.Remove(dir)
}
