package scrub

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree returns a new directory with these files in it.
func tree(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, file := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, file)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, file), nil, 0o644))
	}
	return dir
}

func expect(t *testing.T, dir string, want ...string) {
	t.Helper()
	var got []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		got = append(got, path)
		return err
	}))
	if !slices.Equal(got[1:], want) {
		t.Errorf("the directory holds %q, want %q", got[1:], want)
	}
}

func expectError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got the error %v, want one with %q", err, text)
		}
	}
}

func empties(t *testing.T, dir string) int64 {
	t.Helper()
	removed, err := Run(t.Context(), dir, nil)
	must(t, err)
	expect(t, dir)
	return removed
}

// misbehave gives the removal of some names a result of its own.
func misbehave(t *testing.T, result func(name string) error) {
	unlinkat = func(dir int, name string, flags int) error {
		if err := result(name); err != nil {
			return err
		}
		return unix.Unlinkat(dir, name, flags)
	}
	t.Cleanup(func() { unlinkat = unix.Unlinkat })
}

func TestOddNamesAndKinds(t *testing.T) {
	dir := tree(t, ".hidden", "..data/x", "...", "-rf", " ", "a\nb", "*", "$(x)", `back\slash`, "日本語/é", "\x1b[2J",
		strings.Repeat("n", 255))
	must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	must(t, os.Mkdir(filepath.Join(dir, "empty"), 0o755))
	_ = os.WriteFile(filepath.Join(dir, "\xff\xfe"), nil, 0o644) // APFS has no such names.
	if removed := empties(t, dir+"/"); removed < 16 {
		t.Errorf("counted %d entries, want at least 16", removed)
	}
	if removed := empties(t, dir); removed != 0 {
		t.Errorf("counted %d entries in an empty directory", removed)
	}
}

func TestLinksAreNotFollowed(t *testing.T) {
	outside, dir := tree(t, "precious"), tree(t, "sub/file")
	for name, target := range map[string]string{
		"dir": outside, "sub/file-link": filepath.Join(outside, "precious"), "dangling": "nowhere", "loop": "loop",
		"sub/up": "..",
	} {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	must(t, os.Link(filepath.Join(outside, "precious"), filepath.Join(dir, "hard")))
	empties(t, dir)
	expect(t, outside, "precious")
}

func TestDirectorySwappedForALinkIsNotFollowed(t *testing.T) {
	outside, dir := tree(t, "precious"), tree(t)
	must(t, os.Symlink(outside, filepath.Join(dir, "swapped")))
	misbehave(t, func(name string) error {
		if name == "swapped" {
			return unix.ENOTEMPTY // as it was a moment ago
		}
		return nil
	})
	_, err := Run(t.Context(), dir, nil)
	expectError(t, err, "swapped")
	expect(t, outside, "precious")
}

// The root directory is only ever given to check, which changes nothing.
func TestCheckRefuses(t *testing.T) {
	dir := tree(t, "file", "sub/file")
	must(t, os.Symlink("sub", filepath.Join(dir, "link")))
	for path, want := range map[string]string{
		"/": "root directory", "//": "root directory", "/.": "root directory", "/usr/..": "root directory",
		"/../": "root directory",
		"":     "empty", dir + "/missing": "no such file", dir + "/file": "not a directory",
		dir + "/link": "symlink", dir + "/link/": "symlink", dir + "/link/./": "symlink",
	} {
		_, err := checkScrubbable(trimDirSuffix(path))
		expectError(t, err, want)
	}
}

func TestUnreadableDirectories(t *testing.T) {
	if os.Geteuid() == 0 { // No mode stops root.
		const nobody = 65534
		must(t, syscall.Seteuid(nobody))
		t.Cleanup(func() { must(t, syscall.Seteuid(0)) })
	}
	dir := tree(t, "none/inner/file", "read-only/file", "unsearchable/file", "write-only/file")
	for _, locked := range []struct {
		path string
		mode fs.FileMode
	}{{"none/inner", 0}, {"none", 0}, {"read-only", 0o555}, {"unsearchable", 0o600}, {"write-only", 0o300}, {"", 0o555}} {
		must(t, os.Chmod(filepath.Join(dir, locked.path), locked.mode))
	}
	empties(t, dir)
	if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o555 {
		t.Errorf("the directory itself is now %v (%v), want its mode kept", info.Mode(), err)
	}
}

// deepen makes a chain of directories far longer than any path, with a file beside each.
func deepen(t *testing.T, dir string, depth int, last string) {
	t.Helper()
	root, err := os.OpenRoot(dir)
	must(t, err)
	for range depth {
		must(t, root.WriteFile("file", nil, 0o644))
		must(t, root.Mkdir("down", 0o755))
		below, err := root.OpenRoot("down")
		must(t, err)
		must(t, root.Close())
		root = below
	}
	must(t, root.WriteFile(last, nil, 0o644))
	must(t, root.Close())
}

func TestDeepTreeNeedsFewDescriptors(t *testing.T) {
	const depth = 2000
	dir := tree(t)
	deepen(t, dir, depth, "bottom")
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 2 * maxOpenLevels, Max: limit.Max}))
	t.Cleanup(func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) })
	if removed := empties(t, dir); removed != 2*depth+1 {
		t.Errorf("counted %d entries, want %d", removed, 2*depth+1)
	}
}

func TestMovedDirectoryDoesNotLeadOutside(t *testing.T) {
	outside, dir := tree(t, "precious"), tree(t)
	deepen(t, dir, 2*maxOpenLevels, "bottom")
	misbehave(t, func(name string) error {
		if name == "bottom" {
			must(t, os.Rename(filepath.Join(dir, "down", "down"), filepath.Join(outside, "moved")))
		}
		return nil
	})
	_, err := Run(t.Context(), dir, nil)
	expectError(t, err, "was moved")
	_, err = os.Stat(filepath.Join(outside, "precious"))
	must(t, err)
}

func TestWideDirectory(t *testing.T) {
	var files []string
	for i := range 2 * batchSize {
		files = append(files, fmt.Sprint("file", i), fmt.Sprint("dir", i, "/file"))
	}
	empties(t, tree(t, files...))
}

func TestUndeletableSnapshotDirectory(t *testing.T) {
	misbehave(t, func(name string) error {
		if name == "hourly\n" {
			return unix.EROFS
		}
		return nil
	})
	dir := tree(t, ".snapshot/hourly\n", "data", "sub/.snapshot/other")
	_, err := Run(t.Context(), dir, nil)
	expectError(t, err, fmt.Sprintf("%q", dir+"/.snapshot/hourly\n"), "read-only file system")
	expect(t, dir, ".snapshot", ".snapshot/hourly\n")

	dir = tree(t, ".snapshot/hourly\n", "data", "sub/.snapshot/other")
	_, err = Run(t.Context(), dir, []string{".snapshot"})
	must(t, err)
	expect(t, dir, ".snapshot", ".snapshot/hourly\n")
}

func TestFailuresAreBounded(t *testing.T) {
	// ENOENT is an entry that is listed, but cannot be named, as with a wrong character set on SMB.
	for _, cause := range []error{unix.EACCES, unix.EPERM, unix.ENOENT} {
		misbehave(t, func(string) error { return cause })
		_, err := Run(t.Context(), tree(t, strings.Split("a b c d e f g h", " ")...), nil)
		expectError(t, err, "cannot remove", cause.Error(), "gave up after 5")
	}
}

func TestFileMadeDuringTheScrubIsRemoved(t *testing.T) {
	dir := tree(t, "first")
	misbehave(t, func(name string) error {
		if name == "first" {
			return os.WriteFile(filepath.Join(dir, "late"), nil, 0o644)
		}
		return nil
	})
	empties(t, dir)
}

func TestStoppedScrubFails(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Run(ctx, tree(t, "data"), nil)
	expectError(t, err, "stopped")
}

func TestSkipNames(t *testing.T) {
	names, err := SkipNames([]string{" .snapshot/ ", "./lost+found", "", "My Files\r\n"})
	if want := []string{".snapshot", "lost+found", "My Files"}; err != nil || !slices.Equal(names, want) {
		t.Errorf("got %q, %v, want %q", names, err, want)
	}
	for _, name := range []string{"/", ".", "..", "a/b", "/scrub/a", "*.bak", "a,b"} {
		_, err := SkipNames([]string{name})
		expectError(t, err, "not a plain name")
	}
}
