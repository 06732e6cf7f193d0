package waste

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Disk is what sets a disk's price, apart from its size. A field is empty if it is not known.
type Disk struct {
	Type string `json:"diskType,omitempty"`
	IOPS int64  `json:"iops,omitempty"`
}

// diskOf returns the disk that a PV's StorageClass asks for. It returns nothing if the class does not describe the
// disk: the class did not create the PV, or was recreated since, or a VolumeAttributesClass overrides it.
func diskOf(f *facts.Facts, pv *corev1.PersistentVolume) Disk {
	if pv == nil || !metav1.HasAnnotation(pv.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) ||
		ptr.Deref(pv.Spec.VolumeAttributesClassName, "") != "" {
		return Disk{}
	}
	sc := f.Classes.Get("", storagehelpers.GetPersistentVolumeClass(pv))
	if sc == nil || pv.CreationTimestamp.Before(&sc.CreationTimestamp) {
		return Disk{}
	}
	parsed, err := f.Settings.Classes().Parse(sc)
	if err != nil || parsed.Driver != volume.DiskOf(pv).Driver {
		return Disk{}
	}
	diskType, iops := parsed.Performance(pv.Spec.Capacity.Storage().Value() / class.GiB)
	return Disk{diskType, iops}
}

func (l *List) addOrphans(f *facts.Facts) {
	report := f.Drift
	if report == nil {
		l.Notes = append(l.Notes, "Orphan disks are not listed. Only a Moorage that runs with --cloud reports them, "+
			"in its ConfigMap "+drift.ConfigMapName+".")
		return
	}
	// A provisioner names a disk after its claim's UID, which identifies the claim even if no tag does.
	byDiskName := map[string]types.NamespacedName{}
	for _, claim := range f.Claims.List() {
		byDiskName[f.Settings.Classes().VolumeName(claim.UID)] = types.NamespacedName{
			Namespace: claim.Namespace, Name: claim.Name,
		}
	}
	for _, o := range report.Orphans {
		claim := byDiskName[o.Name]
		if o.ClaimName != "" {
			claim = types.NamespacedName{Namespace: o.ClaimNamespace, Name: o.ClaimName}
		}
		l.Items = append(l.Items, Item{
			Kind: Orphan, Object: diagnosis.Object{Kind: diagnosis.Disk, Name: string(o.Disk)}, Claim: claimObject(claim),
			Bytes: int64(o.SizeGiB) * class.GiB, Disk: Disk{o.Type, int64(o.IOPS)}, Since: o.Created,
			Why: describeOrphan(o, claim),
		})
	}
	if report.TotalOrphans > len(report.Orphans) {
		l.Notes = append(l.Notes, fmt.Sprintf("Only the oldest %d of %d orphan disks are listed and counted. "+
			"All of them together have %dGi.", len(report.Orphans), report.TotalOrphans, report.OrphanGiB))
	}
}

func describeOrphan(o drift.Orphan, claim types.NamespacedName) string {
	const rest = "no PersistentVolume names the disk. It may be a backup's copy"
	switch {
	case claim.Name != "":
		return fmt.Sprintf("it was created for claim %s, but %s", claim, rest)
	case o.Name != "":
		return fmt.Sprintf("it was created as %q, but %s", o.Name, rest)
	default:
		return rest
	}
}
