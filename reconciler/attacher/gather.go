package attacher

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

// key is a canonical disk, or the name of a VolumeAttachment whose disk can no longer be determined.
type key struct {
	disk        volume.Disk
	unknownDisk string
}

func (k key) String() string { return cmp.Or(k.unknownDisk, k.disk.Handle) }

func keyOf(c *cache.Cluster, va *storagev1.VolumeAttachment) key {
	if disk := c.DiskOf(va); string(disk.Driver) == va.Spec.Attacher {
		return key{disk: disk.Canonical()}
	}
	return key{unknownDisk: va.Name}
}

// finalizerOf returns the stock attacher's finalizer. Moorage uses the same one, so that either attacher can finish
// what the other began (P10).
func finalizerOf(driver cloud.Driver) string {
	return "external-attacher/" + strings.ReplaceAll(string(driver), ".", "-")
}

// setup is what stays the same for a term of leadership.
type setup struct {
	settings *config.Run
	traits   *cloud.Traits
}

// snapshot is the input to the decision for one disk.
type snapshot struct {
	key         key
	finalizer   string
	attachments []attachment
	// unneeded are the terminating PVs that still have the finalizer, although no VolumeAttachment names them.
	unneeded []*corev1.PersistentVolume
	noted    []notedVolume
}

// attachment is a VolumeAttachment with the related objects and readings.
type attachment struct {
	*storagev1.VolumeAttachment
	setup
	// disk has the handle in the form that the kubelet uses.
	disk volume.Disk
	// pv is nil for an inline disk, and if the PV is gone.
	pv        *corev1.PersistentVolume
	multiNode bool

	// node is the Node that now has the node name, and registered is that Node's machine. This may differ from the machine
	// that the disk was attached to.
	node        *corev1.Node
	registered  cloud.InstanceID
	sameMachine bool
	// confirmed is set if node and registered have just been read live.
	confirmed bool
	// pods are the unfinished pods on the node that use the disk. waiting are the disk's Pending pods on any node.
	pods, waiting []*corev1.Pod

	// others are the disk's other attachments.
	others []attachment

	// The remaining fields come from the engine's record and from the cloud.
	progress
	machine poll.Reading[cloud.Instance]
	// newMachine is read only if the node's CSI plugin reports an ID that differs from the stored one.
	newMachine poll.Reading[cloud.Instance]
	// reportDue is set if the Node came back. Until this time, its kubelet may not have reported the disk in use yet.
	reportDue time.Time
	// leftUnused is set if Moorage saw the Node deleted while its kubelet was not using the disk.
	leftUnused bool
	// callsQueued says that calls are waiting for the cloud's rate limit.
	callsQueued bool
	// urgent is set for the detach from a failed machine, and for the attach that follows it.
	urgent bool
}

// gather builds a snapshot. If suspect is set, the disk's attachments are to be verified against the cloud.
func gather(c *cache.Cluster, set setup, k key, pass engine.Pass, suspect bool) snapshot {
	driver := set.traits.Driver
	s := snapshot{key: k, finalizer: finalizerOf(driver)}
	var found []*storagev1.VolumeAttachment
	if k.unknownDisk == "" {
		found = c.AttachmentsOf(k.disk)
	} else if va := c.Attachments.Get("", k.unknownDisk); va != nil && keyOf(c, va) == k {
		found = append(found, va)
	}
	for _, va := range found {
		if va.Spec.Attacher == string(driver) {
			a := gatherAttachment(c, set, k, va, pass.Live)
			a.progress, a.machine = a.gatherProgress(a.operationNeeded(suspect), pass), pass.Instance(a.instance())
			if a.machineReplaced() {
				a.newMachine = pass.Instance(a.registered)
			}
			if a.sameMachine && volume.NodeReregistered(va, a.node) {
				a.reportDue = pass.Record.Since("back as " + string(a.node.UID)).Add(volume.FirstReport)
			}
			s.attachments = append(s.attachments, a)
		}
	}
	for i := range s.attachments {
		s.attachments[i].others = slices.Concat(s.attachments[:i], s.attachments[i+1:])
	}
	for _, pv := range c.VolumesOf(k.disk) {
		if pv.DeletionTimestamp != nil && slices.Contains(pv.Finalizers, s.finalizer) &&
			len(c.AttachmentsNaming(pv.Name)) == 0 {
			s.unneeded = append(s.unneeded, pv)
		}
		if metav1.HasAnnotation(pv.ObjectMeta, volume.AnnCallsInDoubt) {
			s.noted = append(s.noted, gatherNoted(pv, pass.Record))
		}
	}
	return s
}

func gatherAttachment(c *cache.Cluster, set setup, k key, va *storagev1.VolumeAttachment, live cache.Live) attachment {
	node, nodeRead := c.Nodes.Confirmed(live, "", va.Spec.NodeName)
	csiNode, csiNodeRead := c.CSINodes.Confirmed(live, "", va.Spec.NodeName)
	a := attachment{
		VolumeAttachment: va, setup: set, node: node, confirmed: nodeRead && csiNodeRead,
		registered:  volume.InstanceOf(node, csiNode, cloud.Driver(va.Spec.Attacher)),
		sameMachine: volume.SameMachine(va, node, csiNode),
	}
	if k.unknownDisk != "" {
		return a
	}
	a.disk = c.DiskOf(va)
	if spec := va.Spec.Source.InlineVolumeSpec; spec != nil {
		a.multiNode = volume.MultiAttach(&corev1.PersistentVolume{Spec: *spec})
	} else if pv := c.Volumes.Get("", a.volumeName()); volume.DiskOf(pv).Canonical() == k.disk {
		a.pv, a.multiNode = pv, volume.MultiAttach(pv)
	}
	for _, use := range c.UsesOf(k.disk) {
		if use.Pod.Spec.NodeName == va.Spec.NodeName && !volume.Finished(use.Pod) {
			a.pods = append(a.pods, use.Pod)
		}
		if use.Pod.Status.Phase == corev1.PodPending {
			a.waiting = append(a.waiting, use.Pod)
		}
	}
	return a
}

func (a attachment) driver() cloud.Driver { return cloud.Driver(a.Spec.Attacher) }

func (a attachment) volumeName() string {
	if name := a.Spec.Source.PersistentVolumeName; name != nil {
		return *name
	}
	return ""
}

// instance returns the machine that is stored on the VolumeAttachment, or "" if none is stored yet.
func (a attachment) instance() cloud.InstanceID {
	return cloud.InstanceID(a.Annotations[volume.AnnInstance])
}

// hasFinalizer reports whether the VolumeAttachment has the attacher's finalizer, which means that the disk may be on
// the machine. The finalizer is added before the first cloud call, and removed after the last.
func (a attachment) hasFinalizer() bool {
	return slices.Contains(a.Finalizers, finalizerOf(a.driver()))
}

func (a attachment) deleted() bool { return a.DeletionTimestamp != nil }

// machineReplaced reports whether the node's name now belongs to another machine.
func (a attachment) machineReplaced() bool {
	return a.instance() != "" && a.registered != "" && a.registered != a.instance()
}

// leavesFailedMachine reports whether the disk is to be detached from a machine that has failed or has no Node.
func (a attachment) leavesFailedMachine() bool {
	return a.deleted() && (a.node == nil || volume.FailingOver(a.node) || volume.OutOfService(a.node) ||
		volume.MarkOf(a.VolumeAttachment) == volume.Forced)
}

// where names the node and its machine, for messages.
func (a attachment) where() string {
	if a.instance() == "" {
		return `node "` + a.Spec.NodeName + `"`
	}
	return `node "` + a.Spec.NodeName + `" (` + string(a.instance()) + ")"
}
