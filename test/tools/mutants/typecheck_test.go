package mutants_test

import (
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// typeChecker finds the mutants that no longer compile, far faster than building each.
type typeChecker struct {
	files    *token.FileSet
	importer types.Importer
}

func newTypeChecker(t *testing.T) typeChecker {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-f", "{{.ImportPath}} {{.Export}}",
		"./cmd/moorage")
	list.Dir = root
	output, err := list.Output()
	must(t, err)
	compiled := map[string]string{}
	for line := range strings.Lines(string(output)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	files := token.NewFileSet()
	open := func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
	return typeChecker{files, importer.ForCompiler(files, "gc", open)}
}

func (c typeChecker) check(t *testing.T, m mutant) {
	mutatedPath, mutated := m.apply(t)
	pkg, err := build.ImportDir(filepath.Dir(mutatedPath), 0)
	must(t, err)
	var parsed []*ast.File
	for _, name := range pkg.GoFiles {
		path := filepath.Join(pkg.Dir, name)
		source, err := os.ReadFile(path)
		must(t, err)
		if path == mutatedPath {
			source = []byte(mutated)
		}
		file, err := parser.ParseFile(c.files, path, source, parser.SkipObjectResolution)
		must(t, err)
		parsed = append(parsed, file)
	}
	_, err = (&types.Config{Importer: c.importer}).Check(pkg.Name, c.files, parsed, nil)
	must(t, err)
	for _, catcher := range m.caughtBy {
		_, err := os.Stat(filepath.Join(root, strings.Fields(catcher)[0]))
		must(t, err)
	}
}
