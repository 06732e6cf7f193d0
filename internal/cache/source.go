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

// tenantPageSize is the page size for lists of pods and claims, which any tenant can make large.
const tenantPageSize = 128

// anySource is a source with its type parameter erased.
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
	// namespace, if set, limits the store to one namespace.
	namespace string
}

// listPage reads one page and trims it at once, so that a whole untrimmed list is never in memory.
func (s *source[T]) listPage(
	ctx context.Context, namespace string, options metav1.ListOptions,
) (runtime.Object, error) {
	// Request a consistent read. With any other resourceVersion, a lagging API server could answer.
	options.ResourceVersion, options.ResourceVersionMatch = "", ""
	if kind := s.store.kind; kind == Claim || kind == Pod {
		options.Limit = tenantPageSize
	}
	list := s.newList()
	pageOptions := &client.ListOptions{
		Namespace: namespace, Limit: options.Limit, Continue: options.Continue, Raw: &options,
	}
	if err := s.client.List(ctx, list, pageOptions); err != nil {
		return nil, err
	}
	return list, meta.EachListItem(list, func(item runtime.Object) error {
		s.store.trim(item.(T))
		return nil
	})
}

func (s *source[T]) get(ctx context.Context, ref Ref) (types.UID, error) {
	// "Not found" proves only the deletion of the object that was stored before the read began.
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
		return s.listPage(ctx, namespace, options)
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
	s.store.mergeList(items, version, held, s.store.addTombstone)
	return nil
}

func (s *source[T]) put(obj Object) { s.store.Put(obj.(T)) }

func (s *source[T]) newList() client.ObjectList {
	return s.emptyList.DeepCopyObject().(client.ObjectList)
}
