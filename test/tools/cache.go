// Package tools finds the pinned programs that tests run, and installs them on first use in a cache outside the
// checkout: $MOORAGE_TOOLS, else moorage/ in the user's cache directory. Any number of processes may share the cache.
package tools

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"moorage.dev/moorage/test/framework/process"
)

// CacheDir returns the directory of the cache.
func CacheDir() (string, error) {
	if dir := os.Getenv("MOORAGE_TOOLS"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "moorage"), err
}

// cached returns the cache's directory of that name, which install fills once. Conda prefixes cannot be moved, so a
// marker rather than a rename tells a finished install from an interrupted one.
func cached(name string, install func(dir string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	marker := filepath.Join(dir, ".complete")
	if exists(marker) {
		return dir, nil
	}
	unlock, err := Lock(name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(marker) {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "Installing %s (once)\n", dir)
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := install(dir); err != nil {
		return "", fmt.Errorf("installing %s: %w", name, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// Root returns the top directory of the checkout.
func Root() (string, error) {
	_, source, _, _ := runtime.Caller(0)
	workDir, _ := os.Getwd() // for a build with -trimpath
	for _, dir := range []string{source, workDir} {
		for ; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
			if exists(filepath.Join(dir, etcdModule, "go.mod")) {
				return dir, nil
			}
		}
	}
	return "", errors.New("cannot find Moorage's checkout: run this from inside it")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// run runs an installer, and shows its output only if it fails.
func run(cmd *exec.Cmd) error {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := process.Run(cmd); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &output)
	}
	return nil
}
