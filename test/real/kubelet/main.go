package kubelet

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/sandbox"
	"moorage.dev/moorage/test/stock"
	"moorage.dev/moorage/test/tools"
)

// The images that every node has. Their host is localhost, so that not even a miss names another machine.
const (
	// MoorageImage is what `make image` builds.
	MoorageImage = "localhost/moorage:rig"
	// BusyboxImage waits for SIGTERM unless it is given a command.
	BusyboxImage = "localhost/busybox:rig"
)

// How the program outside the sandbox tells the one inside what it has prepared.
const filesVariable, cgroupVariable = "MOORAGE_RIG_FILES", "MOORAGE_RIG_CGROUP"

var packages = []string{"containerd", "runc", "containernetworking-plugins", "busybox-static", "e2fsprogs", "xfsprogs"}

// Main is the TestMain of a package that calls Start. It installs and builds what the nodes need, runs the tests in a
// sandbox, and then removes all that it made.
func Main(run func() int) {
	if sandbox.Inside() {
		os.Exit(run())
	}
	sandbox.Exit(enter())
}

func enter() (code int, err error) {
	files, err := os.MkdirTemp("", "moorage-kubelet-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(files)
	if err := sandbox.Install(packages...); err != nil {
		return 1, err
	}
	if err := build(files); err != nil {
		return 1, err
	}
	if err := stock.Prepare(); err != nil {
		return 1, err
	}
	binary, err := sandbox.PrepareBed()
	if err != nil {
		return 1, err
	}

	group := cgroup("moorage-rig-" + rand.Text()[:10])
	defer func() { err = errors.Join(err, group.remove()) }()
	if err := group.create(Node1, Node2); err != nil {
		return 1, err
	}
	return sandbox.Rerun(binary, filesVariable+"="+files, cgroupVariable+"="+string(group))
}

func build(files string) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	builder := filepath.Join(root, "manifests/release")
	for _, args := range [][]string{
		{"-C", builder, "run", ".", "-name", MoorageImage, "-o", filepath.Join(files, "moorage.tar"), "image"},
		{"-C", builder, "run", "./internal/busybox", "-name", BusyboxImage, "-o", filepath.Join(files, "busybox.tar")},
		{"-C", filepath.Join(root, "test/real/kubelet/plugin"), "build", "-o", filepath.Join(files, "plugin"), "."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Stderr = os.Stderr
		if err := process.Run(cmd); err != nil {
			return fmt.Errorf("%s: %w", cmd, err)
		}
	}
	return nil
}
