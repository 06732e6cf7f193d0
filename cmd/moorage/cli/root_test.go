package cli

import (
	"strings"
	"testing"
)

func TestAnErrorIsEscaped(t *testing.T) {
	var stderr strings.Builder
	root := newRoot()
	root.SetErr(&stderr)
	code := execute(t.Context(), root, []string{"moorage", "status", "--bundle", t.TempDir() + "/a\u009b\u202e\x1bb"})
	if code != 1 || !strings.Contains(stderr.String(), `a\u009b\u202e\x1bb is not a usable bundle`) {
		t.Errorf("it exited with %d, and printed %q", code, stderr.String())
	}
}
