package rebinding

import (
	"fmt"
	"strings"
	"testing"

	"moorage.dev/moorage/reconciler/rebind/operation"
)

func TestObjectsAreReadAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"data":                               "[data] [] []",
		"pvc a b":                            "[a b] [] []",
		"PVC/Data pvc/data logs":             "[data logs] [] []",
		"StatefulSets.apps/DB deploy/web":    "[] [db] [web]",
		"sts db":                             "[] [db] []",
		"sts":                                "[sts] [] []",
		"pod/db-0":                           "does not name a claim or a workload",
		"shop/data":                          "give a namespace with -n",
		"pvc/vol-0123456789abcdef0 vol-1234": "[vol-0123456789abcdef0 vol-1234] [] []",
	} {
		var s operation.Selection
		err := parseObjects(strings.Fields(typed), &s)
		got := fmt.Sprint(s.Claims, s.StatefulSets, s.Deployments)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", typed, got, want)
		}
	}
}
