package cache

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Pointer is a pointer to an API struct.
type Pointer interface {
	comparable
	Object
}

const byNamespace index = "namespace"

// Store holds the newest known version of each object of one kind, whether it came from the watch, from a live read or
// from a write of our own. What it returns is shared and trimmed: never change it, and never send it back whole.
type Store[T Pointer] struct {
	kind  Kind
	trim  func(T)
	items *table[T]

	// mu orders changes, and their delivery to subscribers. Readers do not take it.
	mu          sync.Mutex
	watched     string // the watch has delivered everything up to this resourceVersion
	newest      string // the latest resourceVersion of all that were seen, by whichever way
	gone        map[types.NamespacedName]tombstone
	subscribers []*func(old, current T)
}

// tombstone keeps a lagging watch from bringing back an object that is known to be deleted.
type tombstone struct {
	uid     types.UID
	version string
}

func newStore[T Pointer](trim func(T), indexes indexers[T]) *Store[T] {
	var none T
	return &Store[T]{kind: KindOf(none), trim: trim, items: newTable(indexes), gone: map[types.NamespacedName]tombstone{}}
}

// Get returns an object, or nil.
func (s *Store[T]) Get(namespace, name string) T {
	return s.items.get(types.NamespacedName{Namespace: namespace, Name: name})
}

// Confirmed is Get, and whether a live read bears out that this object, or none, has the name.
func (s *Store[T]) Confirmed(live Live, namespace, name string) (T, bool) {
	obj := s.Get(namespace, name)
	uid, read := live[Ref{Kind: s.kind, Namespace: namespace, Name: name}]
	return obj, read && uid == uidOf(obj)
}

// List returns every object, in no order.
func (s *Store[T]) List() []T { return s.items.all() }

// Subscribe calls f after each change until ctx ends. Old is nil for a new object and current for a deleted one; their
// UIDs differ where a name was reused. It may read any store, but must not block or put.
func (s *Store[T]) Subscribe(ctx context.Context, f func(old, current T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, &f)
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other *func(old, current T)) bool { return other == &f })
	})
}

// Changes calls f with both versions of each object that changes, until ctx ends.
func (s *Store[T]) Changes(ctx context.Context, f func(T)) {
	s.Subscribe(ctx, func(old, current T) {
		for _, obj := range [...]T{old, current} {
			if !isNil(obj) {
				f(obj)
			}
		}
	})
}

// Each is Changes, and also calls f with every object now held. It suits the usual subscriber, which wakes the keys
// that an object bears on.
func (s *Store[T]) Each(ctx context.Context, f func(T)) {
	s.Changes(ctx, f)
	for _, obj := range s.List() {
		f(obj)
	}
}

// Put takes over an object that did not come from the watch, unless a later version is known.
func (s *Store[T]) Put(obj T) {
	s.trim(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !notAfter(obj.GetResourceVersion(), s.watched) {
		s.offer(obj)
	}
}

// putRead is Put for a live read that began when the newest known version was asOf. It fails for an object from a
// restored etcd. Otherwise the store would keep its later version, and the caller would take that for confirmed.
func (s *Store[T]) putRead(obj T, asOf string) error {
	s.mu.Lock()
	restored := s.rulesOut(obj, asOf)
	s.mu.Unlock()
	if restored {
		return errWentBack
	}
	s.Put(obj)
	return nil
}

// Forget drops an object that is known to be deleted. A successor of the same name stays.
func (s *Store[T]) Forget(obj T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.Get(obj.GetNamespace(), obj.GetName()); uidOf(held) == obj.GetUID() && !isNil(held) {
		s.addTombstone(held)
	}
}

// merge takes over a complete list, as of version, of the objects in held.
func (s *Store[T]) merge(list []T, version string, held []T, remove func(T)) {
	slices.SortFunc(list, byName) // The indexes then grow at their ends.
	for _, obj := range list {
		if !notAfter(obj.GetResourceVersion(), s.watched) {
			s.offer(obj)
		}
	}
	for _, obj := range held {
		if _, listed := slices.BinarySearchFunc(list, obj, byName); !listed && notAfter(obj.GetResourceVersion(), version) {
			remove(obj)
		}
	}
}

// rulesOut reports whether the store knows that an object was not in this state at revision asOf or later. A consistent
// read that returns such an object comes from a restored etcd.
func (s *Store[T]) rulesOut(obj T, asOf string) bool {
	version := obj.GetResourceVersion()
	switch held := s.Get(obj.GetNamespace(), obj.GetName()); {
	case isNil(held):
		_, deleted := s.gone[keyOf(obj)]
		return !deleted && notAfter(version, s.watched) && notAfter(s.watched, asOf)
	case held.GetResourceVersion() == version:
		return version != "" && held.GetUID() != obj.GetUID()
	case before(version, held.GetResourceVersion()):
		return notAfter(held.GetResourceVersion(), asOf)
	default:
		return notAfter(version, s.watched)
	}
}

func (s *Store[T]) offer(obj T) {
	name, version := keyOf(obj), obj.GetResourceVersion()
	if tomb, deleted := s.gone[name]; deleted && (tomb.uid == obj.GetUID() || notAfter(version, tomb.version)) {
		return
	}
	old := s.Get(obj.GetNamespace(), obj.GetName())
	if !isNil(old) && notAfter(version, old.GetResourceVersion()) {
		return
	}
	s.see(version)
	s.items.set(name, obj)
	s.publish(old, obj)
}

// advance notes how far the watch has come.
func (s *Store[T]) advance(version string) {
	s.watched = version
	s.see(version)
}

func (s *Store[T]) see(version string) {
	if !notAfter(version, s.newest) {
		s.newest = version
	}
}

func (s *Store[T]) watchedVersion() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watched
}

func (s *Store[T]) newestVersion() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newest
}

func (s *Store[T]) addTombstone(obj T) {
	s.gone[keyOf(obj)] = tombstone{uid: obj.GetUID(), version: obj.GetResourceVersion()}
	s.remove(obj)
}

func (s *Store[T]) remove(obj T) {
	var none T
	s.items.set(keyOf(obj), none)
	s.publish(obj, none)
}

func (s *Store[T]) publish(old, current T) {
	for _, f := range s.subscribers {
		(*f)(old, current)
	}
}

// by returns the objects under a key of an index, in the order of their names.
func (s *Store[T]) by(name index, key string) []T { return s.items.under(name, key) }

// notAfter reports whether version a is known to be b or earlier. An object without a version always counts as new.
func notAfter(a, b string) bool {
	if a == "" || b == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order <= 0
}

// before reports whether version a is known to be earlier than b.
func before(a, b string) bool { return a != b && notAfter(a, b) }

func keyOf(obj Object) types.NamespacedName { return client.ObjectKeyFromObject(obj) }

func isNil[T Pointer](obj T) bool {
	var none T
	return obj == none
}

func uidOf[T Pointer](obj T) types.UID {
	if isNil(obj) {
		return ""
	}
	return obj.GetUID()
}
