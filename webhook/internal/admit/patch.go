package admit

import (
	"maps"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	"k8s.io/apimachinery/pkg/api/validation"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/webhook/internal/rule"
)

const annotationsPath = "/metadata/annotations"

var pathEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// buildPatch returns one operation for each field that changes. A diff of whole objects would drop the fields of a
// newer Kubernetes version, which the decoded object lacks.
func buildPatch(object cache.Object, change rule.Change) []jsonpatch.Operation {
	operations := patchAnnotations(object.GetAnnotations(), change.Annotations)
	if change.Class != "" {
		operations = append(operations, jsonpatch.NewOperation("add", "/spec/storageClassName", change.Class))
	}
	if change.Scheduler != "" {
		operations = append(operations, jsonpatch.NewOperation("add", "/spec/schedulerName", change.Scheduler))
	}
	if change.Request != nil {
		operations = append(operations, jsonpatch.NewOperation("add", "/spec/resources/requests/storage", change.Request))
	}
	if change.ClaimRef != nil {
		operations = append(operations, jsonpatch.NewOperation("add", "/spec/claimRef", change.ClaimRef))
	}
	return operations
}

func patchAnnotations(have, want map[string]string) []jsonpatch.Operation {
	var operations []jsonpatch.Operation
	after := map[string]string{}
	maps.Copy(after, have)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		path := annotationsPath + "/" + pathEscaper.Replace(key)
		switch old, present := have[key]; {
		case want[key] == "" && present:
			delete(after, key)
			operations = append(operations, jsonpatch.NewOperation("remove", path, nil))
		case want[key] != old:
			after[key] = want[key]
			operations = append(operations, jsonpatch.NewOperation("add", path, want[key]))
		}
	}
	switch {
	case validation.ValidateAnnotationsSize(after) != nil:
		return nil // Skip the annotations rather than have the API server reject the object for their size.
	case len(have) == 0 && len(after) > 0:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", annotationsPath, after)}
	default:
		return operations
	}
}
