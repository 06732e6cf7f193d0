package facts

import (
	"maps"
	"slices"
)

// Lazy is a kind that is listed only when it is asked for, and once for each namespace.
type Lazy[T any] struct {
	// fetch reports whether it could read the namespace, or with "" all.
	fetch       func(namespace string) ([]T, bool)
	namespaceOf func(T) string
	items       map[string][]T
	// tried has the namespaces that were asked for, and whether they are known.
	tried map[string]bool
}

// Set gives it the objects of a namespace, or with "" of all.
func (l *Lazy[T]) Set(namespace string, items []T) {
	if l.tried == nil {
		l.tried = map[string]bool{}
	}
	if l.items == nil || namespace == "" {
		l.items = map[string][]T{}
	}
	l.tried[namespace] = true
	for _, item := range items {
		l.items[l.namespaceOf(item)] = append(l.items[l.namespaceOf(item)], item)
	}
}

// Known reports whether a namespace can be read.
func (l *Lazy[T]) Known(namespace string) bool {
	if _, tried := l.tried[namespace]; !tried && !l.tried[""] && l.fetch != nil {
		if items, known := l.fetch(namespace); known {
			l.Set(namespace, items)
		} else if l.tried == nil {
			l.tried = map[string]bool{namespace: false}
		} else {
			l.tried[namespace] = false
		}
	}
	return l.tried[""] || l.tried[namespace]
}

// In returns the objects of a namespace, or with "" of all. They are none where that cannot be read.
func (l *Lazy[T]) In(namespace string) []T {
	l.Known(namespace)
	if namespace != "" {
		return l.items[namespace]
	}
	return l.Loaded()
}

// Loaded returns all that has been read so far, and reads nothing. It returns nil if nothing could be read.
func (l *Lazy[T]) Loaded() []T {
	if l.items == nil {
		return nil
	}
	items := []T{}
	for _, namespace := range slices.Sorted(maps.Keys(l.items)) {
		items = append(items, l.items[namespace]...)
	}
	return items
}
