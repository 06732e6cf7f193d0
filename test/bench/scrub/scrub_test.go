// Package scrub measures the memory of moorage scrub.
package scrub

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
)

var files = flag.Int("files", 1_000_000, "how many files the larger directory holds")

// maxGrowth bounds the peak memory for all the files, over that for a tenth of them.
const maxGrowth = 1.25

func BenchmarkScrubMemory(b *testing.B) {
	binary, err := bed.Binary()
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		few, _ := scrub(b, binary, *files/10)
		many, took := scrub(b, binary, *files)
		b.ReportMetric(few, "MiB-for-a-tenth")
		b.ReportMetric(many, "MiB")
		b.ReportMetric(float64(*files)/took.Seconds(), "files/s")
		if many > maxGrowth*few {
			b.Errorf("ten times the files took %.2f times the memory, want at most %.2f", many/few, maxGrowth)
		}
	}
}

// scrub empties one flat directory, the worst case for a program that lists before it removes.
func scrub(b *testing.B, binary string, files int) (peakMiB float64, took time.Duration) {
	const linksPerFile = 1000 // Links spare the filesystem's inodes.
	dir := b.TempDir()
	name := func(i int) string { return filepath.Join(dir, "a-file-with-a-name-of-usual-length-"+strconv.Itoa(i)) }
	for i := range files {
		var err error
		if i%linksPerFile == 0 {
			err = os.WriteFile(name(i), nil, 0o644)
		} else {
			err = os.Link(name(i-i%linksPerFile), name(i))
		}
		if err != nil {
			b.Fatal(err)
		}
	}

	start := time.Now()
	cmd := exec.CommandContext(b.Context(), binary, "scrub", dir)
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for running := true; running; {
		select {
		case err := <-done:
			running = false
			if err != nil {
				b.Fatal(err)
			}
		case <-time.After(5 * time.Millisecond):
			peakMiB = max(peakMiB, measure.PeakMiB(cmd.Process.Pid))
		}
	}
	took = time.Since(start)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 || peakMiB == 0 {
		b.Fatalf("%d entries are left (%v), and the peak was read as %.0f MiB", len(left), err, peakMiB)
	}
	return peakMiB, took
}
