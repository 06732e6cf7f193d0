package state

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// feed is a Store as a reflector sees it.
type feed[T Pointer] struct {
	store  *Store[T]
	filled func()
}

func newFeed[T Pointer](store *Store[T], filled func()) *feed[T] {
	return &feed[T]{store: store, filled: sync.OnceFunc(filled)}
}

func (f *feed[T]) Add(obj any) error { return f.Update(obj) }

func (f *feed[T]) Update(item any) error {
	s, obj := f.store, item.(T)
	s.trim(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offer(obj)
	s.watched = obj.GetResourceVersion()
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
	s.watched = obj.GetResourceVersion()
	return nil
}

func (f *feed[T]) Replace(items []any, version string) error {
	s, list := f.store, make([]T, len(items))
	for i, item := range items {
		list[i] = item.(T)
	}
	defer f.filled()
	s.mu.Lock()
	defer s.mu.Unlock()
	if version != s.watched && notAfter(version, s.watched) {
		f.reset()
	}
	s.merge(list, version, s.List(), s.remove)
	s.watched = version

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

// reset forgets a history that no longer exists: versions go backwards only when etcd was restored from a backup.
func (f *feed[T]) reset() {
	for _, obj := range f.store.List() {
		f.store.remove(obj)
	}
	f.store.watched = ""
	clear(f.store.gone)
}

func (f *feed[T]) Resync() error { return nil }

// Transformer trims a streamed list as it arrives.
func (f *feed[T]) Transformer() cache.TransformFunc {
	return func(item any) (any, error) {
		f.store.trim(item.(T))
		return item, nil
	}
}
