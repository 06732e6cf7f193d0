package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

const beTheDemo = "MOORAGE_BE_THE_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(beTheDemo) != "" {
		main()
	}
	os.Exit(m.Run())
}

func TestExamplesWorkOnTheKeptCluster(t *testing.T) {
	d := startDemo(t, "--keep", "--cases=Node-Status,undelete")
	d.await("Press Ctrl-C")
	path, err := tools.Kubernetes(t.Context(), "kubectl")
	d.must(err)
	kubeconfig := regexp.MustCompile(`export KUBECONFIG=(\S+)`).FindStringSubmatch(d.Log())[1]
	try := func(args ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), path, args...)
		cmd.Dir, cmd.Env = "../../manifests/examples", []string{"KUBECONFIG=" + kubeconfig, "HOME=" + d.home}
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	kubectl := func(args ...string) {
		t.Helper()
		if output, err := try(args...); err != nil {
			t.Fatalf("kubectl %s: %v\n%s", strings.Join(args, " "), err, output)
		}
	}
	patience := "--timeout=" + bed.Patience.String()

	kubectl("apply", "-f", ".")
	kubectl("wait", patience, "--for=condition=Ready", "pod/legacy", "pod/share")
	kubectl("rollout", "status", patience, "deployment/database")
	kubectl("wait", patience, "--for=jsonpath={.status.phase}=Bound", "pvc/zonal")
	if output, err := try("apply", "-f", "refused"); err == nil || !strings.Contains(output, bed.ZoneA) {
		t.Errorf("a pod outside its disk's zone gave %v, want a refusal that names the zone:\n%s", err, output)
	}
	kubectl("delete", patience, "pod/share", "pvc/share")
	kubectl("wait", patience, "--for=jsonpath={.status.phase}=Available", "pv/share")

	d.Signal(os.Interrupt)
	d.expectEnd(0, "undelete  passed")
}

func TestCtrlCLeavesNothing(t *testing.T) {
	d := startDemo(t, "--cases=finished-pod")
	d.await("is Bound")
	d.Signal(os.Interrupt)
	d.expectEnd(exitInterrupted, "Interrupted")
}

func TestAFailedCaseFailsTheDemo(t *testing.T) {
	d := startDemo(t, "--cases=finished-pod")
	d.await("is Bound")
	for pid, command := range d.children() {
		if strings.Contains(command, "--mode=replace") {
			d.must(syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	d.expectEnd(exitFailed, "finished-pod  FAILED")
}

type demoRun struct {
	*process.Process
	t *testing.T
	// temp is the demo's TMPDIR, which each of its children has in its arguments.
	home, temp string
}

func startDemo(t *testing.T, args ...string) *demoRun {
	cluster.WaitForSlot(t)
	d := &demoRun{t: t, home: t.TempDir(), temp: t.TempDir()}
	moorage, err := bed.Binary()
	d.must(err)
	self, err := os.Executable()
	d.must(err)
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), beTheDemo+"=1", "TMPDIR="+d.temp, "MOORAGE_BIN="+moorage)
	d.Process, err = process.Start(cmd, filepath.Join(d.home, "output"))
	d.must(err)
	t.Cleanup(func() {
		d.Kill()
		if t.Failed() {
			t.Logf("the demo printed:\n%s", d.Log())
		}
	})
	return d
}

func (d *demoRun) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *demoRun) await(text string) {
	d.t.Helper()
	d.must(d.WaitReady(d.t.Context(), func(context.Context) error {
		if !strings.Contains(d.Log(), text) {
			return fmt.Errorf("it has not printed %q", text)
		}
		return nil
	}))
	if children := d.children(); len(children) < 5 {
		d.t.Fatalf("the demo should run a control plane and Moorage, but runs %v", children)
	}
}

func (d *demoRun) children() map[int]string {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	d.must(err)
	children := map[int]string{}
	for _, path := range paths {
		if command, err := os.ReadFile(path); err == nil && strings.Contains(string(command), d.temp+"/") {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			d.must(err)
			children[pid] = string(command)
		}
	}
	return children
}

func (d *demoRun) expectEnd(want int, text string) {
	d.t.Helper()
	code := 0
	if exit, failed := errors.AsType[*exec.ExitError](d.Wait()); failed {
		code = exit.ExitCode()
	}
	if code != want || !strings.Contains(d.Log(), text) {
		d.t.Errorf("the demo exited with %d, want %d and the words %q", code, want, text)
	}
	files, err := os.ReadDir(d.temp)
	d.must(err)
	if children := d.children(); len(children)+len(files) > 0 {
		d.t.Errorf("the demo left the processes %v and the files %v", children, files)
	}
}
