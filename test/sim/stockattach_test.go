package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	stockAttachDetach = "stock attach-detach"
	// Stock forces a disk off a node that is not Ready after stockForcesAfter, and checks its attachments each
	// stockChecksEvery.
	stockForcesAfter, stockChecksEvery = 6 * time.Minute, time.Minute
)

// attachDetach is kube-controller-manager's controller of that name. It goes by its own memory, and not by the
// VolumeAttachments that exist.
type attachDetach struct {
	w       *world
	volumes []*attachedVolume
}

type attachedVolume struct {
	disk *disk
	node string
	// attached is false while the attach is under way. inUse is the node's last word, which outlives the Node.
	attached, inUse, reported, detaching bool
	// unwantedSince is when its last pod left, and checkAt when stock notices that it is no longer attached.
	unwantedSince, checkAt time.Time
}

func (c *attachDetach) act() bool {
	return slices.ContainsFunc(c.w.nodes(), c.updateStatus) || slices.ContainsFunc(c.volumes, c.reconcile) ||
		slices.ContainsFunc(c.w.pods(), c.attachFor)
}

// updateStatus overwrites a node's list from memory.
func (c *attachDetach) updateStatus(node *corev1.Node) bool {
	var list []corev1.AttachedVolume
	for _, v := range c.volumes {
		if name := c.w.uniqueName(v.disk); v.node == node.Name {
			v.inUse = slices.Contains(node.Status.VolumesInUse, name)
			if v.reported {
				list = append(list, corev1.AttachedVolume{Name: name})
			}
		}
	}
	if slices.Equal(list, node.Status.VolumesAttached) {
		return false
	}
	edit(c.w, stockAttachDetach, node, func(node *corev1.Node) { node.Status.VolumesAttached = list })
	return true
}

// wantedBy returns the PVs whose disks a pod needs.
func (c *attachDetach) wantedBy(pod *corev1.Pod) []*corev1.PersistentVolume {
	finished := ended(pod) || deleting(pod) && pod.Status.Phase == corev1.PodPending
	if pod.Spec.NodeName == "" || finished {
		return nil
	}
	return filter(c.w.volumesOf(pod), func(pv *corev1.PersistentVolume) bool { return pv.Spec.CSI != nil })
}

func (c *attachDetach) reconcile(v *attachedVolume) bool {
	w, va := c.w, c.w.attachmentOf(v.disk, v.node)
	wanted := slices.ContainsFunc(w.pods(), func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == v.node && slices.ContainsFunc(c.wantedBy(pod),
			func(pv *corev1.PersistentVolume) bool { return w.storageOf(pv).disk == v.disk })
	})
	usable := va != nil && va.Status.Attached
	if usable {
		v.checkAt = time.Time{}
	} else if v.attached && v.checkAt.IsZero() {
		v.checkAt = time.Now().Add(w.upTo(stockChecksEvery))
		w.after(time.Until(v.checkAt), w.wakeActors)
	}
	switch {
	case va == nil && (v.detaching || !v.attached), !v.detaching && !v.checkAt.IsZero() && !time.Now().Before(v.checkAt):
		c.volumes = slices.DeleteFunc(c.volumes, func(other *attachedVolume) bool { return other == v })
		return true
	case v.detaching:
		return false
	case !wanted:
		return c.detach(v, va)
	}
	v.unwantedSince = time.Time{}
	if v.reported || !v.attached && (!usable || deleting(va)) {
		return false
	}
	v.attached, v.reported = true, true
	return true
}

// detach takes any out-of-service taint, Moorage's too, as leave to detach a disk that is in use.
func (c *attachDetach) detach(v *attachedVolume, va *storagev1.VolumeAttachment) bool {
	w, node := c.w, one[*corev1.Node](c.w, "", v.node)
	if v.unwantedSince.IsZero() {
		v.unwantedSince = time.Now()
		w.after(stockForcesAfter, w.wakeActors)
	}
	timedOut := time.Since(v.unwantedSince) >= stockForcesAfter && (node == nil || !ready(node))
	switch {
	case v.inUse && !timedOut && (node == nil || len(node.Spec.Taints) == 0):
		return false
	case v.reported:
		v.reported = false
	default:
		v.detaching = true
		if va != nil {
			w.remove(stockAttachDetach, va)
		}
	}
	return true
}

func (c *attachDetach) attachFor(pod *corev1.Pod) bool {
	return slices.ContainsFunc(c.wantedBy(pod),
		func(pv *corev1.PersistentVolume) bool { return c.attach(pv, pod.Spec.NodeName) })
}

func (c *attachDetach) attach(pv *corev1.PersistentVolume, node string) bool {
	w, d := c.w, c.w.storageOf(pv).disk
	if one[*corev1.Node](w, "", node) == nil ||
		slices.ContainsFunc(c.volumes, func(v *attachedVolume) bool { return v.disk == d }) {
		return false
	}
	c.volumes = append(c.volumes, &attachedVolume{disk: d, node: node})
	w.add(stockAttachDetach, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: w.attachmentName(d, node)},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: string(w.cloud.driver), NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		},
	})
	return true
}
