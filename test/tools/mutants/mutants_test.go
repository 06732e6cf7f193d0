// Package mutants_test shows that the tests can fail. Each mutant is compiled from an overlay, so the source has no
// switch for it.
package mutants_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"moorage.dev/moorage/test/tools/mutants"
)

var (
	kill = flag.Bool("kill", false,
		"run the tests against each mutant; without it, only check that each still applies and compiles")
	find = flag.Int("find", 0, "how many histories to search for another, where a rare seed no longer catches its mutant")
)

// mutant is the product with one guard taken out.
type mutant struct {
	name, file, guard, instead string
	caughtBy                   by
}

// by names packages, each perhaps followed by flags for go test. The tests of each one must fail.
type by []string

// finding is the first thing that a failed run says: a broken promise, or else the name of a test.
var finding = regexp.MustCompile(`seed \d+: P\d+ is broken: .*|--- FAIL: \S+`)

const root = "../../.."

func TestMutants(t *testing.T) {
	checker := newTypeChecker(t)
	for _, m := range all {
		t.Run(m.name, func(t *testing.T) {
			checker.check(t, m)
			if !*kill {
				return
			}
			overlay := m.overlay(t)
			for _, tests := range m.caughtBy {
				words := strings.Fields(tests)
				pkg, args := words[0], words[1:]
				if pkg == sim {
					args = simulate(1, 3000)
				}
				if pkg == handOver {
					args = []string{"-tags", "real", "-run", "HandOver/from_Moorage_to_stock,_defaults"}
				}
				if found, caught := run(t, overlay, pkg, args); caught {
					t.Logf("%s: %s", pkg, found)
				} else {
					t.Errorf("not caught by %s:\n%s", pkg, found)
				}
			}
		})
	}
}

func TestRareSeeds(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(mutants.RareSeeds)) {
		t.Run(name, func(t *testing.T) {
			i, seed := slices.IndexFunc(all, func(m mutant) bool { return m.name == name }), mutants.RareSeeds[name]
			if i < 0 {
				t.Fatal("no mutant has that name")
			}
			if !*kill {
				return
			}
			overlay := all[i].overlay(t)
			if found, caught := run(t, overlay, sim, simulate(seed, 1)); caught {
				t.Log(found)
				return
			}
			t.Errorf("seed %d no longer catches it. To search for another: make rare-seeds FIND=100000", seed)
			if *find > 0 {
				found, _ := run(t, overlay, sim, simulate(1, *find))
				t.Log(found)
			}
		})
	}
}

func simulate(seed uint64, histories int) []string {
	return []string{"-run", "TestHistories", "-seed", fmt.Sprint(seed), "-histories", fmt.Sprint(histories), "-tail", "0"}
}

// run returns what a package's tests found, or else their output. A mutant that does not compile proves nothing.
func run(t *testing.T, overlay, pkg string, args []string) (found string, caught bool) {
	args = append([]string{"test", "-vet=off", "-count=1", "-timeout=0", "-overlay", overlay, "./" + pkg}, args...)
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "GOGC=400")
	if strings.HasPrefix(pkg, "test/e2e/") || pkg == handOver {
		cmd.Env = append(cmd.Env, "MOORAGE_BIN="+buildBinary(t, overlay))
	}
	output, err := cmd.CombinedOutput()
	if findings := finding.FindAllString(string(output), 3); err != nil && len(findings) > 0 {
		return findings[len(findings)-1], true
	}
	return fmt.Sprintf("%.600s", output), false
}

func buildBinary(t *testing.T, overlay string) string {
	binary := filepath.Join(t.TempDir(), "moorage")
	cmd := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, "-o", binary, "./cmd/moorage")
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return binary
}

// guardPattern matches a guard, even if the source has a line break in place of a space or after an opening bracket.
func guardPattern(guard string) *regexp.Regexp {
	pattern := regexp.MustCompile(`(\S) `).ReplaceAllString(regexp.QuoteMeta(guard), `$1(?: +|\n\t+)`)
	return regexp.MustCompile(regexp.MustCompile(`(\\[({.])([\w"!])`).ReplaceAllString(pattern, `$1(?:\n\t+)?$2`))
}

// apply returns the mutant's file, and its text without the guard.
func (m mutant) apply(t *testing.T) (path, mutated string) {
	path, err := filepath.Abs(filepath.Join(root, m.file))
	must(t, err)
	source, err := os.ReadFile(path)
	must(t, err)
	found := guardPattern(m.guard).FindAllIndex(source, -1)
	if len(found) != 1 {
		t.Fatalf("%s has %q %d times, and should have it once", m.file, m.guard, len(found))
	}
	return path, string(source[:found[0][0]]) + m.instead + string(source[found[0][1]:])
}

func (m mutant) overlay(t *testing.T) string {
	path, mutated := m.apply(t)
	return overlayFor(t, path, mutated)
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
