// Package attachdetach_test drives replace mode's attach decisions, for a driver that is not Moorage's own.
package attachdetach_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

const (
	// served has an attacher, unserved has none, and attachless needs none.
	served, unserved, attachless = "disks.example.com", "idle.example.com", "files.example.com"
	forceAfter                   = 2 * time.Second
)

// scene is a bound claim, and two nodes that no other test uses.
type scene struct {
	*bed.Bed
	pv          *corev1.PersistentVolume
	here, there string
}

func newScene(b *bed.Bed, driver string, modes ...corev1.PersistentVolumeAccessMode) scene {
	s := scene{Bed: b, pv: b.CSIVolume("v", "1Gi", b.Namespace, driver), here: b.Name("here"), there: b.Name("there")}
	s.pv.Spec.AccessModes = append(s.pv.Spec.AccessModes, modes...)
	b.AddNode(fakenode.Spec{Name: s.here, Zone: bed.ZoneA})
	b.AddNode(fakenode.Spec{Name: s.there, Zone: bed.ZoneA})
	claim := b.Claim("data", "1Gi", b.Namespace)
	b.Create(s.pv, claim)
	b.WaitBound(claim)
	return s
}

func (s scene) start(node, name string) *corev1.Pod {
	pod := s.PodOn(node, name, "data")
	s.Create(pod)
	return pod
}

func (s scene) running(node, name string) *corev1.Pod {
	pod := s.start(node, name)
	s.WaitRunning(pod)
	return pod
}

func (s scene) attachment() storagev1.VolumeAttachment {
	all := s.Attachments(s.pv)
	if len(all) != 1 {
		s.T().Fatalf("the volume has %d attachments", len(all))
	}
	return all[0]
}

func (s scene) stays(va storagev1.VolumeAttachment, d time.Duration) {
	s.Consistently("the attachment to stay", d, func() error {
		if now := s.attachment(); now.UID != va.UID || now.DeletionTimestamp != nil {
			return errors.New("it was deleted")
		}
		return nil
	})
}

func (s scene) statusWrites() apiproxy.Match {
	return apiproxy.Match{Verb: apiproxy.AnyWrite, Resource: "nodes", Subresource: "status", Name: s.here}
}

func TestAttachDecisions(t *testing.T) {
	shared := bed.Start(t, bed.Options{
		Proxy: true, NoScheduler: true, Drivers: []string{served, unserved, attachless},
		Flags: []string{"--force-detach-after=" + forceAfter.String()},
	})
	shared.Nodes.StartAttacher(served)
	shared.Create(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: attachless}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	bed.RunCases(t, shared, bed.Cases{
		"mount starts just as detach begins":        mountAsDetachBegins,
		"missing from node status":                  statusIsDerived,
		"no timer detaches a mounted volume":        timeAloneNeverDetaches,
		"a finished pod gives up its disk":          finishedPod,
		"a delete that comes late is fenced off":    lateDelete,
		"a node's name passes to another machine":   reusedNodeName,
		"a plugin registers under a new ID":         newPluginID,
		"two volumes name one disk":                 twoVolumesOneDisk,
		"the volume's modes allow several nodes":    multiAttach,
		"a driver that needs no attaching":          noAttachRequired,
		"its CSIDriver comes after the pod":         lateCSIDriver,
		"an attach that failed still blocks others": uncertainAttachment,
		"a share's volume is made again":            renamedShare,
		"iSCSI is not served":                       iscsi,
	})
	t.Run("a tenant forges stock's event", func(t *testing.T) { forgedEvent(t, shared.For(t)) })
	t.Run("the timer and all else survive an outage", func(t *testing.T) { outage(t, shared.For(t)) })
}

func mountAsDetachBegins(t *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	va := s.attachment()
	writes := b.Proxy.Hold(s.statusWrites())
	defer writes.Lift()
	b.Delete(first)
	b.Until("the withdrawal to be on its way", writes.Reached)

	second := s.running(s.here, "second")
	writes.Lift()
	b.WaitFor(&va, "to lose its mark", func() bool { return volume.MarkOf(&va) == "" })
	s.stays(va, time.Second)
	if !volume.DiskOf(s.pv).ReportedOn(b.Node(s.here)) || len(b.Warnings(second)) > 0 {
		t.Errorf("the node reports %v, and the pod has warnings %q",
			b.Node(s.here).Status.VolumesAttached, b.Warnings(second))
	}
}

func statusIsDerived(_ *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	once := s.statusWrites()
	once.Times = 1
	failure := b.Proxy.Fail(once, http.StatusInternalServerError)
	defer failure.Lift()
	b.Delete(first)
	b.Until("the first status write to fail", failure.Reached)
	s.running(s.here, "second")

	node := b.Node(s.here)
	b.UpdateStatus(node, func() { node.Status.VolumesAttached = nil })
	b.WaitFor(node, "to report the disk again", func() bool { return volume.DiskOf(s.pv).ReportedOn(node) })
}

func lateDelete(_ *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	va := s.attachment()
	deletes := apiproxy.Match{Verb: apiproxy.Delete, Name: va.Name}
	held := b.Proxy.Hold(deletes)
	defer held.Lift()
	b.Delete(first)
	b.Until("the delete to be on its way", held.Reached)

	second := s.start(s.here, "second")
	b.WaitFor(&va, "to lose its mark", func() bool { return volume.MarkOf(&va) == "" })
	held.Lift()
	b.Until("the delete to be refused", func() bool {
		return slices.ContainsFunc(b.Proxy.Writes(deletes),
			func(w apiproxy.Write) bool { return w.Status == http.StatusConflict })
	})
	b.WaitRunning(second)
	s.stays(va, 0)
}

func timeAloneNeverDetaches(_ *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	va := s.attachment()
	defer b.Nodes.HoldUnmount(fakenode.Named(first)).Release()
	b.ForceDelete(first)
	second := s.start(s.there, "second")
	b.WaitEvent(second, "has yet to unmount")
	s.stays(va, 2*forceAfter)

	node := b.Node(s.here)
	b.Update(node, func() {
		node.Spec.Taints = append(node.Spec.Taints,
			corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
	})
	b.WaitRunning(second)
	b.WaitEvent(s.pv, "ForcedDetach", "out of service")
}

func finishedPod(t *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := b.PodOn(s.here, "first", "data")
	first.Spec.RestartPolicy = corev1.RestartPolicyNever
	b.Create(first)
	b.WaitRunning(first)
	b.Must(b.Nodes.Finish(first, 1))
	b.WaitPod(first, corev1.PodFailed)
	second := s.running(s.there, "second")
	if warnings := append(b.Warnings(first), b.Warnings(second)...); len(warnings) > 0 {
		t.Errorf("warnings: %q", warnings)
	}
}

// loseNode leaves the disk mounted on a machine whose Node is gone.
func (s scene) loseNode() storagev1.VolumeAttachment {
	first := s.running(s.here, "first")
	s.Nodes.Node(s.here).StopHeartbeat()
	s.Delete(s.Node(s.here))
	s.ForceDelete(first)
	va := s.attachment()
	s.WaitFor(&va, "to start its timer", func() bool { return !volume.GoneSince(&va).IsZero() })
	return va
}

func reusedNodeName(t *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	old := s.loseNode()
	b.Delete(&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: s.here}})
	b.AddNode(fakenode.Spec{Name: s.here, Zone: bed.ZoneA})
	s.running(s.here, "second")
	if s.attachment().UID == old.UID {
		t.Error("the new machine was given the old one's attachment")
	}
}

func newPluginID(_ *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	pod := s.running(s.here, "app")
	va := s.attachment()
	b.Update(&va, func() { va.Annotations[volume.AnnInstance] = s.here }) // A real attacher stores the plugin's ID.
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: s.here}}
	b.Get(csiNode)
	drivers := slices.Clone(csiNode.Spec.Drivers)
	for i := range drivers {
		drivers[i].NodeID += "-again"
	}
	b.Update(csiNode, func() { csiNode.Spec.Drivers = nil })
	b.Update(csiNode, func() { csiNode.Spec.Drivers = drivers })
	s.stays(va, 3*forceAfter)

	b.Delete(pod)
	b.WaitDetached(s.pv)
}

func forgedEvent(t *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	b.Must(b.Client.Create(t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: b.Namespace, Name: "forged"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: b.Namespace, Name: first.Name, UID: first.UID},
		Source:         corev1.EventSource{Component: "attachdetach-controller"},
		Reason:         "SuccessfulAttachVolume", LastTimestamp: metav1.Now(),
	}, client.FieldOwner("kube-controller-manager")))
	b.Delete(first)
	b.WaitGone(first)
	s.running(s.there, "second")
	if stopped, err := b.Moorage.Metric("moorage_stock_controller_active"); stopped > 0 || err != nil {
		t.Errorf("the metric is %v (%v)", stopped, err)
	}
}

func twoVolumesOneDisk(_ *testing.T, b *bed.Bed) {
	s := newScene(b, served)
	first := s.running(s.here, "first")
	twin, claim := b.CSIVolume("twin", "1Gi", b.Namespace, served), b.Claim("twin", "1Gi", b.Namespace)
	twin.Spec.CSI.VolumeHandle = s.pv.Spec.CSI.VolumeHandle
	second := b.PodOn(s.there, "second", claim.Name)
	b.Create(twin, claim, second)
	b.WaitEvent(second, "FailedAttachVolume", `pod "first" uses it on node`)
	b.Delete(first)
	b.WaitRunning(second)
}

func multiAttach(t *testing.T, b *bed.Bed) {
	s := newScene(b, served, corev1.ReadWriteMany)
	s.running(s.here, "first")
	s.running(s.there, "second")
	if len(b.Attachments(s.pv)) != 2 {
		t.Errorf("the attachments are %v", b.Attachments(s.pv))
	}
}

func noAttachRequired(t *testing.T, b *bed.Bed) {
	s := newScene(b, attachless)
	s.running(s.here, "app")
	if len(b.Attachments(s.pv)) > 0 {
		t.Errorf("the attachments are %v", b.Attachments(s.pv))
	}
}

// lateCSIDriver is kubernetes/kubernetes#89173.
func lateCSIDriver(_ *testing.T, b *bed.Bed) {
	const driver = "late.example.com"
	s := newScene(b, driver)
	pod := s.start(s.here, "app")
	b.Until("an attachment", func() bool { return len(b.Attachments(s.pv)) > 0 })
	va := s.attachment()
	b.Update(&va, func() { va.Finalizers = []string{"external-attacher/late-example-com"} })
	b.UpdateStatus(&va, func() { va.Status.AttachError = &storagev1.VolumeError{Message: "Unimplemented"} })
	b.WaitEvent(pod, "FailedAttachVolume")

	b.Create(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	b.WaitRunning(pod)
	b.WaitFor(&va, "to be deleted", func() bool { return va.DeletionTimestamp != nil })
	b.UpdateStatus(&va, func() { va.Status.DetachError = &storagev1.VolumeError{Message: "Unimplemented"} })
	b.Expect(0, []string{"explain", "pod/app", "-n", b.Namespace}, "is fine")
	b.Update(&va, func() { va.Finalizers = nil })
	b.WaitDetached(s.pv)
}

func uncertainAttachment(t *testing.T, b *bed.Bed) {
	s := newScene(b, unserved)
	first := s.start(s.here, "first")
	b.Until("an attachment", func() bool { return len(b.Attachments(s.pv)) > 0 })
	va := s.attachment()
	b.Update(&va, func() { va.Finalizers = []string{"external-attacher/idle-example-com"} })
	b.UpdateStatus(&va, func() { va.Status.AttachError = &storagev1.VolumeError{Message: "the array timed out"} })
	b.WaitEvent(first, "FailedAttachVolume", "the array timed out")

	b.Delete(first)
	second := s.start(s.there, "second")
	b.WaitEvent(second, "WaitForDetach", "is being detached")
	if got := s.attachment(); got.UID != va.UID {
		t.Fatalf("the disk went to node %s while it may be on another", got.Spec.NodeName)
	}
	b.Update(&va, func() { va.Finalizers = nil })
	b.WaitEvent(second, "AttachingVolume")
}

// renamedShare is kubernetes/kubernetes#141541. The test plays the attacher, which takes on no attachment without its
// PV.
func renamedShare(_ *testing.T, b *bed.Bed) {
	s := newScene(b, unserved, corev1.ReadWriteMany)
	old := s.start(s.here, "old")
	b.Until("an attachment", func() bool { return len(b.Attachments(s.pv)) > 0 })
	renamed, claim := b.CSIVolume("renamed", "1Gi", "renamed", unserved), b.Claim("renamed", "1Gi", "renamed")
	renamed.Spec.CSI, renamed.Spec.AccessModes = s.pv.Spec.CSI, s.pv.Spec.AccessModes
	pod := b.PodOn(s.here, "new", claim.Name)
	b.Create(renamed, claim, pod)
	b.WaitBound(claim)
	b.ForceDelete(old)
	b.Delete(b.Claim("data", "1Gi", ""), s.pv)
	b.WaitGone(s.pv)

	s.pv = renamed
	b.Until("an attachment that names the new volume", func() bool { return len(b.Attachments(renamed)) > 0 })
	va := s.attachment()
	b.UpdateStatus(&va, func() { va.Status.Attached = true })
	b.WaitRunning(pod)
}

func iscsi(_ *testing.T, b *bed.Bed) {
	pod := b.PodOn(bed.NodeA1, "app", "lun")
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{
		ISCSI: &corev1.ISCSIVolumeSource{TargetPortal: "san.invalid", IQN: "iqn.2001-04.invalid.san:lun"},
	}
	defer b.Nodes.HoldStart(fakenode.Named(pod)).Release()
	b.Create(pod)
	b.WaitEvent(pod, "VolumeNotServed", "iSCSI", "CSI driver")
}

func outage(t *testing.T, b *bed.Bed) {
	b.Must(b.Moorage.Restart("--force-detach-after=1h"))
	lost, moved := newScene(b, served), newScene(b.For(t), served)
	va, mover := lost.loseNode(), moved.running(moved.here, "first")
	waiting := lost.start(lost.there, "second")
	b.WaitEvent(waiting, "FailedAttachVolume", "is gone", "detaches the disk by force at")

	// With Moorage down a pod moves, and the hour passes.
	b.Moorage.Kill()
	b.Delete(mover)
	b.WaitGone(mover)
	successor := moved.start(moved.there, "second")
	b.Update(&va, func() { va.Annotations[volume.AnnNodeGoneSince] = time.Now().Add(-time.Hour).Format(time.RFC3339) })
	b.Must(b.Moorage.Start())
	b.WaitRunning(waiting, successor)
	b.WaitEvent(lost.pv, "ForcedDetach", fmt.Sprintf("node %q", lost.here))
}
