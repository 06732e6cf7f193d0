package reference_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// harm is a kind of write that can lose data, as the safety page spells it.
type harm string

const (
	changesClaimRef  harm = "claimRef"
	deletes          harm = "deletion"
	removesFinalizer harm = "finalizer"
	setsPolicy       harm = "policy"
)

// wrappers only wrap a write, so their callers get the rows.
var wrappers = []string{"rebind.remove", "rebind.pointAt", "uninstall.deleteObject", "configmaps.Delete"}

// unsent only build an object that is not stored in that form, or send a dry run.
var unsent = []string{
	"rebind.Converted", "rebind.unchanged", "rebind.ExpectedCopy", "operation.checkAdmission", "operation.tryToStop",
}

// harmfulCalls goes by a function's name alone.
var harmfulCalls = map[string][]harm{
	"Delete": {deletes}, "DeleteAllOf": {deletes}, "DeleteDisk": {deletes}, "ForceDelete": {deletes}, "remove": {deletes},
	"deleteObject":    {deletes},
	"RemoveFinalizer": {removesFinalizer}, "SetFinalizers": {removesFinalizer},
	"PointAt": {changesClaimRef}, "pointAt": {changesClaimRef}, "Evict": {deletes},
	// These return a controller's next step, which the command then takes.
	"Abandon": {changesClaimRef, deletes}, "Withdraw": {changesClaimRef, deletes, removesFinalizer},
}

func harmsOf(node ast.Node) (harms []harm) {
	switch n := node.(type) {
	case *ast.CallExpr:
		if selector, is := n.Fun.(*ast.SelectorExpr); is && nameOf(selector.X) == "slices" {
			return nil
		}
		return harmfulCalls[nameOf(n.Fun)]
	case *ast.BasicLit:
		return map[string][]harm{`"eviction"`: {deletes}}[n.Value]
	case *ast.KeyValueExpr:
		return harmsOfSetting(n.Key, n.Value)
	case *ast.AssignStmt:
		for i, field := range n.Lhs {
			harms = append(harms, harmsOfSetting(field, n.Rhs[min(i, len(n.Rhs)-1)])...)
		}
	}
	return harms
}

func harmsOfSetting(field, value ast.Expr) []harm {
	selector, isNested := field.(*ast.SelectorExpr)
	switch name := nameOf(field); {
	case name == "ClaimRef" || isNested && nameOf(selector.X) == "ClaimRef":
		return []harm{changesClaimRef}
	case name == "Finalizers":
		return []harm{removesFinalizer}
	case name == "DeletionPolicy",
		name == "PersistentVolumeReclaimPolicy" && nameOf(value) != "PersistentVolumeReclaimRetain":
		return []harm{setsPolicy}
	default:
		return nil
	}
}

// commandWrites returns the kinds of harm that each package.function of the commands can do.
func commandWrites(t *testing.T) map[string][]harm {
	writes := map[string][]harm{}
	inspectFunctions(t, func(name string, node ast.Node) {
		if harms := harmsOf(node); len(harms) > 0 && !slices.Contains(slices.Concat(wrappers, unsent), name) {
			writes[name] = slices.Compact(slices.Sorted(slices.Values(append(writes[name], harms...))))
		}
	}, "cmd", "reconciler/rebind")
	return writes
}

func TestEveryHarmfulWriteOfACommandIsOnTheSafetyPage(t *testing.T) {
	writes, rows := commandWrites(t), map[string][]harm{}
	wholeRow := regexp.MustCompile("(?m)^\\|[^|]+\\(`(\\w+\\.\\w+)`\\) \\| ([\\w, ]+) \\| [^|]+ \\|$")
	for _, found := range wholeRow.FindAllStringSubmatch(read(t, "docs/concepts/safety.md"), -1) {
		for kind := range strings.SplitSeq(found[2], ", ") {
			rows[found[1]] = append(rows[found[1]], harm(kind))
		}
	}
	if len(writes) == 0 {
		t.Fatal("no harmful write was found in the source")
	}
	all := maps.Clone(rows)
	maps.Copy(all, writes)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.Equal(writes[name], rows[name]) {
			t.Errorf("%s makes the writes %q, and docs/concepts/safety.md lists %q", name, writes[name], rows[name])
		}
	}
}

func TestHarmfulWritesAreRecognized(t *testing.T) {
	for statement, want := range map[string][]harm{
		"c.Delete(ctx, claim)":                                            {deletes},
		`c.SubResource("eviction").Create(ctx, pod, eviction)`:            {deletes},
		"pv.Spec.ClaimRef.UID = uid":                                      {changesClaimRef},
		"name, pv.Spec.ClaimRef = name, nil":                              {changesClaimRef},
		"spec = Spec{ClaimRef: ref}":                                      {changesClaimRef},
		"claim.Finalizers = nil":                                          {removesFinalizer},
		"pv.Spec.PersistentVolumeReclaimPolicy = saved":                   {setsPolicy},
		"s.PersistentVolumeReclaimPolicy = PersistentVolumeReclaimRetain": nil,
		"ref := pv.Spec.ClaimRef":                                         nil,
		"list = slices.Delete(list, 0, 1)":                                nil,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() { "+statement+" }", 0)
		if err != nil {
			t.Fatal(err)
		}
		var got []harm
		for node := range ast.Preorder(file) {
			got = append(got, harmsOf(node)...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", statement, got, want)
		}
	}
}
