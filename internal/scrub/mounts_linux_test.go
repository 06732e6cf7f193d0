//go:build real

package scrub

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// TestMountsAreNotEntered needs root. Its mounts are in a namespace that ends with the test's thread.
func TestMountsAreNotEntered(t *testing.T) {
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNS))
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))

	outside, dir := tree(t, "precious"), tree(t, "data", "sub/bound/covered", "other/covered", "file")
	mount := func(source, name, kind string, flags uintptr) {
		must(t, unix.Mount(source, filepath.Join(dir, name), kind, flags, ""))
		t.Cleanup(func() { must(t, unix.Unmount(filepath.Join(dir, name), 0)) })
	}
	mount(outside, "sub/bound", "", unix.MS_BIND)
	mount(filepath.Join(outside, "precious"), "file", "", unix.MS_BIND)
	mount("tmpfs", "other", "tmpfs", 0)
	must(t, os.WriteFile(filepath.Join(dir, "other", "foreign"), nil, 0o644))

	_, err := Run(t.Context(), dir, nil)
	expectError(t, err, `sub/bound": it is a mount point`, `other": it is a mount point`, `file": it is a mount point`)
	expect(t, dir, "file", "other", "other/foreign", "sub", "sub/bound", "sub/bound/precious")

	empties(t, filepath.Join(dir, "other")) // A volume is itself a mount point.
}
