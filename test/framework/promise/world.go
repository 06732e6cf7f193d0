package promise

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"

	"moorage.dev/moorage/test/framework/fakenode"
)

// world is the state of the cluster at one etcd revision, plus the history that the checks need.
type world struct {
	volumes     map[string]*volume
	claims      map[types.UID]*corev1.PersistentVolumeClaim
	pods        map[types.UID]*pod
	nodes       map[string]*node
	attachments map[string]*attachment
	configMaps  map[types.UID]*corev1.ConfigMap

	// scrubClaims are the claims that a scrub pod has used.
	scrubClaims sets.Set[types.UID]
	// creates counts the cloud's create calls for each disk name. settled holds, by disk name, the IDs of the disks that
	// are accounted for: a PV has named them, their deletion was requested, or their intent was deleted. deleteRequested
	// holds the IDs of the disks whose deletion was requested.
	creates         map[string]int
	settled         map[string]sets.Set[string]
	deleteRequested sets.Set[string]
}

func newWorld() world {
	return world{
		volumes: map[string]*volume{}, claims: map[types.UID]*corev1.PersistentVolumeClaim{}, pods: map[types.UID]*pod{},
		nodes: map[string]*node{}, attachments: map[string]*attachment{}, configMaps: map[types.UID]*corev1.ConfigMap{},
		scrubClaims: sets.New[types.UID](), creates: map[string]int{}, settled: map[string]sets.Set[string]{},
		deleteRequested: sets.New[string](),
	}
}

func (w *Watcher) changed(c change) {
	switch object := c.object.(type) {
	case *corev1.PersistentVolume:
		w.volumeChanged(c, object)
	case *corev1.PersistentVolumeClaim:
		w.claimChanged(c, object)
	case *corev1.Pod:
		w.podChanged(c, object)
	case *corev1.Node:
		w.nodeChanged(c, object)
	case *storagev1.VolumeAttachment:
		w.attachmentChanged(c, object)
	case *corev1.ConfigMap:
		w.configMapChanged(c, object)
	}
}

// disk identifies a disk, regardless of which PV names it and of whether that PV is in-tree or CSI. The zero value
// means no disk.
type disk struct{ driver, handle string }

func (d disk) String() string { return d.handle }

func (d disk) attachmentOn(node string) string {
	return fakenode.AttachmentName(d.driver, d.handle, node)
}

var translator = csitranslation.New()

func diskOf(pv *corev1.PersistentVolume) disk {
	if translator.IsPVMigratable(pv) {
		if translated, err := translator.TranslateInTreePVToCSI(klog.Background(), pv); err == nil {
			pv = translated
		}
	}
	if pv.Spec.CSI == nil {
		return disk{}
	}
	return disk{pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle}
}

// disksIn parses the unique volume names in a Node's status.
func disksIn(names ...corev1.UniqueVolumeName) sets.Set[disk] {
	disks := sets.New[disk]()
	for _, name := range names {
		if rest, ok := strings.CutPrefix(string(name), "kubernetes.io/csi/"); ok {
			driver, handle, _ := strings.Cut(rest, "^")
			disks.Insert(disk{driver, handle})
		}
	}
	return disks
}

func shared(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}
