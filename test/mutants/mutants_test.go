// Package mutants_test shows that the tests can fail. Each mutant is compiled from an overlay, so the source has no switch for it.
package mutants_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var kill = flag.Bool("kill", false, "run the tests against each mutant; without it, only check that each still applies")

// mutant is the product with one guard taken out.
type mutant struct {
	name, file, guard, instead string
	caughtBy                   by
}

// by names packages. The tests of each one must fail.
type by []string

// finding is the first thing that a failed run says: a broken promise, or else the name of a test.
var finding = regexp.MustCompile(`seed \d+: P\d is broken: .*|--- FAIL: \S+`)

func TestMutants(t *testing.T) {
	root, err := filepath.Abs("../..")
	must(t, err)
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			path := filepath.Join(root, m.file)
			source, err := os.ReadFile(path)
			must(t, err)
			if n := strings.Count(string(source), m.guard); n != 1 {
				t.Fatalf("%s has %q %d times, and should have it once", m.file, m.guard, n)
			}
			if !*kill {
				return
			}
			overlay := overlayFor(t, path, strings.Replace(string(source), m.guard, m.instead, 1))
			for _, pkg := range m.caughtBy {
				args := []string{"test", "-vet=off", "-count=1", "-overlay", overlay, "./" + pkg}
				if pkg == sim {
					args = append(args, "-run", "Histories", "-histories", "3000", "-tail", "0")
				}
				cmd := exec.CommandContext(t.Context(), "go", args...)
				cmd.Dir = root
				output, err := cmd.CombinedOutput()
				found := finding.FindAllString(string(output), 3)
				if err == nil || len(found) == 0 { // A mutant that does not compile proves nothing.
					t.Errorf("not caught by %s:\n%.600s", pkg, output)
					continue
				}
				t.Logf("%s: %s", pkg, found[len(found)-1])
			}
		})
	}
}

func overlayFor(t *testing.T, path, source string) string {
	changed, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	must(t, os.WriteFile(changed, []byte(source), 0o600))
	data, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: changed}})
	must(t, err)
	must(t, os.WriteFile(overlay, data, 0o600))
	return overlay
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
