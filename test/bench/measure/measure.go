// Package measure has what the benchmarks share: loading a cluster, and reading a process's costs.
package measure

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"moorage.dev/moorage/test/framework/bed"
)

// Together calls f for 0 to n-1, 32 at a time.
func Together(b *bed.Bed, n int, f func(int) error) {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	b.Must(group.Wait())
}

// Median is the upper one, of an even number.
func Median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// CPU is the processor time that a process has used so far.
func CPU(b *bed.Bed, pid int) (used time.Duration) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	b.Must(err)
	for _, thread := range threads {
		if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, thread.Name())); err == nil {
			nanoseconds, err := strconv.ParseInt(strings.Fields(string(text))[0], 10, 64)
			b.Must(err)
			used += time.Duration(nanoseconds)
		}
	}
	return used
}

// EndedChildrenCPU is the processor time of all the processes that this one has started and that have ended.
func EndedChildrenCPU(b *bed.Bed) time.Duration {
	var usage syscall.Rusage
	b.Must(syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// PeakMiB is the most memory that a process has held, or 0 once it has ended. The figure that wait gives would include
// its parent's memory before the exec.
func PeakMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	text, _, _ := strings.Cut(rest, "kB")
	kib, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return kib / 1024
}
