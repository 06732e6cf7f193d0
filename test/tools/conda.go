package tools

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrNoConda means that no installer for conda-forge packages is on PATH.
var ErrNoConda = errors.New("none of micromamba, mamba and conda is on PATH")

// Conda installs conda-forge packages, each given as NAME or NAME=VERSION, and returns the directory of their programs.
func Conda(ctx context.Context, packages ...string) (string, error) {
	dir, err := cached(strings.ReplaceAll(strings.Join(packages, "_"), "=", "-"), func(dir string) error {
		for _, name := range []string{"micromamba", "mamba", "conda"} {
			if installer, err := exec.LookPath(name); err == nil {
				args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
				return run(exec.CommandContext(ctx, installer, append(args, packages...)...))
			}
		}
		return ErrNoConda
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "bin"), nil
}
