package cache

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
)

// feed is a Store as a reflector sees it.
type feed[T Pointer] struct {
	store *Store[T]
	// filled is told of each complete list.
	filled func()
	// wentBack is told when a list shows that the store holds a history which no longer exists.
	wentBack func()
	// newest and deleted are what the store knew when the last list began: its newest version, and its tombstones.
	newest  string
	deleted map[types.NamespacedName]tombstone
}

func newFeed[T Pointer](store *Store[T], filled func()) *feed[T] {
	return &feed[T]{store: store, filled: filled, wentBack: func() {}}
}

func (f *feed[T]) Add(obj any) error { return f.Update(obj) }

func (f *feed[T]) Update(item any) error {
	s, obj := f.store, item.(T)
	s.trim(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offer(obj)
	s.advance(obj.GetResourceVersion())
	return nil
}

func (f *feed[T]) Delete(item any) error {
	s, obj := f.store, item.(T)
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.Get(obj.GetNamespace(), obj.GetName()); uidOf(held) == obj.GetUID() {
		s.remove(held)
	}
	if s.gone[keyOf(obj)].uid == obj.GetUID() {
		delete(s.gone, keyOf(obj))
	}
	s.advance(obj.GetResourceVersion())
	return nil
}

// listBegins notes what the coming list must bear out. Where it does not, etcd was restored, and the list is right.
func (f *feed[T]) listBegins() {
	s := f.store
	s.mu.Lock()
	defer s.mu.Unlock()
	f.newest, f.deleted = s.newest, maps.Clone(s.gone)
}

func (f *feed[T]) Replace(items []any, version string) error {
	s, list := f.store, make([]T, len(items))
	for i, item := range items {
		list[i] = item.(T)
	}
	defer f.filled()
	s.mu.Lock()
	defer s.mu.Unlock()
	if before(version, s.watched) || before(version, f.newest) || f.contradicts(list, version) {
		f.wentBack()
		f.reset(list)
	}
	s.merge(list, version, s.List(), s.remove)
	s.advance(version)

	// A tombstone is needed only while the watch has yet to report the deletion.
	pending := map[types.NamespacedName]tombstone{}
	for _, obj := range list {
		if tomb, deleted := s.gone[keyOf(obj)]; deleted && tomb.uid == obj.GetUID() {
			pending[keyOf(obj)] = tomb
		}
	}
	for name, tomb := range s.gone {
		if !notAfter(tomb.version, version) {
			pending[name] = tomb
		}
	}
	s.gone = pending
	return nil
}

// contradicts reports whether a list has an object that the watch, or a deletion that was known before it, rules out.
func (f *feed[T]) contradicts(list []T, version string) bool {
	return slices.ContainsFunc(list, func(obj T) bool {
		tomb, deleted := f.deleted[keyOf(obj)]
		return deleted && tomb.uid == obj.GetUID() || f.store.rulesOut(obj, version)
	})
}

// reset puts a list in the place of all that is held. No object that exists in both is missing at any moment, as a
// decision that is under way could take that for its deletion.
func (f *feed[T]) reset(list []T) {
	s := f.store
	s.watched, s.newest = "", ""
	clear(s.gone)
	slices.SortFunc(list, byName)
	for _, held := range s.List() {
		if _, listed := slices.BinarySearchFunc(list, held, byName); !listed {
			s.remove(held)
		}
	}
	for _, obj := range list {
		old := s.Get(obj.GetNamespace(), obj.GetName())
		s.items.set(keyOf(obj), obj)
		s.publish(old, obj)
	}
}

func (f *feed[T]) Resync() error { return nil }

// Transformer trims a streamed list as it arrives.
func (f *feed[T]) Transformer() toolscache.TransformFunc {
	return func(item any) (any, error) {
		f.store.trim(item.(T))
		return item, nil
	}
}
