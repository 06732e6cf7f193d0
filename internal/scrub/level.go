package scrub

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	batchSize = 256
	ownerAll  = 0o700
)

// unlinkat is replaced by tests, which have no other way to a filesystem that misbehaves.
var unlinkat = unix.Unlinkat

// level is one directory on the way from the top to where the walk is.
type level struct {
	name string
	info fs.FileInfo
	// file is nil while the walk is far below.
	file  *os.File
	batch []string
	// kept are the entries that stay: those to skip, and those that could not be removed.
	kept map[string]bool
	// changed says that this reading of the directory has removed something, so it may have missed entries.
	changed bool
	// ghost is an entry that this reading listed, but that was not there.
	ghost, lastGhost string
}

// openDir never follows a symlink in the last place. It gives the owner access to a directory that denies it.
func openDir(parent int, name string) (*level, error) {
	var fd int
	open := func() (err error) {
		fd, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		return err
	}
	err := uninterrupted(open)
	if errors.Is(err, unix.EACCES) && unlock(parent, name) == nil {
		err = uninterrupted(open)
	}
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &level{name: name, info: info, file: file}, nil
}

func (l *level) fd() int { return int(l.file.Fd()) }

func (l *level) sameDevice(other *level) bool {
	return l.info.Sys().(*syscall.Stat_t).Dev == other.info.Sys().(*syscall.Stat_t).Dev
}

// makeWritable may fail: the removal that then fails names its path.
func (l *level) makeWritable() {
	if mode := l.info.Mode(); mode&ownerAll != ownerAll {
		_ = l.file.Chmod(mode | ownerAll)
	}
}

func (l *level) restoreMode(mode fs.FileMode) error {
	info, err := l.file.Stat()
	if err != nil || info.Mode() == mode {
		return err
	}
	return l.file.Chmod(mode)
}

func (l *level) keep(name string) {
	if l.kept == nil {
		l.kept = map[string]bool{}
	}
	l.kept[name] = true
}

// next returns an entry to remove, or io.EOF once a whole reading has found none.
func (l *level) next() (string, error) {
	for {
		for len(l.batch) > 0 {
			name := l.batch[0]
			l.batch = l.batch[1:]
			if !l.kept[name] {
				return name, nil
			}
		}
		var err error
		l.batch, err = l.file.Readdirnames(batchSize)
		if err == nil {
			continue
		}
		if !errors.Is(err, io.EOF) || !l.changed && l.ghost == "" {
			return "", err
		}
		l.changed, l.ghost, l.lastGhost = false, "", l.ghost
		if _, err := l.file.Seek(0, io.SeekStart); err != nil {
			return "", err
		}
	}
}

func (l *level) unlink(name string, flags int) error {
	return uninterrupted(func() error { return unlinkat(l.fd(), name, flags) })
}

func (l *level) close() {
	if l.file != nil {
		_ = l.file.Close() // It was only read.
		l.file, l.batch = nil, nil
	}
}

// uninterrupted repeats a call that a signal cut short, as happens on NFS and FUSE.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
