package placement_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// tenant is a pod, and its attached disk.
func tenant(node, name string) pt.Objects {
	return append(pt.Bound(pt.Volume(name)), pt.PodOn(node, name, name), pt.Attached(name, node))
}

func TestSlots(t *testing.T) {
	full := refusals{"a1": reason.NoFreeSlot}
	one, y := slices.Concat(data(), tenant("a1", "x")), pt.Bound(pt.Volume("y"))
	published := func(slots string) pt.Objects {
		return pt.Objects{
			pt.With(pt.BareNode("a1", pt.ZoneA),
				func(n *corev1.Node) { n.Annotations = map[string]string{volume.AnnSlots(cloud.EBS): slots} }),
		}
	}
	class := pt.Class("c", cloud.EBS)
	selected := pt.Objects{class, pt.With(pt.Claim("y", "c"), func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{storagehelpers.AnnSelectedNode: "a1"}
	})}
	finished := pt.With(pt.PodOn("a1", "y", "y"), func(p *pod) { p.Status.Phase = corev1.PodFailed })
	reserving := func(pods ...*pod) placement.Options { return placement.Options{Reserved: pods} }
	noLimit := pt.With(pt.CSINode("a1", 0), func(n *storagev1.CSINode) { n.Spec.Drivers[0].Allocatable = nil })
	play(t, map[string]scene{
		"one left":               {objects: []pt.Objects{one}},
		"full":                   {objects: []pt.Objects{one, tenant("a1", "y")}, want: full, says: "ebs.csi.aws.com"},
		"detaching":              {objects: []pt.Objects{one, y, {pt.Deleted(pt.Attached("y", "a1"))}}, want: full},
		"detaching, its PV gone": {objects: []pt.Objects{one, {pt.Deleted(pt.Attached("y", "a1"))}}, want: full},
		"not yet attached":       {objects: []pt.Objects{one, y, {pt.PodOn("a1", "y", "y")}}, want: full},
		"finished and detached":  {objects: []pt.Objects{one, y, {finished}}},
		"an unbound claim's pod": {
			objects: []pt.Objects{one, {class, pt.Claim("y", "c"), pt.PodOn("a1", "y", "y")}}, want: full,
		},
		"being provisioned":            {objects: []pt.Objects{one, selected, {pt.Pod("y", "y")}}, want: full},
		"being provisioned for nobody": {objects: []pt.Objects{one, selected}},
		"being provisioned for itself": {objects: []pt.Objects{one, selected, {pt.Pod("y", "y")}}, pod: pt.Pod("y", "y")},
		"fewer than CSINode says":      {objects: []pt.Objects{one, published("1")}, want: full},
		"more than CSINode says":       {objects: []pt.Objects{one, tenant("a1", "y"), published("9")}, want: full},
		"an unreadable count":          {objects: []pt.Objects{one, published("many")}},
		"a driver with no limit":       {objects: []pt.Objects{one, tenant("a1", "y"), {noLimit}}},
		"its own disk is there": {
			objects: []pt.Objects{one, {pt.Attached("data", "a1")}, published("0")}, want: onlyZoneA,
		},
		"two disks":      {objects: []pt.Objects{one, y}, pod: pt.Pod("app", "data", "y"), want: full},
		"one disk twice": {objects: []pt.Objects{one}, pod: pt.Pod("app", "data", "data")},
		"each driver has its own": {
			objects: []pt.Objects{one, pt.Bound(pt.With(pt.Volume("y"), cinder))}, pod: pt.Pod("app", "data", "y"),
		},
		"reserved": {
			objects: []pt.Objects{one, y}, options: reserving(pt.PodOn("a1", "y", "y")), want: full,
		},
		"reserved, and seen since": {objects: []pt.Objects{one}, options: reserving(pt.PodOn("a1", "x", "x"))},
		"reserved twice": {
			objects: []pt.Objects{data(), y}, options: reserving(pt.PodOn("a1", "y", "y"), pt.PodOn("a1", "z", "y")),
		},
		"any other obstacle comes first": {
			objects: []pt.Objects{one, tenant("a1", "y"), pt.Bound(pt.Volume("far", pt.ZoneB))},
			pod:     pt.Pod("app", "data", "far"), want: onlyZoneB,
		},
	})
}

func TestVictimsFreeOnlyTheirOwnDisks(t *testing.T) {
	sharer := pt.PodOn("a1", "sharer", "y")
	c, plan := scene{objects: []pt.Objects{data(), tenant("a1", "x"), tenant("a1", "y"), {sharer}}}.prepare()
	node := c.Nodes.Get("", "a1")
	if why := plan.Check(placement.NewNodeInfo(c, node, "uid-x")); why != nil {
		t.Errorf("without x: %s", why.Message)
	}
	if plan.Check(placement.NewNodeInfo(c, node, "uid-y")) == nil {
		t.Error("a slot was freed, though its disk has another pod")
	}
}

func TestFailingAttaches(t *testing.T) {
	began := func(va *storagev1.VolumeAttachment, ago time.Duration) *storagev1.VolumeAttachment {
		va.CreationTimestamp = metav1.NewTime(now.Add(-ago))
		return va
	}
	failing := func(ago time.Duration, failure storagev1.VolumeError, disks ...string) pt.Objects {
		objects := append(data(), pt.CSINode("a1", 9))
		for _, disk := range disks {
			va := began(pt.Attached(disk, "a1"), ago)
			va.Status = storagev1.VolumeAttachmentStatus{AttachError: &failure}
			objects = append(objects, va)
		}
		return objects
	}
	ownedBy := func(namespaces ...string) (volumes pt.Objects) {
		for i, disk := range []string{"x", "y"} {
			volumes = append(volumes, pt.With(pt.Volume(disk), func(pv *corev1.PersistentVolume) {
				pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespaces[i], Name: disk}
			}))
		}
		return volumes
	}
	inline := func(objects pt.Objects) pt.Objects {
		for _, obj := range objects {
			if va, is := obj.(*storagev1.VolumeAttachment); is {
				va.Spec.Source = storagev1.VolumeAttachmentSource{
					InlineVolumeSpec: &pt.Volume(*va.Spec.Source.PersistentVolumeName).Spec,
				}
			}
		}
		return objects
	}
	stuck, refused := storagev1.VolumeError{Message: "timed out"}, refusals{"a1": reason.AttachesFailing}
	play(t, map[string]scene{
		"two disks": {objects: []pt.Objects{failing(time.Minute, stuck, "x", "y")}, want: refused},
		"of two tenants": {
			objects: []pt.Objects{failing(time.Minute, stuck, "x", "y"), ownedBy("shop", "blog")}, want: refused,
		},
		"of one tenant": {objects: []pt.Objects{failing(time.Minute, stuck, "x", "y"), ownedBy("blog", "blog")}},
		"named inline":  {objects: []pt.Objects{inline(failing(time.Minute, stuck, "x", "y"))}},
		"a revoked key": {
			objects: []pt.Objects{
				failing(time.Minute, storagev1.VolumeError{Message: "CustomerKeyHasBeenRevoked: the KMS key is unusable"}, "x",
					"y"),
			},
		},
		"one disk": {objects: []pt.Objects{failing(time.Minute, stuck, "x")}},
		"long ago": {objects: []pt.Objects{failing(time.Hour, stuck, "x", "y")}},
		"one worked before": {
			objects: []pt.Objects{failing(time.Minute, stuck, "x", "y"), {began(pt.Attached("z", "a1"), time.Hour)}},
			want:    refused,
		},
		"one worked since": {
			objects: []pt.Objects{failing(time.Minute, stuck, "x", "y"), {began(pt.Attached("z", "a1"), time.Second)}},
		},
		"no attach needed": {
			objects: []pt.Objects{failing(time.Minute, stuck, "x", "y"), {began(pt.Attached("data", "a1"), time.Hour)}},
			want:    onlyZoneA,
		},
		"missing disks": {
			objects: []pt.Objects{failing(time.Minute, storagev1.VolumeError{Message: "rpc error: code = NotFound"}, "x", "y")},
		},
		"missing disks, too": {
			objects: []pt.Objects{failing(time.Minute, storagev1.VolumeError{ErrorCode: new(int32(5))}, "x", "y")},
		},
	})
}

func TestRate(t *testing.T) {
	objects := []pt.Objects{
		data(), pt.Bound(pt.Volume("logs")),
		{pt.Attached("data", "a1"), pt.Deleted(pt.Attached("logs", "a2")), pt.CSINode("a2", 9)},
	}
	c, plan := scene{objects: objects, pod: pt.Pod("app", "data", "logs")}.prepare()
	for node, want := range map[string]placement.Suitability{
		"a1": {Held: 1, Disks: 2, Free: 1}, "a2": {Disks: 2, Free: 8}, "unknown": {},
	} {
		if got := plan.Rate(placement.NewNodeInfo(c, c.Nodes.Get("", node))); got != want {
			t.Errorf("%s: got %+v, want %+v", node, got, want)
		}
	}
}
