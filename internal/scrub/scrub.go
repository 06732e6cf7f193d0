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

// Run removes everything in dir, except the entries directly in it that skip names, and returns how many it removed.
// It follows no symlink and enters no other mount. A nil error means that dir was seen to be empty.
func Run(ctx context.Context, dir string, skip []string) (removed int64, err error) {
	dir = bare(dir)
	info, err := check(dir)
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
		top.keep(name)
	}
	top.makeWritable()

	w := &walk{levels: []*level{top}}
	err = errors.Join(w.run(ctx), top.restoreMode(info.Mode()))
	if err == nil {
		err = flush(top.file)
	}
	return w.removed, err
}

// bare drops the endings with which the kernel would follow a symlink in the last place.
func bare(dir string) string {
	for len(dir) > 1 && (strings.HasSuffix(dir, "/") || strings.HasSuffix(dir, "/.")) {
		dir = dir[:len(dir)-1]
	}
	return dir
}

// check refuses what must not be scrubbed, and changes nothing.
func check(dir string) (fs.FileInfo, error) {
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

// flush keeps a crash of the node from bringing back what was reported gone (P3). Not every filesystem can do it.
func flush(dir *os.File) error {
	if err := dir.Sync(); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
