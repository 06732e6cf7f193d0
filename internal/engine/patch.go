package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"moorage.dev/moorage/internal/cache"
)

// MergePatch returns a JSON merge patch from old to changed. The patch includes the resourceVersion and UID of old as
// preconditions.
func MergePatch(old, changed cache.Object) ([]byte, error) {
	if old.GetResourceVersion() == "" {
		return nil, fmt.Errorf("%s has no resourceVersion to guard a write with", cache.RefOf(old))
	}
	from, to := withoutEqualFields(old, changed)
	keepMapsNonEmpty(from)
	keepMapsNonEmpty(to)
	from.SetResourceVersion("")
	from.SetUID("")
	to.SetResourceVersion(old.GetResourceVersion())
	to.SetUID(old.GetUID())
	before, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(to)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

// withoutEqualFields returns shallow copies of a and b without the metadata, spec and status fields that are equal in
// both. Such fields would not appear in the patch, and encoding them is most of the cost of computing it.
func withoutEqualFields(a, b cache.Object) (cache.Object, cache.Object) {
	x, y := shallowCopy(a), shallowCopy(b)
	for part := range x.NumField() {
		if x, y := x.Field(part), y.Field(part); x.Kind() == reflect.Struct {
			for i := range x.NumField() {
				if x, y := x.Field(i), y.Field(i); !x.IsZero() && reflect.DeepEqual(x.Addr().Interface(), y.Addr().Interface()) {
					x.SetZero()
					y.SetZero()
				}
			}
		}
	}
	return x.Addr().Interface().(cache.Object), y.Addr().Interface().(cache.Object)
}

func shallowCopy(obj cache.Object) reflect.Value {
	duplicate := reflect.New(reflect.TypeOf(obj).Elem()).Elem()
	duplicate.Set(reflect.ValueOf(obj).Elem())
	return duplicate
}

// keepMapsNonEmpty adds a placeholder to the labels and the annotations. Otherwise, removing the last cached entry
// would patch the whole map to null, and erase the entries that the cache has trimmed.
func keepMapsNonEmpty(obj cache.Object) {
	withPlaceholder := func(entries map[string]string) map[string]string {
		all := map[string]string{"": ""}
		maps.Copy(all, entries)
		return all
	}
	obj.SetAnnotations(withPlaceholder(obj.GetAnnotations()))
	obj.SetLabels(withPlaceholder(obj.GetLabels()))
}
