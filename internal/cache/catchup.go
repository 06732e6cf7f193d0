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
	// listedUpTo is how many objects are simply listed again. That is quicker than the wait for a bookmark.
	listedUpTo = 500
	// The API server sends a bookmark 2 s before a watch's time is up, if that is still to come.
	bookmarkTimeoutSeconds = 3
	// proofTimeout is how long a proof may take before a list is made after all.
	proofTimeout = 5 * time.Second
)

// catchUp returns once the store has all that was written to a namespace, or to all, before the call.
func (s *source[T]) catchUp(ctx context.Context, namespace string) error {
	if s.store.items.count(namespace) > listedUpTo && s.watchIsCurrent(ctx, namespace) {
		return nil
	}
	return s.list(ctx, namespace)
}

// watchIsCurrent proves without a list that the watch has delivered everything up to the API server's present revision.
// A second watch from where the first one stands shows whether any change lies between the two.
func (s *source[T]) watchIsCurrent(ctx context.Context, namespace string) bool {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	from, known, head := s.store.watchedVersion(), s.store.newestVersion(), s.newList()
	// No object has this name, so none is sent. With a namespace, the API server looks up one key and scans nothing.
	if from == "" || s.client.List(ctx, head, client.InNamespace(cmp.Or(s.namespace, namespace)),
		client.MatchingFields{"metadata.name": "-"}) != nil {
		return false
	}
	present := head.GetResourceVersion()
	if !notAfter(known, present) {
		return false // The revisions have gone back.
	}
	lastChange, found := s.lastChange(ctx, from, present)
	return found && wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return notAfter(lastChange, s.store.watchedVersion()), nil
	}) == nil
}

// lastChange returns the revision of the last change after one revision and up to another, or the first if there is
// none.
func (s *source[T]) lastChange(ctx context.Context, from, to string) (last string, found bool) {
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
