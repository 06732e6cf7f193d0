package guide

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"moorage.dev/moorage/test/tools"
)

// Helm replaces a list as a whole, and forgets a --set at the next upgrade from a file.
func TestNoPageDropsWhatAnotherTurnedOn(t *testing.T) {
	root, err := tools.Root()
	if err != nil {
		t.Fatal(err)
	}
	checkout := os.DirFS(root)
	pages := []string{"README.md", "docs/get-started.md", "manifests/chart/templates/NOTES.txt"}
	more, err := fs.Glob(checkout, "docs/*/*.md")
	if err != nil || len(more) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	setsDuties := regexp.MustCompile(`--set\S* '?duties|(?m)^duties:`)
	helmLine := regexp.MustCompile(`(?m)^ *helm (install|upgrade) moorage (.*\\\n)*.*`)
	for _, name := range append(pages, more...) {
		text, err := fs.ReadFile(checkout, name)
		if err != nil {
			t.Fatal(err)
		}
		installs := strings.Contains(string(text), "helm install moorage")
		if found := setsDuties.Find(text); found != nil && !installs {
			t.Errorf("%s replaces the list of duties with %q", name, found)
		}
		for _, line := range helmLine.FindAllString(string(text), -1) {
			if !strings.Contains(line, "-f "+valuesFile) || strings.Contains(line, "--set") {
				t.Errorf("%s keeps values outside %s: %s", name, valuesFile, line)
			}
		}
	}
}
