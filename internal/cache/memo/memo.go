// Package memo caches a value derived from an object until that object is garbage collected. Cached objects are never
// changed in place, so nothing has to be invalidated.
package memo

import (
	"runtime"
	"sync"
	"weak"
)

// Of returns a function that calls derive once for each object. The result of derive must not point to the object, or
// the object would never be garbage collected.
func Of[T, V any](derive func(*T) V) func(*T) V {
	var kept sync.Map
	return func(obj *T) V {
		key := weak.Make(obj)
		value, known := kept.Load(key)
		if !known {
			value, known = kept.LoadOrStore(key, sync.OnceValue(func() V { return derive(key.Value()) }))
			if !known {
				runtime.AddCleanup(obj, func(key weak.Pointer[T]) { kept.Delete(key) }, key)
			}
		}
		defer runtime.KeepAlive(obj)
		return value.(func() V)()
	}
}
