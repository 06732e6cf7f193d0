//go:build real

// Package openstack tests against a real Keystone, Nova and Cinder, which rig/up.sh starts in a sandbox.
package openstack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/sandbox"
)

// rigDir is where rig/up.sh keeps everything.
const rigDir = "/run/openstack"

var packages = []string{
	"python3-keystone", "python3-placement", "python3-glance", "python3-nova", "python3-cinder", "python3-pymysql",
	"rabbitmq-server", "mariadb-server-core", "mariadb-client-core",
}

func TestMain(m *testing.M) {
	if !sandbox.Inside() {
		sandbox.Exit(enter())
	}
	sandbox.Exit(run(m))
}

func enter() (int, error) {
	if err := sandbox.Install(packages...); err != nil {
		return 1, err
	}
	binary, err := sandbox.PrepareBed()
	if err != nil {
		return 1, err
	}
	return sandbox.Rerun(binary)
}

func run(m *testing.M) (int, error) {
	if err := startRig(); err != nil {
		return 1, err
	}
	code := m.Run()
	if code != 0 {
		sandbox.PrintLogs(filepath.Join(rigDir, "log", "*"), " ERROR ")
	}
	return code, nil
}

func startRig() error {
	rig, err := process.Start(exec.Command("bash", "rig/up.sh"), filepath.Join(os.TempDir(), "up.log"))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	for {
		if _, err := os.Stat(filepath.Join(rigDir, "ready")); err == nil {
			return nil
		}
		if rig.Exited() || ctx.Err() != nil {
			return fmt.Errorf("OpenStack did not start:\n%s", rig.Log())
		}
		time.Sleep(time.Second)
	}
}
