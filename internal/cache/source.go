package cache

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// tenantPage is the size of a page of the kinds whose objects anybody can make large.
const tenantPage = 128

// anySource is a source of whichever kind.
type anySource interface {
	watch(ctx context.Context, filled func())
	get(ctx context.Context, ref Ref) (types.UID, error)
	catchUp(ctx context.Context, namespace string) error
	put(obj Object)
}

// source fills one Store from the API server.
type source[T Pointer] struct {
	store     *Store[T]
	client    client.WithWatch
	health    *health
	empty     T
	emptyList client.ObjectList
	// namespace confines the store, if set.
	namespace string
}

// page reads one page, trimmed at once so that a whole untrimmed list is never in memory.
func (s *source[T]) page(ctx context.Context, namespace string, options metav1.ListOptions) (runtime.Object, error) {
	options.ResourceVersion, options.ResourceVersionMatch = "", "" // Any other version lets a lagging API server answer.
	if kind := s.store.kind; kind == Claim || kind == Pod {
		options.Limit = tenantPage
	}
	list := s.newList()
	if err := s.client.List(ctx, list, &client.ListOptions{
		Namespace: namespace, Limit: options.Limit, Continue: options.Continue, Raw: &options,
	}); err != nil {
		return nil, err
	}
	return list, meta.EachListItem(list, func(item runtime.Object) error {
		s.store.trim(item.(T))
		return nil
	})
}

func (s *source[T]) get(ctx context.Context, ref Ref) (types.UID, error) {
	// "Not found" is news only about what was held before the read began.
	held, known := s.store.Get(ref.Namespace, ref.Name), s.store.newestVersion()
	obj := s.empty.DeepCopyObject().(T)
	err := s.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, obj)
	switch {
	case apierrors.IsNotFound(err):
		if !isNil(held) {
			s.store.Forget(held)
		}
		return "", nil
	case err != nil:
		return "", err
	}
	return obj.GetUID(), s.store.putRead(obj, known)
}

func (s *source[T]) list(ctx context.Context, namespace string) error {
	if s.namespace != "" {
		namespace = s.namespace
	}
	known := s.store.newestVersion()
	all, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.page(ctx, namespace, options)
	}).ListWithAlloc(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	listMeta, err := meta.ListAccessor(all)
	if err != nil {
		return err
	}
	var items []T
	if err := meta.EachListItemWithAlloc(all, func(item runtime.Object) error {
		items = append(items, item.(T))
		return nil
	}); err != nil {
		return err
	}

	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	version := listMeta.GetResourceVersion()
	if before(version, known) || slices.ContainsFunc(items, func(obj T) bool { return s.store.rulesOut(obj, version) }) {
		return errWentBack
	}
	var held []T
	if namespace == "" {
		held = s.store.List()
	} else {
		held = s.store.by(byNamespace, namespace)
	}
	s.store.merge(items, version, held, s.store.addTombstone)
	return nil
}

func (s *source[T]) put(obj Object) { s.store.Put(obj.(T)) }

func (s *source[T]) newList() client.ObjectList {
	return s.emptyList.DeepCopyObject().(client.ObjectList)
}
