// Package scrub empties a directory whose content was written by somebody who is not trusted.
package scrub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Run removes everything in dir, except the top-level entries named in skip, and returns how many entries it removed.
// It follows no symlink and enters no other mount. A nil error means that Run read dir and found nothing left to
// remove.
func Run(ctx context.Context, dir string, skip []string) (removed int64, err error) {
	dir = trimDirSuffix(dir)
	info, err := checkScrubbable(dir)
	if err != nil {
		return 0, err
	}
	top, err := openDir(unix.AT_FDCWD, dir)
	if err != nil {
		return 0, fmt.Errorf("cannot open %q: %w", dir, err)
	}
	defer top.file.Close()
	if !os.SameFile(info, top.info) {
		return 0, fmt.Errorf("%q was replaced while it was being opened", dir)
	}
	for _, name := range skip {
		top.keepEntry(name)
	}
	top.makeWritable()

	w := &walk{levels: []*level{top}}
	err = errors.Join(w.run(ctx), top.restoreMode(info.Mode()))
	if err == nil {
		err = syncDir(top.file)
	}
	return w.removed, err
}

// trimDirSuffix removes any trailing "/" or "/.", which would make the kernel follow a symlink in the last component.
func trimDirSuffix(dir string) string {
	for len(dir) > 1 && (strings.HasSuffix(dir, "/") || strings.HasSuffix(dir, "/.")) {
		dir = dir[:len(dir)-1]
	}
	return dir
}

// checkScrubbable returns an error if dir must not be scrubbed. It changes nothing.
func checkScrubbable(dir string) (fs.FileInfo, error) {
	if dir == "" {
		return nil, errors.New("the directory's name is empty")
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot scrub %q: %w", dir, errors.Unwrap(err))
	}
	root, err := os.Stat("/")
	switch {
	case err != nil:
		return nil, err
	case os.SameFile(info, root):
		return nil, fmt.Errorf("refusing to scrub %q: it is the root directory", dir)
	case info.Mode()&fs.ModeSymlink != 0:
		return nil, fmt.Errorf("refusing to scrub %q: it is a symlink, so name the directory itself", dir)
	case !info.IsDir():
		return nil, fmt.Errorf("cannot scrub %q: it is not a directory", dir)
	}
	return info, nil
}

// syncDir ensures that a node crash cannot bring back entries that were reported as removed (P3). It ignores the error
// from a filesystem that cannot sync a directory.
func syncDir(dir *os.File) error {
	if err := dir.Sync(); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
