package promise

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// node is the watcher's record of a Node. The record is kept after the Node is deleted.
type node struct {
	*corev1.Node
	gone     bool
	attached sets.Set[disk]
	// mounted holds the disks in volumesInUse that were also in volumesAttached at some time while in use. The kubelet can
	// have mounted only those. It also lists a disk that it is still waiting for, and that disk may be detached.
	mounted sets.Set[disk]
}

func (n *node) instance() string { return path.Base(n.Spec.ProviderID) }

// attachment is the watcher's record of a VolumeAttachment. The record is kept after the VolumeAttachment is deleted.
type attachment struct {
	node                         string
	disk                         disk
	wasAttached, detaching, gone bool
	madeByTest, deletedByTest    bool
}

func (w *Watcher) nodeChanged(c change, object *corev1.Node) {
	if c.created {
		w.nodes[object.Name] = &node{}
	}
	n, before := w.nodes[object.Name], w.nodes[object.Name].attached
	n.Node, n.gone, n.attached = object, c.deleted, sets.New[disk]()
	for _, entry := range object.Status.VolumesAttached {
		n.attached = n.attached.Union(disksIn(entry.Name))
	}
	n.mounted = disksIn(object.Status.VolumesInUse...).Intersection(n.mounted.Union(n.attached))
	if c.byTest {
		return
	}
	for d := range n.attached.Difference(before) {
		switch a := w.attachments[d.attachmentOn(n.Name)]; {
		case a == nil || !a.wasAttached:
			w.reportViolation(P6, "node %s lists disk %s as attached before its VolumeAttachment says so", n.Name, d)
		case a.detaching && !a.deletedByTest:
			w.reportViolation(P6, "node %s lists disk %s as attached after its detach began", n.Name, d)
		}
	}
}

func (w *Watcher) attachmentChanged(c change, object *storagev1.VolumeAttachment) {
	if c.created {
		w.attachmentCreated(c, object)
	}
	a := w.attachments[object.Name]
	a.wasAttached, a.gone = a.wasAttached || object.Status.Attached, c.deleted
	if a.detaching || !c.deleted && object.DeletionTimestamp == nil {
		return
	}
	a.detaching, a.deletedByTest = true, c.byTest
	if n := w.nodes[a.node]; n != nil && !c.byTest {
		// The stock controller obeys the out-of-service taint no matter who set it. The attacher must then keep P5, which
		// cloudCalled checks.
		obeysTaint := madeByStock(object) && slices.ContainsFunc(n.Spec.Taints, outOfService)
		w.checkDetach("VolumeAttachment "+object.Name+" is deleted", a.disk, n, obeysTaint, false)
	}
}

func (w *Watcher) attachmentCreated(c change, object *storagev1.VolumeAttachment) {
	a := &attachment{node: object.Spec.NodeName, madeByTest: c.byTest}
	w.attachments[object.Name] = a
	pv := &corev1.PersistentVolume{}
	if source := object.Spec.Source; source.InlineVolumeSpec != nil {
		pv.Spec = *source.InlineVolumeSpec
	} else if v := w.volumes[*source.PersistentVolumeName]; v != nil {
		pv = v.PersistentVolume
	}
	a.disk = diskOf(pv)
	if c.byTest || a.disk == (disk{}) || shared(pv.Spec.AccessModes) {
		return
	}
	// The stock controller considers only the attachments that it is certain of. Any failed detach makes it uncertain,
	// even a refused deletion of the VolumeAttachment. The attacher must then keep P4, which cloudCalled checks.
	if madeByStock(object) {
		return
	}
	for _, other := range w.attachments {
		if other.disk == a.disk && other.node != a.node && !other.gone {
			w.reportViolation(P4, "disk %s has a VolumeAttachment on node %s, and gets another on node %s",
				a.disk, other.node, a.node)
		}
	}
}

func madeByStock(attachment *storagev1.VolumeAttachment) bool {
	return slices.ContainsFunc(attachment.ManagedFields,
		func(e metav1.ManagedFieldsEntry) bool { return e.Manager == "kube-controller-manager" })
}

func outOfService(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }

// checkDetach checks P5 and P6 at the start of a detach. It skips P6 if an operator deleted the VolumeAttachment: the
// simulation checks that case.
func (w *Watcher) checkDetach(what string, d disk, n *node, stockObeysTaint, byOperator bool) {
	if n.mounted.Has(d) && !w.mayForce(n) && !stockObeysTaint {
		w.reportViolation(P5, "%s, while node %s has disk %s mounted", what, n.Name, d)
	}
	if n.attached.Has(d) && !n.gone && !byOperator {
		w.reportViolation(P6, "%s, while node %s lists disk %s as attached", what, n.Name, d)
	}
}

// mayForce reports whether P5 allows a mounted disk to be detached from the node. It does not check that
// --force-detach-after has passed, because etcd's changes have no timestamps.
func (w *Watcher) mayForce(n *node) bool {
	var power fakecloud.Power
	if w.options.Cloud != nil && n.Spec.ProviderID != "" {
		power = w.options.Cloud.Power(n.instance())
	}
	// A taint that Moorage set itself does not allow a forced detach: Moorage may rely only on the machine's power state.
	byOperator := func(t corev1.Taint) bool { return outOfService(t) && t.Value != "moorage" }
	return power == fakecloud.Stopped || power == fakecloud.Terminated || n.gone && power != fakecloud.Running ||
		slices.ContainsFunc(n.Spec.Taints, byOperator)
}

func (w *Watcher) cloudCalled(call fakecloud.Call) {
	if call.Op == fakecloud.Create {
		w.creates[call.Disk]++
		return
	}
	target, exists := w.options.Cloud.Disk(call.Disk)
	if !exists {
		return
	}
	if call.Op == fakecloud.Delete {
		w.deleteCalled(target)
		return
	}
	n := w.nodeOn(call.Instance)
	if n == nil {
		return
	}
	d := disk{w.options.Cloud.Driver(), target.ID}
	a := w.attachments[d.attachmentOn(n.Name)]
	for _, held := range target.Attachments {
		switch holder := w.nodeOn(held.Instance); {
		case call.Op == fakecloud.Detach && holder == n:
			w.checkDetach("the cloud is asked to detach", d, n, false, a != nil && a.deletedByTest)
		case call.Op == fakecloud.Attach && holder != nil && holder != n && !target.MultiAttach &&
			(a == nil || !a.madeByTest):
			w.reportViolation(P4, "the cloud is asked to attach disk %s to node %s, while node %s holds it",
				d, n.Name, holder.Name)
		}
	}
}

// nodeOn returns the node that runs on the instance, or nil. It prefers an existing Node to a deleted Node.
func (w *Watcher) nodeOn(instance string) (found *node) {
	for _, n := range w.nodes {
		if n.instance() == instance && (found == nil || found.gone) {
			found = n
		}
	}
	return found
}
