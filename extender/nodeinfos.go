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

// nodeInfos keeps each node's survey until something that it was made from changes, so that a filter pays one look-up a
// node.
type nodeInfos struct {
	cluster *cache.Cluster
	// mu is held through a survey. A change that the survey missed is announced after it, and so drops it.
	mu   sync.Mutex
	kept map[string]*placement.NodeInfo
}

func newNodeInfos(c *cache.Cluster) *nodeInfos {
	return &nodeInfos{cluster: c, kept: map[string]*placement.NodeInfo{}}
}

// get returns nil for a node that is not known.
func (s *nodeInfos) get(node string) *placement.NodeInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	nodeInfo := s.kept[node]
	if nodeInfo == nil {
		nodeInfo = placement.NewNodeInfo(s.cluster, s.cluster.Nodes.Get("", node))
		if nodeInfo != nil {
			s.kept[node] = nodeInfo
		}
	}
	return nodeInfo
}

// follow surveys every node, and calls changed after each later change that could bear on a placement.
func (s *nodeInfos) follow(ctx context.Context, changed func()) {
	c := s.cluster
	onChange(ctx, c.Pods, changed, func(pod *corev1.Pod) {
		s.drop(pod.Spec.NodeName)
		for _, name := range volume.ClaimNames(pod) {
			if claim := c.Claims.Get(pod.Namespace, name); claim != nil {
				s.drop(volume.SelectedNode(claim))
			}
		}
	})
	onChange(ctx, c.Claims, changed, func(claim *corev1.PersistentVolumeClaim) {
		s.drop(volume.SelectedNode(claim))
		s.dropUsers(claim.Namespace, claim.Name)
	})
	onChange(ctx, c.Volumes, changed, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil {
			s.dropUsers(ref.Namespace, ref.Name)
		}
		for _, va := range c.AttachmentsNaming(pv.Name) {
			s.drop(va.Spec.NodeName)
		}
	})
	onChange(ctx, c.Attachments, changed, func(va *storagev1.VolumeAttachment) { s.drop(va.Spec.NodeName) })
	onChange(ctx, c.Nodes, changed, func(node *corev1.Node) { s.drop(node.Name) })
	onChange(ctx, c.CSINodes, changed, func(node *storagev1.CSINode) { s.drop(node.Name) })
	onChange(ctx, c.Classes, changed, func(*storagev1.StorageClass) { s.dropAll() })
	onChange(ctx, c.Drivers, changed, func(*storagev1.CSIDriver) { s.dropAll() })
	for _, node := range c.Nodes.List() {
		s.get(node.Name)
	}
}

// onChange calls each with both versions of an object, and then changed.
func onChange[T cache.Pointer](ctx context.Context, store *cache.Store[T], changed func(), each func(T)) {
	store.Changes(ctx, each)
	store.Subscribe(ctx, func(_, _ T) { changed() })
}

func (s *nodeInfos) dropUsers(namespace, claim string) {
	for _, pod := range s.cluster.PodsNaming(namespace, claim) {
		s.drop(pod.Spec.NodeName)
	}
}

func (s *nodeInfos) drop(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.kept, node)
}

func (s *nodeInfos) dropAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.kept)
}
