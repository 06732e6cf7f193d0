package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

type index string

// indexers give the keys under which each index finds an object.
type indexers[T Pointer] map[index]func(T) []string

// table finds objects by name, and by the keys of its indexes. client-go's indexer keeps a set under each key. That
// takes several times the memory when most keys have one object, as they do here.
type table[T Pointer] struct {
	indexers indexers[T]

	mu      sync.RWMutex
	objects map[types.NamespacedName]T
	// indexes keep each key's objects in the order of their names.
	indexes map[index]map[string][]T
}

func newTable[T Pointer](indexers indexers[T]) *table[T] {
	t := &table[T]{indexers: indexers, objects: map[types.NamespacedName]T{}, indexes: map[index]map[string][]T{}}
	for name := range indexers {
		t.indexes[name] = map[string][]T{}
	}
	return t
}

func (t *table[T]) get(name types.NamespacedName) T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.objects[name]
}

func (t *table[T]) all() []T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.AppendSeq(make([]T, 0, len(t.objects)), maps.Values(t.objects))
}

// count returns the number of objects in a namespace, or in all namespaces if namespace is "".
func (t *table[T]) count(namespace string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if namespace == "" {
		return len(t.objects)
	}
	return len(t.indexes[byNamespace][namespace])
}

// countUnder returns the number of objects that have a key in an index.
func (t *table[T]) countUnder(name index, key string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.index(name)[key])
}

// lookup returns a copy of the list of objects that have a key in an index.
func (t *table[T]) lookup(name index, key string) []T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.index(name)[key])
}

// keys returns the sorted keys of an index. Each key has at least one object.
func (t *table[T]) keys(name index) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.index(name)))
}

// index returns the named index. It panics if the index was never declared, because an empty result could be mistaken
// for proof that nothing uses a volume.
func (t *table[T]) index(name index) map[string][]T {
	found, declared := t.indexes[name]
	if !declared {
		panic("no index " + name)
	}
	return found
}

// set stores an object under a name. If obj is nil, it removes the object with that name.
func (t *table[T]) set(name types.NamespacedName, obj T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.objects[name]
	for which, keysOf := range t.indexers {
		var kept []string
		if !isNil(obj) {
			kept = keysOf(obj)
		}
		for _, key := range kept {
			addToIndex(t.indexes[which], key, obj)
		}
		if isNil(old) {
			continue
		}
		slices.Sort(kept) // A pod can name thousands of claims.
		for _, key := range keysOf(old) {
			if _, stays := slices.BinarySearch(kept, key); !stays {
				removeFromIndex(t.indexes[which], key, old)
			}
		}
	}
	t.objects[name] = obj
	if isNil(obj) {
		delete(t.objects, name)
	}
}

func addToIndex[T Pointer](index map[string][]T, key string, obj T) {
	if i, found := slices.BinarySearchFunc(index[key], obj, CompareNames); found {
		index[key][i] = obj
	} else {
		index[key] = slices.Insert(index[key], i, obj)
	}
}

func removeFromIndex[T Pointer](index map[string][]T, key string, obj T) {
	switch i, found := slices.BinarySearchFunc(index[key], obj, CompareNames); {
	case !found: // The object had the key twice.
	case len(index[key]) == 1:
		delete(index, key)
	default:
		index[key] = slices.Delete(index[key], i, i+1)
	}
}

// CompareNames orders objects by namespace, and then by name.
func CompareNames[T Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}
