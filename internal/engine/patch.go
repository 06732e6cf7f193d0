package engine

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"moorage.dev/moorage/internal/cache"
)

// MergePatch returns the difference between two versions of an object, guarded by the old one's resourceVersion and
// UID.
func MergePatch(old, changed cache.Object) ([]byte, error) {
	if old.GetResourceVersion() == "" {
		return nil, fmt.Errorf("%s has no resourceVersion to guard a write with", cache.RefOf(old))
	}
	from, to := differing(old, changed)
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

// differing returns shallow copies without the fields of metadata, spec and status that are the same in both. Those
// would not show in the patch, and their JSON is most of its cost.
func differing(a, b cache.Object) (cache.Object, cache.Object) {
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

// keepMapsNonEmpty keeps labels and annotations from being empty. Removing the last one that the cache kept would
// otherwise patch the map to null, and erase those that it did not keep.
func keepMapsNonEmpty(obj cache.Object) {
	withPlaceholder := func(entries map[string]string) map[string]string {
		all := map[string]string{"": ""}
		maps.Copy(all, entries)
		return all
	}
	obj.SetAnnotations(withPlaceholder(obj.GetAnnotations()))
	obj.SetLabels(withPlaceholder(obj.GetLabels()))
}
