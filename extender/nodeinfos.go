package extender

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
)

// nodeInfos caches each node's NodeInfo until an object that it was built from changes. A filter request then costs one
// lookup per node.
type nodeInfos struct {
	cluster *cache.Cluster
	// mu is held while a NodeInfo is built. A change that the build missed therefore invalidates the NodeInfo after it is
	// stored.
	mu     sync.Mutex
	byNode map[string]*placement.NodeInfo
}

func newNodeInfos(c *cache.Cluster) *nodeInfos {
	return &nodeInfos{cluster: c, byNode: map[string]*placement.NodeInfo{}}
}

// get returns nil for a node that is not known.
func (s *nodeInfos) get(node string) *placement.NodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodeInfo := s.byNode[node]
	if nodeInfo == nil {
		nodeInfo = placement.NewNodeInfo(s.cluster, s.cluster.Nodes.Get("", node))
		if nodeInfo != nil {
			s.byNode[node] = nodeInfo
		}
	}
	return nodeInfo
}

// watchChanges builds the NodeInfo of every node. After each later change that could affect placement, it invalidates
// the affected nodes and calls changed.
func (s *nodeInfos) watchChanges(ctx context.Context, changed func()) {
	c := s.cluster
	onChange(ctx, c.Pods, changed, func(pod *corev1.Pod) {
		s.invalidateNode(pod.Spec.NodeName)
		for _, name := range volume.ClaimNames(pod) {
			if claim := c.Claims.Get(pod.Namespace, name); claim != nil {
				s.invalidateNode(volume.SelectedNode(claim))
			}
		}
	})
	onChange(ctx, c.Claims, changed, func(claim *corev1.PersistentVolumeClaim) {
		s.invalidateNode(volume.SelectedNode(claim))
		s.invalidateNodesUsingClaim(claim.Namespace, claim.Name)
	})
	onChange(ctx, c.Volumes, changed, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			s.invalidateNodesUsingClaim(ref.Namespace, ref.Name)
		}
		for _, va := range c.AttachmentsNaming(pv.Name) {
			s.invalidateNode(va.Spec.NodeName)
		}
	})
	onChange(ctx, c.Attachments, changed, func(va *storagev1.VolumeAttachment) { s.invalidateNode(va.Spec.NodeName) })
	onChange(ctx, c.Nodes, changed, func(node *corev1.Node) { s.invalidateNode(node.Name) })
	onChange(ctx, c.CSINodes, changed, func(node *storagev1.CSINode) { s.invalidateNode(node.Name) })
	onChange(ctx, c.Classes, changed, func(*storagev1.StorageClass) { s.invalidateAll() })
	onChange(ctx, c.Drivers, changed, func(*storagev1.CSIDriver) { s.invalidateAll() })
	for _, node := range c.Nodes.List() {
		s.get(node.Name)
	}
}

// onChange subscribes to a store. For every change, it calls each with the old and the new object, then calls changed.
func onChange[T cache.Pointer](ctx context.Context, store *cache.Store[T], changed func(), each func(T)) {
	store.Changes(ctx, each)
	store.Subscribe(ctx, func(_, _ T) { changed() })
}

func (s *nodeInfos) invalidateNodesUsingClaim(namespace, claim string) {
	for _, pod := range s.cluster.PodsNaming(namespace, claim) {
		s.invalidateNode(pod.Spec.NodeName)
	}
}

func (s *nodeInfos) invalidateNode(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byNode, node)
}

func (s *nodeInfos) invalidateAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byNode)
}
