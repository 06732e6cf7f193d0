package reference_test

import (
	"go/ast"
	"maps"
	"regexp"
	"slices"
	"testing"
)

// destructiveSteps counts the steps that each package.function marks as destructive.
func destructiveSteps(t *testing.T) map[string]int {
	steps := map[string]int{}
	inspectFunctions(t, func(function string, node ast.Node) {
		if call, is := node.(*ast.CallExpr); is && nameOf(call.Fun) == "Destructive" {
			steps[function]++
		}
	})
	return steps
}

func TestEveryDestructiveStepIsOnTheSafetyPage(t *testing.T) {
	steps, rows := destructiveSteps(t), map[string]int{}
	for _, found := range regexp.MustCompile("(?m)^\\|[^|]+\\(`(\\w+\\.\\w+)`\\) (\\| [^|]+){4}\\|$").
		FindAllStringSubmatch(read(t, "docs/concepts/safety.md"), -1) {
		rows[found[1]]++
	}
	if len(steps) == 0 {
		t.Fatal("no destructive step was found in the source")
	}
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		if rows[name] < steps[name] {
			t.Errorf("%s has %d destructive steps, and docs/concepts/safety.md has %d whole rows for it",
				name, steps[name], rows[name])
		}
	}
	for name := range rows {
		if steps[name] == 0 {
			t.Errorf("docs/concepts/safety.md has a row for %s, which takes no destructive step", name)
		}
	}
}
