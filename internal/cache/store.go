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
// from Moorage's own write. The objects that it returns are shared and trimmed. Never modify them, and never send them
// to the API server in a full update.
type Store[T Pointer] struct {
	kind  Kind
	trim  func(T)
	items *table[T]

	// mu orders changes, and their delivery to subscribers. Readers do not take it.
	mu          sync.Mutex
	watched     string // the watch has delivered everything up to this resourceVersion
	newest      string // the latest resourceVersion seen from the watch, a live read or a write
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

// Confirmed is like Get. It also reports whether a live read agrees with the result: the read found the same UID, or
// also found no object.
func (s *Store[T]) Confirmed(live Live, namespace, name string) (T, bool) {
	obj := s.Get(namespace, name)
	uid, read := live[Ref{Kind: s.kind, Namespace: namespace, Name: name}]
	return obj, read && uid == uidOf(obj)
}

// List returns every object, in no order.
func (s *Store[T]) List() []T { return s.items.all() }

// Subscribe calls f after each change until ctx ends. old is nil for a new object, and current is nil for a deleted
// object. Their UIDs differ if a name was reused. f may read any store, but must not block or write to a store.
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

// Changes calls f with the old version and then the new version of each object that changes, until ctx ends.
func (s *Store[T]) Changes(ctx context.Context, f func(T)) {
	s.Subscribe(ctx, func(old, current T) {
		for _, obj := range [...]T{old, current} {
			if !isNil(obj) {
				f(obj)
			}
		}
	})
}

// Each is like Changes, and also calls f with every object that is already stored. It suits the usual subscriber, which
// wakes the keys that an object affects.
func (s *Store[T]) Each(ctx context.Context, f func(T)) {
	s.Changes(ctx, f)
	for _, obj := range s.List() {
		f(obj)
	}
}

// Put stores an object that did not come from the watch, unless a later version is known. The Store trims the object
// and takes ownership of it.
func (s *Store[T]) Put(obj T) {
	s.trim(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !notAfter(obj.GetResourceVersion(), s.watched) {
		s.storeIfNewer(obj)
	}
}

// putRead is Put for the result of a live read. asOf is the newest version that was known when the read began. putRead
// fails if the object comes from a restored etcd. Otherwise the store would keep its own later version, and the caller
// would treat that version as confirmed.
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

// Forget drops an object that is known to be deleted. It keeps a newer object that has the same name.
func (s *Store[T]) Forget(obj T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.Get(obj.GetNamespace(), obj.GetName()); uidOf(held) == obj.GetUID() && !isNil(held) {
		s.addTombstone(held)
	}
}

// mergeList applies a complete list that was read at version. held has the stored objects in the list's scope.
// mergeList calls remove for those that the list lacks, unless they are newer than the list.
func (s *Store[T]) mergeList(list []T, version string, held []T, remove func(T)) {
	slices.SortFunc(list, CompareNames) // Sorted objects are appended to the indexes, not inserted.
	for _, obj := range list {
		if !notAfter(obj.GetResourceVersion(), s.watched) {
			s.storeIfNewer(obj)
		}
	}
	for _, obj := range held {
		_, listed := slices.BinarySearchFunc(list, obj, CompareNames)
		if !listed && notAfter(obj.GetResourceVersion(), version) {
			remove(obj)
		}
	}
}

// rulesOut reports whether the store knows that obj was not in this state at revision asOf or later. If a consistent
// read returns such an object, etcd has been restored.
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

// storeIfNewer stores obj, unless the store has the same or a later version, or knows that obj is deleted.
func (s *Store[T]) storeIfNewer(obj T) {
	name, version := keyOf(obj), obj.GetResourceVersion()
	if tomb, deleted := s.gone[name]; deleted && (tomb.uid == obj.GetUID() || notAfter(version, tomb.version)) {
		return
	}
	old := s.Get(obj.GetNamespace(), obj.GetName())
	if !isNil(old) && notAfter(version, old.GetResourceVersion()) {
		return
	}
	s.recordVersion(version)
	s.items.set(name, obj)
	s.notifySubscribers(old, obj)
}

// advanceWatch records the resourceVersion that the watch has reached.
func (s *Store[T]) advanceWatch(version string) {
	s.watched = version
	s.recordVersion(version)
}

func (s *Store[T]) recordVersion(version string) {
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
	s.notifySubscribers(obj, none)
}

func (s *Store[T]) notifySubscribers(old, current T) {
	for _, f := range s.subscribers {
		(*f)(old, current)
	}
}

// by returns the objects that have a key in an index, sorted by name.
func (s *Store[T]) by(name index, key string) []T { return s.items.lookup(name, key) }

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
