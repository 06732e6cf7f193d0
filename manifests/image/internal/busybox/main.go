// Command busybox packs the machine's static busybox as an OCI image, for the pods of the tests on real kubelets.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"moorage.dev/moorage/manifests/image/internal/oci"
)

func main() {
	name := flag.String("name", "", "the image's name")
	output := flag.String("o", "", "the file to write")
	flag.Parse()
	if err := run(*name, *output); err != nil {
		fmt.Fprintln(os.Stderr, "busybox:", err)
		os.Exit(1)
	}
}

func run(imageName, path string) error {
	const busybox = "/bin/busybox"
	name, nameErr := oci.ParseName(imageName)
	program, readErr := os.ReadFile(busybox)
	applets, listErr := exec.Command(busybox, "--list").Output()
	if err := errors.Join(nameErr, readErr, listErr); err != nil {
		return err
	}
	image := oci.Image{
		Name: name, Architecture: runtime.GOARCH, Files: []oci.File{oci.Regular("bin/busybox", 0o755, program)},
		Config: v1.ImageConfig{
			Env: []string{"PATH=/bin"}, Cmd: []string{"sh", "-c", "trap 'exit 0' TERM INT; sleep 2147483647 & wait"},
		},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			image.Files = append(image.Files, oci.Symlink("bin/"+applet, "busybox"))
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = image.Archive(file)
	return errors.Join(err, file.Close())
}
