package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// versionVariable is what `moorage version` prints.
const versionVariable = "moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo.currentRelease"

// compiler builds moorage once for each platform, so that an image and an archive hold the same binary.
type compiler struct {
	version  version
	binaries map[platform][]byte
}

func newCompiler(v version) *compiler { return &compiler{version: v, binaries: map[platform][]byte{}} }

// compile returns a static binary that contains no paths from the build machine.
func (c *compiler) compile(p platform) ([]byte, error) {
	if binary, found := c.binaries[p]; found {
		return binary, nil
	}
	dir, err := os.MkdirTemp("", "moorage-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "moorage")

	flags := []string{"-ldflags=-s -w"}
	if c.version != unreleased {
		// Leave git's state out. Otherwise one new untracked file would change the image's digest, and an interrupted
		// release could not be finished.
		flags = []string{fmt.Sprintf("-ldflags=-s -w -X %s=%s", versionVariable, c.version), "-buildvcs=false"}
	}
	build := exec.Command("go", append(append([]string{"build", "-trimpath", "-o", path}, flags...), "./cmd/moorage")...)
	// The lowest instruction sets run on every node, regardless of the build machine's settings.
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch, "GOAMD64=v1", "GOARM64=v8.0")
	build.Stderr = os.Stderr
	fmt.Println("Compiling moorage for", p)
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("compiling moorage for %s: %w", p, err)
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c.binaries[p] = binary
	return binary, nil
}
