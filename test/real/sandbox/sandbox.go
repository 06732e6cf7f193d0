// Package sandbox runs a test binary in Linux namespaces of its own, so that a rig of real servers can use its usual
// ports and paths, can reach nothing but loopback, and ends with the tests however they end. It needs root.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"moorage.dev/moorage/test/framework/process"
)

const insideVariable = "MOORAGE_SANDBOX"

// Mark is the environment entry without which the rigs' scripts refuse to run.
const Mark = insideVariable + "=1"

// The shell stays as process 1 and reaps orphans. When it ends, the kernel ends every other process of the sandbox.
const initScript = `ip link set lo up && mount --no-mtab -t tmpfs tmpfs /run && "$@"; exit $?`

// Inside reports whether this process runs in the sandbox.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Rerun runs this test binary again in a new sandbox, with more environment variables, and returns its exit code.
// There, /run is empty and private. Anything that needs the network must have been done before.
func Rerun(env ...string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 1, err
	}
	tmp, err := os.MkdirTemp("", "moorage-real-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(tmp)

	// A signal ends the sandbox and not this program, which still has to clean up.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGQUIT)
	defer stop()
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat(
		[]string{
			"--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc", "sh", "-c",
			initScript, "init", self,
		},
		os.Args[1:])...)
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasSuffix(name, "_PROXY") || strings.HasPrefix(name, "OS_") || strings.HasPrefix(name, "AWS_")
	})
	cmd.Env = slices.Concat(inherited, []string{Mark, "TMPDIR=" + tmp, "GOPROXY=off"}, env)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	err = process.Run(cmd)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1), nil
	}
	if err != nil {
		return 1, fmt.Errorf("starting the sandbox: %w", err)
	}
	return 0, nil
}

// Exit ends a TestMain.
func Exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = max(code, 1)
	}
	os.Exit(code)
}

// PrintLogs prints the last lines that hold some text from each file that matches a pattern, since the files end with
// the sandbox.
func PrintLogs(pattern, text string) {
	const keep = 25
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(content))),
			func(line string) bool { return !strings.Contains(line, text) })
		if len(lines) > 0 {
			fmt.Printf("== %s\n%s", path, strings.Join(lines[max(0, len(lines)-keep):], ""))
		}
	}
}
