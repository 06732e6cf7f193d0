package fakenode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/csi-translation-lib/plugins"
)

// The kubelet's own timings.
const (
	populatorLoop = 100 * time.Millisecond
	podWorkerPoll = 300 * time.Millisecond
	podWorkerWait = 10 * time.Second
	firstBackOff  = 500 * time.Millisecond
	lastBackOff   = 2*time.Minute + 2*time.Second
)

// mountAll mounts the pod's volumes. It returns false if the pod was stopped before all of them were mounted.
func (w *worker) mountAll() bool {
	for _, source := range w.pod.Spec.Volumes {
		v := w.awaitClaim(&source)
		if v == nil {
			return false
		}
		if w.node.fleet.needsAttach(v.pv) {
			v.use = w.node.acquire(v.uniqueName())
		}
		w.volumes[source.Name] = v
	}
	for _, source := range w.pod.Spec.Volumes {
		mounted := w.awaitMount(source.Name)
		if !mounted {
			return false
		}
	}
	return true
}

func (w *worker) awaitClaim(source *corev1.Volume) *volume {
	warnAt := time.Now().Add(podWorkerPoll)
	for until(w.wanted, w.node.alive) {
		late := time.Now().After(warnAt)
		v, err := w.resolve(w.wanted, source)
		if err == nil {
			return v
		}
		if late && w.wanted.Err() == nil {
			w.warn("FailedMount", fmt.Sprintf("Unable to attach or mount volumes: volume %q: %v", source.Name, err))
			warnAt = time.Now().Add(podWorkerWait)
		}
		sleep(w.wanted, populatorLoop)
	}
	return nil
}

func (w *worker) awaitMount(name string) bool {
	ctx, v := w.wanted, w.volumes[name]
	// The kubelet raises no event while it waits for the attach, however long that takes.
	if v.use != nil {
		attachless := func() bool { return !w.node.fleet.needsAttach(v.pv) }
		waitEnded := retry(ctx, func() bool {
			until(ctx, func() bool { return attachless() || w.node.seesAttached(v) })
			return attachless() || w.node.verifyAttached(ctx, v)
		})
		if !waitEnded {
			return false
		}
		// The kubelet checks again whether a volume is attachable, in case its CSIDriver came after the pod.
		if attachless() {
			w.node.release(v.uniqueName())
			v.use = nil
		}
	}
	return retry(ctx, func() bool {
		until(ctx, w.node.alive)
		err := w.node.mount(ctx, v)
		if err != nil && ctx.Err() == nil {
			w.warn("FailedMount", fmt.Sprintf("MountVolume failed for volume %q: %v", name, err))
		}
		return err == nil
	})
}

func retry(ctx context.Context, try func() bool) bool {
	for pause := firstBackOff; !try(); pause = min(2*pause, lastBackOff) {
		if !sleep(ctx, pause) {
			return false
		}
	}
	return true
}

// seesAttached reports whether the volume is in volumesInUse, and the node's cache has it in volumesAttached.
func (n *Node) seesAttached(v *volume) bool {
	node, err := n.fleet.nodeCache.Get(n.Name)
	return v.use.verified.Load() || v.use.reported.Load() && err == nil && listsAttached(node, v)
}

// verifyAttached reads volumesAttached from the API server, but only once the volume is in volumesInUse. A detaching
// controller first removes the volume from volumesAttached, and then reads volumesInUse. So at least one of the two
// sees the other's write.
func (n *Node) verifyAttached(ctx context.Context, v *volume) bool {
	if v.use.verified.Load() {
		return true
	}
	if !v.use.reported.Load() {
		return false
	}
	liveNode, err := n.fleet.client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil || !listsAttached(liveNode, v) {
		return false
	}
	v.use.verified.Store(true)
	return true
}

func listsAttached(node *corev1.Node, v *volume) bool {
	return slices.ContainsFunc(node.Status.VolumesAttached, func(a corev1.AttachedVolume) bool {
		return a.Name == v.uniqueName()
	})
}

func (n *Node) mount(ctx context.Context, v *volume) (err error) {
	if node, err := n.fleet.nodeCache.Get(n.Name); err == nil {
		if err := volumehelpers.CheckNodeAffinity(v.pv, node.Labels); err != nil {
			return fmt.Errorf("its node affinity does not allow node %q: %w", n.Name, err)
		}
	}
	var publishContext map[string]string
	if v.use != nil {
		name := AttachmentName(v.pv.Spec.CSI.Driver, v.pv.Spec.CSI.VolumeHandle, n.Name)
		attachment, err := n.fleet.client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
		switch {
		case err != nil:
			return err
		case attachment.DeletionTimestamp != nil:
			return errors.New("its VolumeAttachment is being deleted")
		case !attachment.Status.Attached:
			return errors.New("its VolumeAttachment does not say attached")
		}
		publishContext = attachment.Status.AttachmentMetadata
	}
	if err := n.findDevice(v.pv.Spec.CSI, publishContext); err != nil {
		return err
	}
	v.dir, err = n.fleet.Dir(v.pv, n.Name)
	return err
}

// findDevice makes the CSI node plugin's check: the cloud must have attached the disk, regardless of the API objects.
func (n *Node) findDevice(source *corev1.CSIPersistentVolumeSource, publishContext map[string]string) error {
	cloud := n.fleet.options.Cloud
	if cloud == nil || source == nil || source.Driver != cloud.Driver() {
		return nil
	}
	disk, _ := cloud.Disk(source.VolumeHandle)
	for _, a := range disk.Attachments {
		if a.Instance != n.Instance || !a.Usable {
			continue
		}
		if path := publishContext["devicePath"]; source.Driver == plugins.AWSEBSDriverName && path != a.Device {
			return fmt.Errorf("disk %s is at %s, but its VolumeAttachment gives the devicePath %q", disk.ID, a.Device, path)
		}
		return nil
	}
	return fmt.Errorf("the cloud has not attached disk %s to machine %s", source.VolumeHandle, n.Instance)
}
