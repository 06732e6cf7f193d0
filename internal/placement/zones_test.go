package placement_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// twoNames is a node whose driver calls its zone "nova".
var twoNames = pt.Objects{
	pt.With(pt.BareNode("b1", pt.ZoneB), func(n *corev1.Node) { n.Labels[volume.CinderZoneKey] = "nova" }),
}

func TestConflict(t *testing.T) {
	both := pt.Pod("app", "data", "logs")
	logs := func(zones ...string) pt.Objects { return pt.Bound(pt.Volume("logs", zones...)) }
	play(t, map[string]scene{
		"split": {
			pod: both, objects: []pt.Objects{data(inZones(pt.ZoneA)), logs(pt.ZoneB)},
			want: all(reason.ZonesConflict), says: `claim "data" is in us-east-1a, and claim "logs" is in us-east-1b`,
		},
		"no three share one": {
			pod:     pt.Pod("app", "data", "logs", "more"),
			objects: []pt.Objects{data(inZones("a", "b")), logs("b", "c"), pt.Bound(pt.Volume("more", "a", "c"))},
			want:    all(reason.ZonesConflict), says: `claim "more" is in a or c`,
		},
		"one in common": {
			pod: both, objects: []pt.Objects{data(inZones(pt.ZoneA, pt.ZoneB)), logs(pt.ZoneB)}, want: onlyZoneB,
		},
		"two names of one zone": {
			pod: both, objects: []pt.Objects{data(inZones("nova")), logs(pt.ZoneB), twoNames}, want: onlyZoneB,
		},
	})

	_, plan := scene{pod: both, objects: []pt.Objects{data(inZones(pt.ZoneA, pt.ZoneB)), logs(pt.ZoneB, "c")}}.prepare()
	if zones := plan.Zones(); !slices.Equal(zones, []cloud.Zone{pt.ZoneB}) {
		t.Errorf("the zones are %v", zones)
	}
}

func TestExcluded(t *testing.T) {
	const zone, affinity = corev1.LabelTopologyZone, "required node affinity"
	selecting := func(label, value string) func(*pod) {
		return func(p *pod) { p.Spec.NodeSelector = map[string]string{label: value} }
	}
	requiring := func(selector *corev1.NodeSelector) func(*pod) {
		return func(p *pod) {
			p.Spec.Affinity = &corev1.Affinity{
				NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector},
			}
		}
	}
	on := func(node string) func(*pod) { return func(p *pod) { p.Spec.NodeName = node } }
	notInA := corev1.NodeSelectorRequirement{Key: zone, Operator: corev1.NodeSelectorOpNotIn, Values: []string{pt.ZoneA}}
	daemon := &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{
			{MatchFields: []corev1.NodeSelectorRequirement{pt.In("metadata.name", "b1")}},
		},
	}
	for name, test := range map[string]struct {
		change  func(*pod)
		objects pt.Objects
		says    string
	}{
		"nodeName":           {change: on("b1"), says: `node "b1" (us-east-1b): claim "data" is in us-east-1a`},
		"selector":           {change: selecting(zone, pt.ZoneB), says: "spec.nodeSelector"},
		"beta selector":      {change: selecting(corev1.LabelFailureDomainBetaZone, pt.ZoneB), says: "spec.nodeSelector"},
		"hostname":           {change: selecting(corev1.LabelHostname, "b1"), says: "spec.nodeSelector"},
		"affinity":           {change: requiring(pt.Selector(pt.In(zone, pt.ZoneB), notInA)), says: affinity},
		"a DaemonSet's":      {change: requiring(daemon), says: affinity},
		"nodeName inside":    {change: on("a2")},
		"node to come":       {change: on("later")},
		"node with no zone":  {change: on("b1"), objects: pt.Objects{pt.BareNode("b1", "")}},
		"label to come":      {change: selecting("gpu", "yes")},
		"one term allows it": {change: requiring(pt.Selector(notInA, pt.In("gpu", "yes")))},
		"two names":          {change: selecting(zone, pt.ZoneB), objects: slices.Concat(twoNames, data(inZones("nova")))},
	} {
		t.Run(name, func(t *testing.T) {
			_, plan := scene{
				pod: pt.With(pt.Pod("app", "data"), test.change), objects: []pt.Objects{data(inZones(pt.ZoneA)), test.objects},
			}.prepare()
			if why, excluded := plan.Excluded(); excluded != (test.says != "") || !strings.Contains(why.Message, test.says) {
				t.Errorf("got %t, %q; want %q", excluded, why.Message, test.says)
			}
		})
	}
}
