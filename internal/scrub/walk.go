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
	// openLevels bounds the descriptors and buffers in use, however deep the tree is.
	openLevels = 32
	// maxFailures and maxPath keep the report within what a kubelet keeps of a failed container's output.
	maxFailures = 5
	maxPath     = 300
)

var errMounted = errors.New("it is a mount point, or is in use")

// walk removes a tree without recursion, and without ever giving the kernel more of a path than one name.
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
			return w.report(errors.New("the scrub was stopped before it was done"))
		}
		name, err := w.here().next()
		switch {
		case err == nil:
			w.remove(name)
		case !errors.Is(err, io.EOF):
			return w.report(fmt.Errorf("cannot read %q: %w", w.path(), err))
		case len(w.levels) == 1:
			return w.report(nil)
		default:
			if err := w.ascend(); err != nil {
				return w.report(err)
			}
		}
	}
	return w.report(fmt.Errorf("gave up after %d failures", maxFailures))
}

func (w *walk) here() *level { return w.levels[len(w.levels)-1] }

func (w *walk) remove(name string) {
	here := w.here()
	err := here.unlink(name, 0)
	if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) {
		if asDir := here.unlink(name, unix.AT_REMOVEDIR); !errors.Is(asDir, unix.ENOTDIR) {
			err = asDir
		}
	}
	// Only a directory that was refused for its content is entered. A mount point is refused as busy first, even a bind
	// mount of the same filesystem, which no device number would give away.
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		err = w.descend(name)
		if err == nil {
			return
		}
	}
	w.note(name, err)
}

// note takes the result of removing an entry of the current directory.
func (w *walk) note(name string, err error) {
	here := w.here()
	switch {
	case err == nil:
		w.removed++
		here.changed = true
	case errors.Is(err, unix.ENOENT) && name != here.lastGhost:
		here.ghost = name // Gone, unless the next reading lists it again.
	default:
		if errors.Is(err, unix.EBUSY) {
			err = errMounted
		}
		here.keep(name)
		w.failures = append(w.failures, fmt.Errorf("cannot remove %q: %w", w.path(name), err))
	}
}

func (w *walk) descend(name string) error {
	child, err := openDir(w.here().fd(), name)
	if err != nil {
		return err
	}
	if !child.sameDevice(w.here()) {
		child.close()
		return errMounted
	}
	child.makeWritable()
	w.levels = append(w.levels, child)
	if far := len(w.levels) - openLevels; far > 0 {
		w.levels[far].close()
	}
	return nil
}

func (w *walk) ascend() error {
	child, parent := w.here(), w.levels[len(w.levels)-2]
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
		parent.keep(child.name) // The failure below has been reported.
	} else {
		w.note(child.name, parent.unlink(child.name, unix.AT_REMOVEDIR))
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

func (w *walk) report(last error) error { return errors.Join(append(w.failures, last)...) }
