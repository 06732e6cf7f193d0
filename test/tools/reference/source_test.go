// Package reference_test makes the reference pages from the source, and holds the alerts, the dashboard and the IAM
// policies to it.
package reference_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
)

const root = "../../.."

// inspect visits every node of the product's own files under these directories.
func inspect(t *testing.T, visit func(ast.Node), dirs ...string) {
	if len(dirs) == 0 {
		dirs = []string{"certs", "extender", "internal", "reconciler", "webhook"}
	}
	for _, dir := range dirs {
		err := filepath.WalkDir(filepath.Join(root, dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			if err == nil {
				for node := range ast.Preorder(file) {
					visit(node)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

// inspectFunctions is inspect, and also gives the package.function that was last declared before each node.
func inspectFunctions(t *testing.T, visit func(function string, node ast.Node), dirs ...string) {
	var pkg, function string
	inspect(t, func(node ast.Node) {
		switch n := node.(type) {
		case *ast.File:
			pkg = n.Name.Name
		case *ast.FuncDecl:
			function = n.Name.Name
		}
		visit(pkg+"."+function, node)
	}, dirs...)
}

// literals returns the strings below a node, in order. Literals that are joined with + count as one.
func literals(node ast.Node) (texts []string) {
	ast.Inspect(node, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.BinaryExpr:
			texts = append(texts, strings.Join(append(literals(n.X), literals(n.Y)...), ""))
			return false
		case *ast.BasicLit:
			if text, err := strconv.Unquote(n.Value); err == nil {
				texts = append(texts, text)
			}
		}
		return true
	})
	return texts
}

// nameOf is the last identifier of x or pkg.x.
func nameOf(expr ast.Expr) string {
	switch e := expr.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	default:
		return ""
	}
}

// row is a line of a table. Its first cell is a name.
type row []string

func sorted(rows []row) []row {
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a[0], b[0]) })
	return rows
}

// declared returns a row for each constant or variable whose value describe knows, and ends it with its comment.
func declared(t *testing.T, describe func(ast.Expr) row, dirs ...string) (rows []row) {
	inspect(t, func(node ast.Node) {
		decl, is := node.(*ast.GenDecl)
		for i := 0; is && i < len(decl.Specs); i++ {
			spec, isValue := decl.Specs[i].(*ast.ValueSpec)
			if !isValue || len(spec.Values) != 1 || describe(spec.Values[0]) == nil {
				continue
			}
			doc, name := spec.Doc, spec.Names[0].Name
			if !decl.Lparen.IsValid() {
				doc = decl.Doc
			}
			text, found := strings.CutPrefix(strings.Join(strings.Fields(doc.Text()), " "), name)
			if !found {
				t.Errorf("%s needs a comment that starts with its name: the reference is made from it", name)
				continue
			}
			rows = append(rows, append(describe(spec.Values[0]), sentence(text)))
		}
	}, dirs...)
	return sorted(rows)
}

// sentence makes a whole one of what follows the name in a comment.
func sentence(text string) string {
	if meaning, found := strings.CutPrefix(text, " means that "); found {
		text = meaning
	} else if aside, found := strings.CutPrefix(text, ", "); found {
		text = strings.Replace(aside, ", ", ", it ", 1)
	} else {
		text = "it" + text
	}
	return string(unicode.ToUpper(rune(text[0]))) + text[1:]
}

func reasons(t *testing.T) []row {
	return declared(t, func(value ast.Expr) row {
		if call, is := value.(*ast.CallExpr); is {
			return row{literals(call)[0], map[string]string{"routine": "Normal", "trouble": "Warning"}[nameOf(call.Fun)]}
		}
		return nil
	}, "internal/reason")
}

func keys(t *testing.T) []row {
	return declared(t, func(value ast.Expr) row {
		if sum, is := value.(*ast.BinaryExpr); is && nameOf(sum.X) == "Prefix" {
			return row{"moorage.dev/" + literals(sum)[0]}
		}
		return nil
	})
}

// metrics returns each one's name, type, labels and help.
func metrics(t *testing.T) (rows []row) {
	inspect(t, func(node ast.Node) {
		call, is := node.(*ast.CallExpr)
		if !is || !strings.HasPrefix(nameOf(call.Fun), "New") {
			return
		}
		var texts []string
		for _, arg := range call.Args {
			texts = append(texts, literals(arg)...)
		}
		if len(texts) >= 2 && strings.HasPrefix(texts[0], "moorage_") {
			kind := strings.NewReplacer("New", "", "Vec", "", "Func", "", "Desc", "Gauge").Replace(nameOf(call.Fun))
			rows = append(rows, row{texts[0], strings.ToLower(kind), strings.Join(texts[2:], ", "), measures(kind, texts[1])})
		}
	})
	return sorted(rows)
}

// measures makes a whole sentence of a metric's help.
func measures(kind, help string) string {
	lead := map[string]string{"Counter": "It counts ", "Histogram": "It records ", "Gauge": "It shows "}[kind]
	if first, _, _ := strings.Cut(help, " "); !strings.HasPrefix(first, "VolumeAttachments") &&
		!strings.HasPrefix(first, "PersistentVolumes") {
		help = strings.ToLower(help[:1]) + help[1:]
	}
	return lead + help
}
