package fakenode

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
)

var translator = csitranslation.New()

// volume is one of a pod's volumes, as the kubelet sees it.
type volume struct {
	// pv has in-tree sources translated to CSI. For an inline volume, pv is synthetic and persistent is false.
	pv         *corev1.PersistentVolume
	persistent bool
	// use is nil unless the volume needs attaching.
	use *use
	dir string
}

func (v *volume) uniqueName() corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + v.pv.Spec.CSI.Driver + "^" + v.pv.Spec.CSI.VolumeHandle)
}

// AttachmentName returns the only name under which a kubelet looks for a VolumeAttachment.
func AttachmentName(driver, handle, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}

func (w *worker) resolve(ctx context.Context, source *corev1.Volume) (*volume, error) {
	switch {
	case source.PersistentVolumeClaim != nil:
		return w.resolveClaim(ctx, source.PersistentVolumeClaim.ClaimName, false)
	case source.Ephemeral != nil:
		return w.resolveClaim(ctx, ephemeral.VolumeClaimName(w.pod, source), true)
	case translator.IsInlineMigratable(source):
		pv, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Background(), source, w.pod.Namespace)
		return &volume{pv: pv}, err
	}
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: string(w.pod.UID) + "-" + source.Name}}
	pv.Spec.NFS, pv.Spec.HostPath = source.NFS, source.HostPath
	return &volume{pv: pv}, nil
}

func (w *worker) resolveClaim(ctx context.Context, name string, mustOwn bool) (*volume, error) {
	core := w.node.fleet.client.CoreV1()
	claim, err := core.PersistentVolumeClaims(w.pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, err
	case claim.DeletionTimestamp != nil && !slices.Contains(claim.Finalizers, "kubernetes.io/pvc-protection"):
		return nil, fmt.Errorf("claim %q is being deleted", name)
	case claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName == "":
		return nil, fmt.Errorf("claim %q is not bound", name)
	case mustOwn && !metav1.IsControlledBy(claim, w.pod):
		return nil, fmt.Errorf("claim %q was not created for this pod", name)
	}
	pv, err := core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return nil, fmt.Errorf("volume %q is not bound to claim %q", pv.Name, name)
	}
	pv, err = asCSI(pv)
	return &volume{pv: pv, persistent: true}, err
}

func asCSI(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if !translator.IsPVMigratable(pv) {
		return pv, nil
	}
	return translator.TranslateInTreePVToCSI(klog.Background(), pv)
}

func (f *Fleet) needsAttach(pv *corev1.PersistentVolume) bool {
	if pv.Spec.CSI == nil {
		return false
	}
	driver, err := f.drivers.Get(pv.Spec.CSI.Driver)
	return err != nil || driver.Spec.AttachRequired == nil || *driver.Spec.AttachRequired
}

// Dir creates and returns the directory that holds a volume's data. node matters only for hostPath and local volumes,
// which have different data on each node. An empty node means the first node that the volume's affinity allows. A
// volume's path is never used as a path on the real host.
func (f *Fleet) Dir(pv *corev1.PersistentVolume, node string) (string, error) {
	pv, err := asCSI(pv)
	if err != nil {
		return "", err
	}
	var kind, owner, path string
	switch spec := pv.Spec; {
	case spec.CSI != nil:
		kind, owner = "csi", spec.CSI.Driver+"^"+spec.CSI.VolumeHandle
	case spec.NFS != nil:
		kind, owner, path = "nfs", spec.NFS.Server, spec.NFS.Path
	case spec.HostPath != nil:
		kind, owner, path = "node", node, spec.HostPath.Path
	case spec.Local != nil:
		kind, owner, path = "node", node, spec.Local.Path
	default:
		kind, owner = "other", pv.Name
	}
	if kind == "node" && node == "" {
		owner, err = f.firstNodeFor(pv)
		if err != nil {
			return "", err
		}
	}
	dir := filepath.Join(f.options.Dir, kind+"-"+url.PathEscape(owner), filepath.Clean("/"+path))
	return dir, os.MkdirAll(dir, 0o755)
}

func (f *Fleet) firstNodeFor(pv *corev1.PersistentVolume) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(f.nodes)) {
		if volumehelpers.CheckNodeAffinity(pv, f.nodes[name].object().Labels) == nil {
			return name, nil
		}
	}
	return "", fmt.Errorf("no node matches the affinity of volume %q", pv.Name)
}
