package cache

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// maxRelistSize is the largest number of objects for which catchUp simply lists again. Such a list is quicker than
	// waiting for a bookmark.
	maxRelistSize = 500
	// The API server sends a bookmark 2 s before a watch times out, so the timeout must be longer than 2 s.
	bookmarkTimeoutSeconds = 3
	// proofTimeout is how long confirmWatchIsCurrent may take before catchUp falls back to a list.
	proofTimeout = 5 * time.Second
)

// IsQuickToCatchUp reports whether a live read of all the store's objects is a short list. For a larger store, that
// read waits a second or more for a bookmark.
func (s *Store[T]) IsQuickToCatchUp() bool { return s.items.count("") <= maxRelistSize }

// catchUp returns once the store has everything that was written to a namespace before the call. An empty namespace
// means all namespaces.
func (s *source[T]) catchUp(ctx context.Context, namespace string) error {
	if s.store.items.count(namespace) > maxRelistSize {
		current := s.confirmWatchIsCurrent(ctx, namespace)
		if current {
			return nil
		}
	}
	return s.list(ctx, namespace)
}

// confirmWatchIsCurrent proves, without a full list, that the store's watch has delivered everything up to the API
// server's current revision. A second watch finds the last change between the store's revision and the current
// revision. The function then waits for the store's watch to deliver that change.
func (s *source[T]) confirmWatchIsCurrent(ctx context.Context, namespace string) bool {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	from, known, head := s.store.watchedVersion(), s.store.newestVersion(), s.newList()
	if from == "" {
		return false
	}
	// This list only fetches the current revision: no object is named "-", so none is returned. With a namespace, the API
	// server looks up one key and scans nothing.
	inNamespace := client.InNamespace(cmp.Or(s.namespace, namespace))
	if err := s.client.List(ctx, head, inNamespace, client.MatchingFields{"metadata.name": "-"}); err != nil {
		return false
	}
	present := head.GetResourceVersion()
	if !notAfter(known, present) {
		return false // The revision has decreased, as after a restore of etcd.
	}
	lastChange, found := s.findLastChange(ctx, from, present)
	if !found {
		return false
	}
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return notAfter(lastChange, s.store.watchedVersion()), nil
	})
	return err == nil
}

// findLastChange returns the revision of the last change after from, up to and including to. It returns from if there
// is no such change.
func (s *source[T]) findLastChange(ctx context.Context, from, to string) (last string, found bool) {
	if notAfter(to, from) {
		return from, true
	}
	changes, err := s.client.Watch(ctx, s.newList(), &client.ListOptions{Namespace: s.namespace, Raw: &metav1.ListOptions{
		ResourceVersion: from, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(bookmarkTimeoutSeconds)),
	}})
	if err != nil {
		return "", false
	}
	defer changes.Stop()
	last = from
	for change := range changes.ResultChan() {
		obj, is := change.Object.(T)
		if !is {
			break // An error, such as a revision that is too old.
		}
		version := obj.GetResourceVersion()
		if change.Type != watch.Bookmark && notAfter(version, to) {
			last = version
		}
		if notAfter(to, version) {
			return last, true
		}
	}
	return "", false
}
