// Package golden compares text with a file that is kept in the repository, and with -update rewrites that file.
package golden

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite golden and generated files")

// Check fails the test if the file's content differs from text.
func Check(t *testing.T, path, text string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	kept, err := os.ReadFile(path)
	if diff := cmp.Diff(string(kept), text); err != nil || diff != "" {
		t.Errorf("%s is out of date (%v). If the change is meant, run this test with -update, as make generate does:\n%s",
			path, err, diff)
	}
}
