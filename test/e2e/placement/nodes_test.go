package placement_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

const (
	rackLabel = "example.com/rack"
	sizeLabel = "example.com/size"
	widget    = "example.com/widget"
	region    = "us-east-1"
)

var (
	zones  = []string{"us-east-1a", "us-east-1b", "us-east-1c"}
	racks  = []string{"r1", "r2"}
	taints = []corev1.Taint{
		{Key: "dedicated", Value: "db", Effect: corev1.TaintEffectNoSchedule},
		{Key: "dedicated", Value: "web", Effect: corev1.TaintEffectNoExecute},
		{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule},
	}
)

func (g *generator) addNode() {
	name := fmt.Sprintf("n%d", len(g.nodes))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Labels = map[string]string{corev1.LabelHostname: name, sizeLabel: pick(g, "1", "2", "3")}
	if zone := pick(g, zones...); g.chance(92) {
		node.Labels[corev1.LabelTopologyZone], node.Labels[corev1.LabelTopologyRegion] = zone, region
		if g.chance(80) {
			node.Labels[volume.EBSZoneKey] = zone
		}
		if g.chance(30) {
			node.Labels[corev1.LabelFailureDomainBetaZone] = zone
		}
	}
	if g.chance(85) {
		node.Labels[rackLabel] = pick(g, racks...)
	}
	if g.chance(22) {
		node.Spec.Taints = append(node.Spec.Taints, pick(g, taints...))
	}
	node.Spec.Unschedulable = g.chance(10)
	if node.Spec.Unschedulable && g.chance(50) {
		node.Spec.Taints = append(node.Spec.Taints,
			corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	node.Status.Allocatable = corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse(pick(g, "1", "2", "4")),
		corev1.ResourceMemory:           resource.MustParse(pick(g, "1Gi", "2Gi", "4Gi")),
		corev1.ResourceEphemeralStorage: resource.MustParse("2Gi"),
		corev1.ResourcePods:             resource.MustParse(pick(g, "3", "5", "110", "110", "110")),
	}
	if g.chance(60) {
		node.Status.Allocatable[widget] = resource.MustParse(pick(g, "1", "2"))
	}
	node.Status.Capacity = node.Status.Allocatable
	g.nodes = append(g.nodes, node)
	g.addCSINode(name)
}

func (g *generator) addCSINode(name string) {
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}}
	csiNode.Annotations = map[string]string{corev1.MigratedPluginsAnnotationKey: "kubernetes.io/aws-ebs"}
	drivers := []string{string(cloud.EBS), shareDriver}
	if g.chance(5) {
		drivers = drivers[1:]
	}
	for _, driver := range drivers {
		entry := storagev1.CSINodeDriver{Name: driver, NodeID: name}
		if g.chance(80) {
			entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(pick[int32](g, 1, 2, 3, 25))}
		}
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, entry)
	}
	g.others = append(g.others, csiNode)
}
