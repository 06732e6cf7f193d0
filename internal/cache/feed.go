package cache

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
)

// feed adapts a Store to the store interface of client-go's reflector.
type feed[T Pointer] struct {
	store *Store[T]
	// filled is called after each complete list.
	filled func()
	// wentBack is called when a list shows that the store holds changes that etcd has lost, as after a restore.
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
	s.storeIfNewer(obj)
	s.advanceWatch(obj.GetResourceVersion())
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
	s.advanceWatch(obj.GetResourceVersion())
	return nil
}

// beginList records what the store knows before a list starts. If the list contradicts that, etcd was restored, and the
// list replaces the store's contents.
func (f *feed[T]) beginList() {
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
		f.replaceAll(list)
	}
	s.mergeList(list, version, s.List(), s.remove)
	s.advanceWatch(version)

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

// contradicts reports whether a list has an object that is inconsistent with what the watch delivered, or that was
// known to be deleted before the list began.
func (f *feed[T]) contradicts(list []T, version string) bool {
	return slices.ContainsFunc(list, func(obj T) bool {
		tomb, deleted := f.deleted[keyOf(obj)]
		return deleted && tomb.uid == obj.GetUID() || f.store.rulesOut(obj, version)
	})
}

// replaceAll replaces the store's contents with a list. An object that is in both is never missing in between, because
// a concurrent decision could mistake that for a deletion.
func (f *feed[T]) replaceAll(list []T) {
	s := f.store
	s.watched, s.newest = "", ""
	clear(s.gone)
	slices.SortFunc(list, CompareNames)
	for _, held := range s.List() {
		if _, listed := slices.BinarySearchFunc(list, held, CompareNames); !listed {
			s.remove(held)
		}
	}
	for _, obj := range list {
		old := s.Get(obj.GetNamespace(), obj.GetName())
		s.items.set(keyOf(obj), obj)
		s.notifySubscribers(old, obj)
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
