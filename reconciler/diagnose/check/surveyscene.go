package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
)

// volumeChoice says whether a pod's volumes count. They do not for a zone that they are yet to be moved to.
type volumeChoice bool

const withVolumes, withoutVolumes volumeChoice = true, false

// examine applies the scheduler's other rules to the first few candidates that have passed so far. Those rules need
// whole pods and nodes, which take two requests for each node.
func (s podSubject) examine(candidates []candidate, volumes volumeChoice) {
	var open []*candidate
	for i := range candidates {
		if c := &candidates[i]; c.verdict.Answer == placement.Yes {
			c.verdict = placement.Verdict{Answer: placement.Unknown, Node: c.Name, Why: fmt.Sprintf(
				"node %q was not checked for free resources and for the rules between pods", c.Name)}
			open = append(open, c)
		}
	}
	if len(open) == 0 {
		return
	}
	pod := s.Details.Pod(s.pod)
	if pod == nil {
		return
	}
	if volumes == withoutVolumes {
		pod.Spec.Volumes = nil
	}
	pods, known := s.Details.PodsSelectedBy(pod)
	if !known {
		return
	}
	nodes := map[string]*corev1.Node{}
	for _, node := range s.nodes() {
		nodes[node.Name] = node.Node
	}
	open = slices.DeleteFunc(open[:min(len(open), maxNamed)], func(c *candidate) bool {
		whole, residents := s.Details.Node(c.Name)
		if whole != nil {
			nodes[c.Name], pods = placement.WithCordon(whole, false), append(pods, residents...)
		}
		return whole == nil
	})
	scene := placement.NewScene(s.storageOfPod(open), slices.Collect(maps.Values(nodes)), uniquePods(pods), nil,
		placement.Options{ZoneMap: s.Settings.ZoneMap, Now: s.Now})
	for _, c := range open {
		c.verdict = scene.CanRun(pod, nodes[c.Name])
	}
}

func uniquePods(pods []*corev1.Pod) []*corev1.Pod {
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	return slices.CompactFunc(pods, func(a, b *corev1.Pod) bool { return a.UID == b.UID })
}

// storageOfPod returns only the storage objects that bear on this pod, because a Scene copies all that it is given. The
// rules on other pods' disks were checked against the whole cluster already.
func (s podSubject) storageOfPod(nodes []*candidate) *cache.Cluster {
	small := cache.New()
	add := func(obj cache.Object) { small.Put(obj.DeepCopyObject().(cache.Object)) }
	for _, use := range s.uses {
		if use.Claim == nil {
			continue
		}
		add(use.Claim)
		if use.Volume != nil {
			add(use.Volume)
			continue
		}
		reserved := s.VolumesNaming(s.pod.Namespace, use.ClaimName)
		for _, pv := range append(reserved, s.FreeVolumes(volume.ClassOf(use.Claim))...) {
			add(pv)
		}
	}
	for _, class := range s.Classes.List() {
		add(class)
	}
	for _, driver := range s.Drivers.List() {
		add(driver)
	}
	for _, node := range nodes {
		if csiNode := s.CSINodes.Get("", node.Name); csiNode != nil {
			add(csiNode)
		}
	}
	return small
}
