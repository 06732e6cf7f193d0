// Command image builds Moorage's container image. It needs Go and nothing else.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"moorage.dev/moorage/manifests/image/internal/oci"
)

func main() {
	name := flag.String("name", "moorage:latest", "the image's name and tag")
	arch := flag.String("arch", runtime.GOARCH, "the nodes' architecture, as GOARCH")
	output := flag.String("o", "dist/moorage-image.tar", "the file to write")
	rootfs := flag.Bool("rootfs", false, "write only the image's files, as a plain tar file, for the Dockerfile")
	flag.Parse()
	if err := run(*name, *arch, *output, *rootfs); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(name, arch, output string, rootfs bool) error {
	parsed, err := oci.ParseName(name)
	if err != nil {
		return err
	}
	binary, err := compileMoorage(arch)
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	if rootfs {
		if err := oci.WriteTar(&archive, imageFiles(binary)); err != nil {
			return err
		}
		return writeFile(output, archive.Bytes())
	}
	digest, err := oci.Image{Name: parsed, Architecture: arch, Config: config, Files: imageFiles(binary)}.Archive(&archive)
	if err != nil {
		return err
	}
	if err := writeFile(output, archive.Bytes()); err != nil {
		return err
	}
	fmt.Printf("%s holds %s for linux/%s, %s\n", output, name, arch, digest)
	return nil
}

// compileMoorage returns a static binary that contains no paths from the build machine.
func compileMoorage(arch string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "moorage-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "moorage")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, "moorage.dev/moorage/cmd/moorage")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("building moorage for linux/%s: %w", arch, err)
	}
	return os.ReadFile(path)
}

func writeFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}
