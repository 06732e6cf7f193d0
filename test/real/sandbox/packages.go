package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"moorage.dev/moorage/test/tools"
)

// noServices is the file by which Debian lets an administrator keep packages from starting their servers.
const noServices = "/usr/sbin/policy-rc.d"

// Install installs those of the Debian packages that are missing, and what the sandbox itself needs.
func Install(packages ...string) error {
	if os.Geteuid() != 0 {
		return errors.New("this test installs Debian packages and makes namespaces: " +
			"run it as root, on a machine that you can throw away")
	}
	unlock, err := tools.Lock("apt")
	if err != nil {
		return err
	}
	defer unlock()
	missing := slices.DeleteFunc(append([]string{"iproute2", "util-linux", "mount"}, packages...), installed)
	if len(missing) == 0 {
		return nil
	}
	fmt.Fprintln(os.Stderr, "Installing", strings.Join(missing, " "))

	if _, err := os.Stat(noServices); errors.Is(err, os.ErrNotExist) {
		if err := os.WriteFile(noServices, []byte("#!/bin/sh\nexit 101\n"), 0o755); err != nil {
			return err
		}
		defer os.Remove(noServices)
	}
	// One list that cannot be fetched fails the update, and may not be needed.
	updateErr := apt("update")
	if err := apt(append([]string{"install", "--yes", "--no-install-recommends"}, missing...)...); err != nil {
		return errors.Join(updateErr, err)
	}
	return nil
}

func installed(name string) bool {
	status, _ := exec.Command("dpkg-query", "--show", "--showformat=${db:Status-Status}", name).Output()
	return string(status) == "installed"
}

func apt(args ...string) error {
	cmd := exec.Command("apt-get",
		append([]string{"-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Acquire::Retries=3"}, args...)...)
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s (the rigs are written for Debian 12): %w\n%s", cmd, err, output)
	}
	return nil
}
