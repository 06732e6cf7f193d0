// Package upgrade_test holds this checkout to the earlier releases, which it builds from git history.
package upgrade_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/chart"
)

const (
	firstRelease = "3ed667b"
	lastRelease  = "38b33f7"
	checkout     = "../../.."
)

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// build is a checkout and its binary.
type build struct{ commit, dir, binary string }

func buildRelease(t *testing.T, commit string) build {
	dir := t.TempDir()
	release := build{commit, dir, filepath.Join(dir, "moorage")}
	run(t, checkout, "git", "archive", "--output", filepath.Join(dir, "source.tar"), commit)
	run(t, dir, "tar", "-xf", "source.tar")
	run(t, dir, "go", "build", "-o", release.binary, "./cmd/moorage")
	return release
}

func TestReleases(t *testing.T) {
	for _, commit := range []string{firstRelease, lastRelease} {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			upgradesFrom(t, buildRelease(t, commit))
		})
	}
}

func upgradesFrom(t *testing.T, old build) {
	binary, err := bed.Binary()
	if err != nil {
		t.Fatal(err)
	}
	current := build{dir: checkout, binary: binary}

	for name, list := range map[string]func(*testing.T, build) sets.Set[string]{
		"flags": flags, "metrics and reasons": metricsAndReasons, "chart values": chartValues, "JSON fields": jsonFields,
	} {
		t.Run(name, func(t *testing.T) { stillThere(t, list(t, old), list(t, current)) })
	}
	t.Run("its values render", func(t *testing.T) {
		if _, err := chart.Text(t.Context(), old.read(t, "manifests/chart/values.yaml")); err != nil {
			t.Error(err)
		}
	})
	if old.commit == lastRelease {
		t.Run("the webhook answers throughout", func(t *testing.T) {
			t.Parallel()
			webhookAnswersThroughout(t, old)
		})
		t.Run("half-done commands", func(t *testing.T) {
			t.Parallel()
			takesOverCommands(t, old)
		})
	}
	for _, mode := range []string{"replace", "beside"} {
		t.Run("a rollout in "+mode+" mode", func(t *testing.T) {
			t.Parallel()
			rollsForwardAndBack(t, old, mode)
		})
	}
}

func stillThere(t *testing.T, old, current sets.Set[string]) {
	t.Helper()
	if gone := old.Difference(current); gone.Len() > 0 || old.Len() == 0 {
		t.Errorf("of the release's %d, these are gone: %q", old.Len(), sets.List(gone))
	}
	t.Logf("the release has %d, and this checkout %d", old.Len(), current.Len())
}

func (b build) read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(b.dir, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

func flags(t *testing.T, b build) sets.Set[string] {
	all := sets.New[string]()
	for _, command := range matches(`(?m)^  ([a-z][a-z-]+) +[A-Z]`, run(t, ".", b.binary, "--help")) {
		for _, flag := range matches(`(?m)^ +(-\w)?,? *(--[a-z-]+)`, run(t, ".", b.binary, command[1], "--help")) {
			all.Insert(command[1]+" "+flag[1], command[1]+" "+flag[2])
		}
	}
	return all
}

// metricsAndReasons reads the reference, which another test holds to the source.
func metricsAndReasons(t *testing.T, b build) sets.Set[string] {
	all := sets.New[string]()
	for _, metric := range matches("(?m)^\\| `(\\w+)` \\| (\\w+) \\| ([^|]*) \\|",
		b.read(t, "docs/reference/metrics.md")) {
		for label := range strings.SplitSeq(metric[3], ", ") {
			all.Insert(metric[1] + " " + metric[2] + " " + label)
		}
	}
	for _, reason := range matches("(?m)^\\| `(\\w+)` ", b.read(t, "docs/reference/reasons.md")) {
		all.Insert(reason[1])
	}
	return all
}

// paths adds the path of each field in decoded JSON.
func paths(all sets.Set[string], path string, value any) sets.Set[string] {
	switch v := value.(type) {
	case map[string]any:
		for key, field := range v {
			paths(all.Insert(path+"."+key), path+"."+key, field)
		}
	case []any:
		for _, item := range v {
			paths(all, path+"[]", item)
		}
	}
	return all
}

func fieldsOf(t *testing.T, text string) sets.Set[string] {
	var decoded map[string]any
	if err := yaml.Unmarshal([]byte(text), &decoded); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return paths(sets.New[string](), "", decoded)
}

func chartValues(t *testing.T, b build) sets.Set[string] {
	return fieldsOf(t, b.read(t, "manifests/chart/values.yaml"))
}

// jsonFields returns the JSON names in the source of the answers, including those that no answer in the rollout shows.
func jsonFields(t *testing.T, b build) sets.Set[string] {
	all := sets.New[string]()
	for _, dir := range []string{
		"internal/diagnosis", "internal/cli/diagnosis", "internal/drift", "internal/cli/move", // As in the releases.
		"reconciler/diagnose/diagnosis", "internal/records/drift", "cmd/moorage/cli/internal/checklist",
		"cmd/moorage/cli/doctor", "cmd/moorage/cli/undelete",
	} {
		files, _ := fs.Glob(os.DirFS(b.dir), dir+"/*.go")
		for _, file := range files {
			for _, name := range matches("`json:\"(\\w+)", b.read(t, file)) {
				all.Insert(name[1])
			}
		}
	}
	return all.Delete(removedField)
}

// removedField is in CHANGELOG.md, with its upgrade step.
const removedField = "nextOnlyReads"
