package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache/shared"
)

// API connects a Cluster to an API server. All components of a process share one API.
type API struct {
	*Cluster
	// Client always reads live. It is for kinds that the Cluster does not hold.
	Client         client.WithWatch
	ListNodeLeases NodeLeaseLister

	sources map[Kind]anySource
	// watched lists the kinds that Start and CatchUp keep up to date.
	watched []Kind
	synced  chan struct{}
	health  *health
	lists   shared.Reads[Ref]
}

func init() { utilruntime.Must(snapshotv1.AddToScheme(clientgoscheme.Scheme)) }

// Connect returns an API with an empty Cluster. The Cluster caches the ConfigMaps of configMapNamespace, or no
// ConfigMaps if that is "".
func Connect(config *rest.Config, configMapNamespace string) (*API, error) {
	direct, err := client.NewWithWatch(config, client.Options{})
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	coordination, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the API server: %w", err)
	}
	a := NewAPI(direct, configMapNamespace)
	a.ListNodeLeases = listLeaseSpecs(coordination.RESTClient())
	return a, nil
}

// NewAPI is like Connect, but uses the caller's client.
func NewAPI(direct client.WithWatch, configMapNamespace string) *API {
	a := &API{
		Cluster: New(), Client: direct, sources: map[Kind]anySource{}, synced: make(chan struct{}), health: newHealth(),
		ListNodeLeases: listWholeLeases(direct),
	}
	addSource(a, a.Pods, &corev1.Pod{}, &corev1.PodList{}, "")
	addSource(a, a.Claims, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}, "")
	addSource(a, a.Volumes, &corev1.PersistentVolume{}, &corev1.PersistentVolumeList{}, "")
	addSource(a, a.Nodes, &corev1.Node{}, &corev1.NodeList{}, "")
	addSource(a, a.Attachments, &storagev1.VolumeAttachment{}, &storagev1.VolumeAttachmentList{}, "")
	addSource(a, a.Classes, &storagev1.StorageClass{}, &storagev1.StorageClassList{}, "")
	addSource(a, a.CSINodes, &storagev1.CSINode{}, &storagev1.CSINodeList{}, "")
	addSource(a, a.Drivers, &storagev1.CSIDriver{}, &storagev1.CSIDriverList{}, "")
	if configMapNamespace != "" {
		addSource(a, a.ConfigMaps, &corev1.ConfigMap{}, &corev1.ConfigMapList{}, configMapNamespace)
	}
	a.watched = slices.Sorted(maps.Keys(a.sources))
	addSource(a, a.Namespaces, &corev1.Namespace{}, &corev1.NamespaceList{}, "")
	addSource(a, a.StatefulSets, &appsv1.StatefulSet{}, &appsv1.StatefulSetList{}, "")
	addSource(a, a.Snapshots, &snapshotv1.VolumeSnapshot{}, &snapshotv1.VolumeSnapshotList{}, "")
	addSource(a, a.SnapshotContents, &snapshotv1.VolumeSnapshotContent{}, &snapshotv1.VolumeSnapshotContentList{}, "")
	return a
}

func addSource[T Pointer](a *API, store *Store[T], empty T, emptyList client.ObjectList, namespace string) {
	a.sources[store.kind] = &source[T]{
		store: store, client: a.Client, health: a.health, empty: empty, emptyList: emptyList, namespace: namespace,
	}
}

// Start keeps the Cluster up to date until ctx ends.
func (a *API) Start(ctx context.Context) error {
	var running sync.WaitGroup
	filled := make(chan struct{}, len(a.watched))
	for _, kind := range a.watched {
		running.Go(func() { a.sources[kind].watch(ctx, func() { filled <- struct{}{} }) })
	}
	defer running.Wait()
	for range a.watched {
		select {
		case <-filled:
		case <-ctx.Done():
			return nil
		}
	}
	close(a.synced)
	return nil
}

// Synced returns a channel that is closed once every store has been filled.
func (a *API) Synced() <-chan struct{} { return a.synced }

// Ready is a readiness check.
func (a *API) Ready(*http.Request) error {
	select {
	case <-a.synced:
		return a.Stale()
	default:
		return errors.New("the caches are still being filled")
	}
}

// Read updates the objects that refs name in the Cluster from the API server, and records the reads in live.
func (a *API) Read(ctx context.Context, live Live, refs ...Ref) error {
	for _, ref := range refs {
		if err := a.read(ctx, live, ref); err != nil {
			return fmt.Errorf("reading %s: %w", ref, err)
		}
	}
	return nil
}

func (a *API) read(ctx context.Context, live Live, ref Ref) error {
	s, held := a.sources[ref.Kind]
	if !held {
		return errors.New("this kind is not cached")
	}
	if ref.Name == "" {
		if err := a.lists.Do(ctx, ref, func(ctx context.Context) error { return s.catchUp(ctx, ref.Namespace) }); err != nil {
			return err
		}
		live[ref] = ""
		return nil
	}
	// Treat an invalid name as not found. Anybody can write one into a claimRef or a pod, and the client would reject
	// every attempt to read it.
	if len(rest.IsValidPathSegmentName(ref.Name))+len(rest.IsValidPathSegmentName(ref.Namespace)) > 0 {
		live[ref] = ""
		return nil
	}
	uid, err := s.get(ctx, ref)
	if err == nil {
		live[ref] = uid
	}
	return err
}

// CatchUp returns once the Cluster holds everything that any client wrote before the call.
func (a *API) CatchUp(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range a.watched {
		group.Go(func() error { return a.Read(ctx, Live{}, Ref{Kind: kind}) })
	}
	return group.Wait()
}

// StoreWriteResult stores the API server's response to a write, so that the writer's next decision sees it. The cache
// takes ownership of obj.
func (a *API) StoreWriteResult(obj Object) {
	if s, held := a.sources[KindOf(obj)]; held {
		s.put(obj)
	}
}
