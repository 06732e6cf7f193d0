package bed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

// Binary returns the path of the moorage under test: $MOORAGE_BIN, else one built from this checkout, with the race
// detector if this program has it.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("MOORAGE_BIN"); path != "" {
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("MOORAGE_BIN must be the absolute path of a built moorage: %w", err)
		}
		return filepath.Abs(path)
	}
	root, err := tools.Root()
	if err != nil {
		return "", err
	}
	path, race := filepath.Join(root, "bin", "moorage"), "-race=false"
	if info, ok := debug.ReadBuildInfo(); ok &&
		slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		path, race = filepath.Join(root, "bin", "race", "moorage"), "-race"
	}
	unlock, err := tools.Lock(fmt.Sprintf("build-%.4x", sha256.Sum256([]byte(path))))
	if err != nil {
		return "", err
	}
	defer unlock()
	var output strings.Builder
	build := exec.Command("go", "build", race, "-o", path, "./cmd/moorage")
	build.Dir, build.Stdout, build.Stderr = root, &output, &output
	if err := process.Run(build); err != nil {
		return "", fmt.Errorf("building moorage: %w\n%s", err, &output)
	}
	return path, nil
})

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Says reports whether the command printed all of these texts, wherever its lines were wrapped.
func (r Result) Says(texts ...string) bool { return Says(r.Stdout+r.Stderr, texts...) }

// Says reports whether an output has all of these texts, wherever its lines were wrapped.
func Says(output string, texts ...string) bool {
	unwrapped := Unwrap(output)
	return !slices.ContainsFunc(texts, func(text string) bool {
		return !strings.Contains(output, text) && !strings.Contains(unwrapped, text)
	})
}

// Unwrap returns an output as one line, with one space between its words.
func Unwrap(output string) string { return strings.Join(strings.Fields(output), " ") }

// Command runs moorage to its end. It finds the cluster, as an administrator, through KUBECONFIG.
func (b *Bed) Command(args ...string) Result {
	b.t.Helper()
	return b.CommandOf("", args...)
}

// CommandOf is Command for another build. An empty path means the one under test.
func (b *Bed) CommandOf(binary string, args ...string) Result {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), CommandPatience)
	defer cancel()
	cmd, err := b.command(ctx, binary, b.Cluster.Kubeconfig, args)
	b.Must(err)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := process.Run(cmd); cmd.ProcessState == nil || ctx.Err() != nil {
		b.t.Fatalf("moorage %s: %v\n%s",
			strings.Join(args, " "), errors.Join(err, ctx.Err()), stdout.String()+stderr.String())
	}
	if report := raceIn(stderr.String()); report != "" {
		b.t.Errorf("moorage %s: %s", strings.Join(args, " "), report)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Expect runs a command, and fails the test unless it ends with that code and prints each of the texts.
func (b *Bed) Expect(code int, args []string, texts ...string) Result {
	b.t.Helper()
	r := b.Command(args...)
	if r.ExitCode != code || !r.Says(texts...) {
		b.t.Fatalf("moorage %s: want the code %d and %q, and got %d:\n%s%s",
			strings.Join(args, " "), code, texts, r.ExitCode, r.Stdout, r.Stderr)
	}
	return r
}

// Tool runs helm or kubectl as an administrator, from the root of the checkout, and returns all that it printed.
func (b *Bed) Tool(name string, args ...string) string {
	b.t.Helper()
	program, err := tools.Helm(b.t.Context())
	if name != "helm" {
		program, err = tools.Kubernetes(b.t.Context(), name)
	}
	b.Must(err)
	var output strings.Builder
	cmd := exec.CommandContext(b.t.Context(), program, args...)
	cmd.Env = []string{"HOME=" + b.Cluster.Dir, "KUBECONFIG=" + b.Cluster.Kubeconfig}
	cmd.Stdout = &output
	cmd.Stderr = &output
	cmd.Dir, err = tools.Root()
	b.Must(err)
	if err := process.Run(cmd); err != nil {
		b.t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, &output)
	}
	return output.String()
}

// command inherits no environment, so no real credentials or endpoints can reach Moorage.
func (r *rig) command(ctx context.Context, binary, kubeconfig string, args []string) (*exec.Cmd, error) {
	own, err := Binary()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, cmp.Or(binary, own), args...)
	cmd.Dir = r.Cluster.Dir
	cmd.Env = []string{
		"HOME=" + r.Cluster.Dir, "KUBECONFIG=" + kubeconfig, "AWS_EC2_METADATA_DISABLED=true", "GORACE=atexit_sleep_ms=0",
	}
	if r.Cloud != nil {
		cmd.Env = append(cmd.Env, r.Cloud.Env()...)
	}
	cmd.Env = append(cmd.Env, r.options.Env...)
	return cmd, nil
}

// raceIn returns the race detector's first report in a log, if there is one.
func raceIn(log string) string {
	start := strings.Index(log, "WARNING: DATA RACE")
	if start < 0 {
		return ""
	}
	report, _, _ := strings.Cut(log[start:], "==================")
	return report
}
