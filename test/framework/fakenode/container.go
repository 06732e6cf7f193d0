package fakenode

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/process"
)

// Scrub is one run of `moorage scrub`.
type Scrub struct {
	Pod *corev1.Pod
	// Volume is the name of the PersistentVolume, and Dir its directory on the pod's node.
	Volume, Dir string
	ExitCode    int
}

// Scrubs returns the finished scrubs of a PersistentVolume, oldest first.
func (f *Fleet) Scrubs(volume string) []Scrub {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.scrubs), func(s Scrub) bool { return s.Volume != volume })
}

// IsScrub reports whether a pod runs `moorage scrub`.
func IsScrub(pod *corev1.Pod) bool { return scrubArgs(&pod.Spec.Containers[0]) != nil }

func scrubArgs(c *corev1.Container) []string {
	args := slices.Concat(c.Command, c.Args)
	if len(c.Command) > 0 {
		if path.Base(args[0]) != "moorage" {
			return nil
		}
		args = args[1:]
	}
	if len(args) == 0 || args[0] != "scrub" {
		return nil
	}
	return args
}

// runContainers runs the pod's first container if it is a scrub or a sleep, and stops the worker when it ends.
func (w *worker) runContainers() {
	container := &w.pod.Spec.Containers[0]
	if args := scrubArgs(container); args != nil {
		ended, err := w.scrub(container, args)
		if err != nil {
			ended = exit{code: 128, message: err.Error()}
		}
		w.stop(ended)
		return
	}
	argv := slices.Concat(container.Command, container.Args)
	if len(argv) == 2 && argv[0] == "sleep" && w.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		if d, err := time.ParseDuration(argv[1] + "s"); err == nil && sleep(w.wanted, d) {
			w.stop(exit{})
		}
	}
}

func (w *worker) scrub(container *corev1.Container, args []string) (exit, error) {
	fleet := w.node.fleet
	scratch, err := os.MkdirTemp(fleet.options.Dir, "container-")
	if err != nil {
		return exit{}, err
	}
	defer os.RemoveAll(scratch)
	messageFile := filepath.Join(scratch, "termination-log")
	if err := os.WriteFile(messageFile, nil, 0o600); err != nil {
		return exit{}, err
	}

	run := Scrub{Pod: w.pod}
	mounts := map[string]string{container.TerminationMessagePath: messageFile}
	for _, mount := range container.VolumeMounts {
		if v := w.volumes[mount.Name]; !mount.ReadOnly {
			mounts[path.Clean(mount.MountPath)] = filepath.Join(v.dir, mount.SubPath)
			if v.persistent {
				run.Volume, run.Dir = v.pv.Name, v.dir
			}
		}
	}
	for i := range args {
		args[i], err = toHostPath(args[i], mounts)
		if err != nil {
			return exit{}, err
		}
	}

	if fleet.options.BeforeScrub != nil {
		fleet.options.BeforeScrub(run)
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(w.wanted, fleet.options.Moorage, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = scratch, []string{"GORACE=atexit_sleep_ms=0"}, &output, &output
	if err := process.Run(cmd); cmd.ProcessState == nil {
		return exit{}, err
	}
	run.ExitCode = cmd.ProcessState.ExitCode()
	if run.ExitCode < 0 {
		run.ExitCode = killed
	}
	fleet.mu.Lock()
	fleet.scrubs = append(fleet.scrubs, run)
	fleet.mu.Unlock()

	message, err := os.ReadFile(messageFile)
	if len(message) == 0 && run.ExitCode != 0 &&
		container.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		message = output.Bytes()[max(0, output.Len()-2048):]
	}
	text := string(message)
	for inside, outside := range mounts {
		text = strings.ReplaceAll(text, outside, inside)
	}
	return exit{code: int32(run.ExitCode), message: text}, err
}

// toHostPath translates a container path, given alone or as a flag's value, into a host path. The scrub does not run in
// a real container, so toHostPath refuses any path outside the container's writable mounts.
func toHostPath(arg string, mounts map[string]string) (string, error) {
	flag, value := "", arg
	if name, rest, ok := strings.Cut(arg, "="); ok && strings.HasPrefix(arg, "-") {
		flag, value = name+"=", rest
	}
	if slices.Contains(strings.Split(value, "/"), "..") {
		return "", errors.New("a fake node runs no scrub on a path with .. in it")
	}
	if !path.IsAbs(value) {
		return arg, nil
	}
	for dir := path.Clean(value); dir != "/"; dir = path.Dir(dir) {
		if host, ok := mounts[dir]; ok {
			return flag + host + strings.TrimPrefix(path.Clean(value), dir), nil
		}
	}
	return "", fmt.Errorf("%s is not on a volume that the container mounts for writing", value)
}
