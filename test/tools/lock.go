package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Lock waits for the lock of that name, which all users of the cache share.
func Lock(name string) (unlock func(), err error) {
	return lockFile(name, syscall.LOCK_EX)
}

// LockOneOf waits until fewer than count users of the cache hold the lock of that name, and then becomes one of them.
func LockOneOf(ctx context.Context, name string, count int) (unlock func(), err error) {
	err = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(context.Context) (bool, error) {
		for i := range count {
			unlock, err = lockFile(fmt.Sprint(name, "-", i), syscall.LOCK_EX|syscall.LOCK_NB)
			if !errors.Is(err, syscall.EWOULDBLOCK) {
				return true, err
			}
		}
		return false, nil
	})
	return unlock, err
}

// lockFile uses flock, because the kernel frees that kind of lock when its process is killed.
func lockFile(name string, how int) (unlock func(), err error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(cache, name+".lock"))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return func() { file.Close() }, nil
}
