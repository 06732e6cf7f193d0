package placement_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
)

func TestRemoveAndAdd(t *testing.T) {
	other, lonely := peer("a1", "other"), app(repelledBy(term(byHost)))
	s := set(other)
	s.expect(t, lonely, "no yes yes")
	s.Add(other, "a2")
	s.expect(t, lonely, "yes no yes")
	s.Remove(other)
	s.Remove(other)
	s.expect(t, lonely, "yes yes yes")
	s.Add(pt.With(other, succeeded), "b1")
	s.expect(t, lonely, "yes yes no")
}

func TestRemoveFreesOnlyThePodsOwnAttachments(t *testing.T) {
	first, second := peer("a1", "first", using("x", "y")), peer("a1", "second", using("y"))
	s := set(slices.Concat(data(), pt.Bound(pt.Volume("logs")), pt.Bound(pt.Volume("x")), pt.Bound(pt.Volume("y")),
		pt.Objects{first, second, pt.Attached("x", "a1"), pt.Attached("y", "a1")})...)
	s.expect(t, app(using("data")), "no yes yes")
	s.Bind(pt.Claim("x", ""), pt.Volume("copy")) // The old disk is still the one that Remove must detach.
	s.Remove(first)
	s.expect(t, app(using("data")), "yes yes yes")
	s.expect(t, app(using("data", "logs")), "no yes yes")
	s.Remove(second)
	s.expect(t, app(using("data", "logs")), "yes yes yes")
	s.Add(first, "a1")
	s.expect(t, app(using("data")), "no yes yes")
}

func TestAnAttachmentStaysUntilItsLastPodIsRemoved(t *testing.T) {
	first, second := peer("a1", "first", using("x")), peer("a1", "second", using("x"))
	s := set(slices.Concat(data(), pt.Bound(pt.Volume("x")),
		pt.Objects{pt.CSINode("a1", 1), first, second, pt.Attached("x", "a1")})...)
	s.Bind(pt.Claim("x", ""), pt.With(pt.Volume("share"), nfs))
	s.Remove(first)
	s.expect(t, app(using("data")), "no yes yes")
	s.Remove(second)
	s.expect(t, app(using("data")), "yes yes yes")
}

func TestRemoveKeepsTheZoneThatAnAttachmentShowed(t *testing.T) {
	running := peer("b1", "app", using("data"))
	s := set(append(data(), running, pt.Attached("data", "b1"))...)
	s.Remove(running)
	s.expect(t, running, "no no yes")
}

func TestRemoveGivesUpEphemeralVolumes(t *testing.T) {
	running := peer("b1", "app", ephemeral)
	scratch := changeClaim(pt.Bound(pt.Volume("app-tmp", pt.ZoneB)), func(c *pvc) {
		c.Spec.StorageClassName = new("fast")
		c.OwnerReferences = []metav1.OwnerReference{{UID: running.UID, Controller: new(true)}}
	})
	s := set(append(scratch, running, pt.Class("fast", cloud.EBS))...)
	s.expect(t, running, "no no yes")
	s.Remove(running)
	s.expect(t, running, "yes yes yes")
}

func TestBind(t *testing.T) {
	old := changeClaim(data(inZones(pt.ZoneA)), func(c *pvc) { pt.Deleted(c).ResourceVersion = "7" })
	s, user := set(old...), app(using("data"))
	s.expect(t, user, "no no no")
	s.Bind(old[1].(*pvc), pt.Volume("copy", pt.ZoneB))
	s.expect(t, user, "no no yes")
	s.Bind(pt.With(pt.Claim("data", ""), func(c *pvc) { c.UID = "" }), old[0].(*pv))
	s.expect(t, user, "yes yes no")

	// A claim without a UID must not be paired with a PV that now belongs to another such claim.
	s.Bind(pt.With(pt.Claim("logs", ""), func(c *pvc) { c.UID = "" }), old[0].(*pv))
	s.expect(t, user, "no no no")
	s.expect(t, app(using("logs")), "yes yes no")
}

func TestAddNode(t *testing.T) {
	const zoneC = "us-east-1c"
	like := host("a1", pt.ZoneA, cordoned, tainted("gpu", corev1.TaintEffectNoSchedule),
		tainted(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute),
		tainted("ToBeDeletedByClusterAutoscaler", corev1.TaintEffectNoSchedule), func(n *node) {
			n.Labels[volume.EBSZoneKey], n.Labels["pool"] = pt.ZoneA, "db"
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		})
	s := set(append(data(requiring(volume.EBSZoneKey, zoneC)), like, peer("a1", "big", requesting("cpu=2")))...)
	apart := repelledBy(term(byHost))
	user := app(using("data"), selecting("pool", "db"), requesting("cpu=2"), tolerating("gpu"), apart)
	s.AddNode(like, zoneC)
	want := placement.Verdict{Answer: placement.Yes, Node: "new-node-in-" + zoneC}
	if got := s.FindNode(user); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := s.FindNode(app(using("data"))); got.Rule != placement.RuleTaints {
		t.Errorf("the node group's taint is lost: %+v", got)
	}
	s.Add(peer("", "db-1"), "new-node-in-"+zoneC)
	if got := s.FindNode(user); got.Rule != placement.RulePodAntiAffinity {
		t.Errorf("a pod on the new node is not seen: %+v", got)
	}
	s.AddNode(like, zoneC)
	if got := s.FindNode(user); got.Answer != placement.Yes || got.Node != "new-node-2-in-"+zoneC {
		t.Errorf("with a second new node: %+v", got)
	}
}

func TestSceneChangesNothingOutsideItself(t *testing.T) {
	running := peer("a1", "app", using("data"))
	like := host("a1", pt.ZoneA, tainted(corev1.TaintNodeNotReady, "NoSchedule"))
	claim, replacement := pt.Claim("data", ""), pt.Volume("copy", pt.ZoneB)
	s := set(append(data(), running, like, pt.Attached("data", "a1"))...)
	snapshot := func() (all []any) {
		c := s.cluster
		for _, obj := range []cache.Object{
			running, like, claim, replacement, c.Pods.List()[0], c.Claims.List()[0], c.Volumes.List()[0],
		} {
			all = append(all, obj.DeepCopyObject())
		}
		return append(all, len(c.Attachments.List()), len(c.Volumes.List()), len(c.Nodes.List()), len(c.CSINodes.List()))
	}
	before := snapshot()
	s.Remove(running)
	s.Bind(claim, replacement)
	s.AddNode(like, pt.ZoneB)
	s.Add(running, s.FindNode(running).Node)
	if diff := cmp.Diff(before, snapshot()); diff != "" {
		t.Error(diff)
	}
}
