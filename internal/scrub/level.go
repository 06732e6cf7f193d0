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

// unlinkat is a variable so that tests can simulate a filesystem that misbehaves.
var unlinkat = unix.Unlinkat

// level is one directory on the path from the top directory to the walk's current directory.
type level struct {
	name string
	info fs.FileInfo
	// file is closed and set to nil when the walk goes maxOpenLevels below this directory.
	file  *os.File
	batch []string
	// kept are the entries that stay in the directory, because they are skipped or could not be removed.
	kept map[string]bool
	// changed is set if this pass over the directory has removed an entry. The pass may then have missed other entries.
	changed bool
	// vanished is an entry that this pass listed, but that did not exist when the walk tried to remove it.
	// lastVanished is the same for the previous pass.
	vanished, lastVanished string
}

// openDir opens a directory, and does not follow a symlink in the last path component. If permission is denied, openDir
// gives the owner access and tries again.
func openDir(parent int, name string) (*level, error) {
	var fd int
	open := func() (err error) {
		fd, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		return err
	}
	err := retryOnEINTR(open)
	if errors.Is(err, unix.EACCES) {
		if grantErr := grantOwnerAccess(parent, name); grantErr == nil {
			err = retryOnEINTR(open)
		}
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

// makeWritable gives the owner full access. It ignores errors, because the removal then fails and reports its path.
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

func (l *level) keepEntry(name string) {
	if l.kept == nil {
		l.kept = map[string]bool{}
	}
	l.kept[name] = true
}

// nextEntry returns an entry to remove, or io.EOF once a whole pass over the directory has found none.
func (l *level) nextEntry() (string, error) {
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
		if !errors.Is(err, io.EOF) || !l.changed && l.vanished == "" {
			return "", err
		}
		l.changed, l.vanished, l.lastVanished = false, "", l.vanished
		if _, err := l.file.Seek(0, io.SeekStart); err != nil {
			return "", err
		}
	}
}

func (l *level) unlink(name string, flags int) error {
	return retryOnEINTR(func() error { return unlinkat(l.fd(), name, flags) })
}

func (l *level) close() {
	if l.file != nil {
		_ = l.file.Close() // The directory was opened read-only, so the error does not matter.
		l.file, l.batch = nil, nil
	}
}

// retryOnEINTR repeats a call that a signal interrupted, as happens on NFS and FUSE.
func retryOnEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
