package recycle

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

// hostsOf returns the nodes that a hostPath volume's affinity allows.
func hostsOf(c *cache.Cluster, pv *corev1.PersistentVolume) []string {
	if pv.Spec.HostPath == nil || pv.Spec.NodeAffinity == nil {
		return nil
	}
	var hosts []string
	for _, node := range c.Nodes.List() {
		if matches, err := corev1helpers.MatchNodeSelectorTerms(node, pv.Spec.NodeAffinity.Required); matches && err == nil {
			hosts = append(hosts, node.Name)
		}
	}
	return hosts
}

// refusal says why a volume cannot be scrubbed, or is "".
func (s Snapshot) refusal() string {
	spec := s.pv.Spec
	switch place := volume.PlaceOf(s.pv); {
	case ptr.Deref(spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return "its volumeMode is Block, and a scrub only removes files"
	case writableMode(s.pv) == "" || volume.ReadOnly(s.pv):
		return "it is read-only"
	case place.IsSystemDir():
		// The scrub pod sees only its mount point, so it cannot detect a system directory itself.
		return fmt.Sprintf("its path %q holds the node's own files", place.Dir)
	case spec.HostPath != nil && spec.NodeAffinity == nil:
		return "it is a hostPath volume with no nodeAffinity, so no single node is known to hold its data"
	case spec.HostPath != nil && len(s.hosts) != 1:
		return fmt.Sprintf("it is a hostPath volume whose nodeAffinity matches %d nodes, "+
			"so no single node is known to hold its data", len(s.hosts))
	default:
		return ""
	}
}
