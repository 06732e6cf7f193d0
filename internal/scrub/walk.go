package scrub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxOpenLevels limits the file descriptors and buffers in use, however deep the tree is.
	maxOpenLevels = 32
	// maxFailures and maxPath keep the report short enough for the kubelet to keep it as a failed container's output.
	maxFailures = 5
	maxPath     = 300
)

var errMounted = errors.New("it is a mount point, or is in use")

// walk removes a tree without recursion. It passes only single names to the kernel, never longer paths.
type walk struct {
	levels   []*level
	removed  int64
	failures []error
}

func (w *walk) run(ctx context.Context) error {
	defer func() {
		for _, l := range w.levels[1:] {
			l.close()
		}
	}()
	for len(w.failures) < maxFailures {
		if ctx.Err() != nil {
			return w.joinFailures(errors.New("the scrub was stopped before it was done"))
		}
		name, err := w.currentLevel().nextEntry()
		switch {
		case err == nil:
			w.removeEntry(name)
		case !errors.Is(err, io.EOF):
			return w.joinFailures(fmt.Errorf("cannot read %q: %w", w.path(), err))
		case len(w.levels) == 1:
			return w.joinFailures(nil)
		default:
			if err := w.ascend(); err != nil {
				return w.joinFailures(err)
			}
		}
	}
	return w.joinFailures(fmt.Errorf("gave up after %d failures", maxFailures))
}

func (w *walk) currentLevel() *level { return w.levels[len(w.levels)-1] }

func (w *walk) removeEntry(name string) {
	here := w.currentLevel()
	err := here.unlink(name, 0)
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) {
		if asDir := here.unlink(name, unix.AT_REMOVEDIR); !errors.Is(asDir, unix.ENOTDIR) {
			err = asDir
		}
	}
	// Enter a directory only if its removal failed because it is not empty. Removing a mount point fails with EBUSY
	// instead. This also detects a bind mount of the same filesystem, which has the same device number.
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		err = w.descend(name)
		if err == nil {
			return
		}
	}
	w.recordRemoval(name, err)
}

// recordRemoval records the result of removing an entry of the current directory.
func (w *walk) recordRemoval(name string, err error) {
	here := w.currentLevel()
	switch {
	case err == nil:
		w.removed++
		here.changed = true
	case errors.Is(err, unix.ENOENT) && name != here.lastVanished:
		here.vanished = name // Treat the entry as removed, unless the next pass lists it again.
	default:
		if errors.Is(err, unix.EBUSY) {
			err = errMounted
		}
		here.keepEntry(name)
		w.failures = append(w.failures, fmt.Errorf("cannot remove %q: %w", w.path(name), err))
	}
}

func (w *walk) descend(name string) error {
	child, err := openDir(w.currentLevel().fd(), name)
	if err != nil {
		return err
	}
	if !child.sameDevice(w.currentLevel()) {
		child.close()
		return errMounted
	}
	child.makeWritable()
	w.levels = append(w.levels, child)
	if far := len(w.levels) - maxOpenLevels; far > 0 {
		w.levels[far].close()
	}
	return nil
}

func (w *walk) ascend() error {
	child, parent := w.currentLevel(), w.levels[len(w.levels)-2]
	if parent.file == nil {
		above, err := openDir(child.fd(), "..")
		if err != nil {
			return fmt.Errorf("cannot leave %q: %w", w.path(), err)
		}
		if !os.SameFile(above.info, parent.info) {
			above.close()
			return fmt.Errorf("%q was moved during the scrub: something else is using the volume", w.path())
		}
		parent.file = above.file
	}
	child.close()
	w.levels = w.levels[:len(w.levels)-1]
	if len(child.kept) > 0 {
		parent.keepEntry(child.name) // The failure inside the child directory is already recorded.
	} else {
		w.recordRemoval(child.name, parent.unlink(child.name, unix.AT_REMOVEDIR))
	}
	return nil
}

// path is for messages only.
func (w *walk) path(below ...string) string {
	names := make([]string, len(w.levels))
	for i, l := range w.levels {
		names[i] = l.name
	}
	path := strings.Join(append(names, below...), "/")
	if len(path) > maxPath {
		return path[:maxPath/2] + "..." + path[len(path)-maxPath/2:]
	}
	return path
}

func (w *walk) joinFailures(last error) error { return errors.Join(append(w.failures, last)...) }
