package rebind

import (
	"cmp"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
)

// DefaultFilesystem is what a node plugin formats a disk with if its PV names no filesystem.
const DefaultFilesystem = "ext4"

// takeFirstSnapshot runs while the pods still do. It proves the path, and makes the last snapshot incremental.
func (g *group) takeFirstSnapshot(m *member) engine.Step {
	if !m.copies() || !volume.Paired(m.former, m.pv) || isDeleted(m.former) {
		return done
	}
	return m.takeSnapshot(m.temporary.first, m.former.Name)
}

// checkCopyExists comes before any claim is deleted to make room for the copy.
func (g *group) checkCopyExists(m *member) engine.Step {
	if m.copies() && m.Copy.Volume != "" && m.made == nil {
		return engine.Wait(CopyDeleted(m.Record))
	}
	return done
}

// CopyDeleted says why a move whose copy is gone cannot be carried on.
func CopyDeleted(r moving.Record) reason.Reason {
	return Refused.Withf("the copy of claim %q, volume %q, has been deleted, so its move cannot be carried on. %s",
		r.From.Claim.Key(), r.Copy.Volume, r.AbandonAdvice())
}

// copyVolume ends with the new PV checked, and in the record. A Terminating claim cannot be snapshotted, so the PV
// first goes to a temporary claim.
func (g *group) copyVolume(m *member) engine.Step {
	t := m.temporary
	switch {
	case !m.copies():
		return done
	case m.Copy.Volume != "":
		return patch(m.made, doing("giving volume %q the class %q", m.made.Name, m.Copy.Class),
			func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = m.Copy.Class })
	}
	return inOrder(
		func() engine.Step { return g.bindSource(m) },
		func() engine.Step { return m.takeSnapshot(t.last, g.temporaryID(m, sourceRole).Name) },
		func() engine.Step { return g.restoreSnapshot(m) },
	)
}

func (g *group) bindSource(m *member) engine.Step {
	if claim := m.temporary.source; claim != nil {
		return g.bindVolume(m, m.pv, claim)
	}
	name := g.temporaryID(m, sourceRole).Key()
	return inOrder(func() engine.Step { return g.reserveVolume(m, m.pv, name) }, func() engine.Step {
		return engine.Create(temporaryClaim(m.ID, m.pv, name), doing("creating claim %q", name))
	})
}

func temporaryClaim(id string, like *corev1.PersistentVolume, name types.NamespacedName) *corev1.PersistentVolumeClaim {
	claim := volume.ClaimFor(like, name.Namespace, name.Name)
	claim.Labels = map[string]string{moving.Label: id}
	return claim
}

func (m *member) takeSnapshot(wanted snapshot, claim string) engine.Step {
	switch found := wanted.found; {
	case found == nil:
		return engine.Create(newSnapshot(m.Record, wanted.name, claim), doing("taking snapshot %q", wanted.name))
	case volumesnapshot.Ready(found):
		return done
	case volumesnapshot.LastError(found) != "":
		return waitFor("snapshot %q, whose last attempt failed: %s", wanted.name, volumesnapshot.LastError(found))
	default:
		return engine.Wait(AwaitsCopy.Withf("waiting for snapshot %q to be ready", wanted.name))
	}
}

func newSnapshot(r moving.Record, name types.NamespacedName, claim string) *snapshotv1.VolumeSnapshot {
	return &snapshotv1.VolumeSnapshot{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: name.Namespace, Name: name.Name, Labels: map[string]string{moving.Label: r.ID},
		},
		Spec: snapshotv1.VolumeSnapshotSpec{
			VolumeSnapshotClassName: new(r.Copy.SnapshotClass),
			Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &claim},
		},
	}
}

func (g *group) restoreSnapshot(m *member) engine.Step {
	t, name := m.temporary, g.temporaryID(m, copyRole).Key()
	needsNode := t.class == nil || volume.Delayed(t.class)
	switch claim := t.copy; {
	case claim != nil && claim.Status.Phase == corev1.ClaimBound:
		return g.acceptCopy(m)
	case claim != nil && (claim.Spec.VolumeName != "" || volume.SelectedNode(claim) != "" || !needsNode):
		return waitFor("the new disk of claim %q", name).WithEvent(claim)
	case t.wantedClass == nil:
		return refuse("StorageClass %q has been deleted. Create it again to carry on. %s", m.Copy.Class, m.AbandonAdvice())
	case claim == nil && t.class == nil:
		class := temporaryClass(m.Record, t.wantedClass, m.pv, t.node == "")
		return engine.Create(class, doing("creating the temporary StorageClass %q", class.Name))
	case needsNode && t.node == "":
		if m.Copy.Zone == "" {
			return waitFor("a Ready node that class %q allows", m.Copy.Class)
		}
		return waitFor("a Ready node that class %q allows, in zone %q", m.Copy.Class, m.Copy.Zone)
	case claim != nil:
		// A provisioner removes the node where it finds no room, and no scheduler selects one for this claim.
		return patch(claim, doing("choosing node %q again for claim %q", t.node, name), t.selectNode)
	}
	claim := temporaryClaim(m.ID, m.pv, name)
	if needsNode {
		t.selectNode(claim)
	}
	claim.Spec.VolumeName, claim.Spec.StorageClassName, claim.Spec.Resources.Requests = "", &t.class.Name, m.Copy.Size
	if size := volumesnapshot.RestoreSize(t.last.found); size.Cmp(*m.Copy.Size.Storage()) > 0 {
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: *size}
	}
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: t.last.name.Name,
	}
	return engine.Create(claim, doing("restoring the snapshot into claim %q", name))
}

func (t temporaryObjects) selectNode(claim *corev1.PersistentVolumeClaim) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnSelectedNode, t.node)
}

// acceptCopy checks the new PV. A binder ignores dataSource, and takes any PV that fits.
func (g *group) acceptCopy(m *member) engine.Step {
	claim, pv, zone := m.temporary.copy, m.temporary.copyVolume, m.Copy.Zone
	switch {
	case !volume.Paired(claim, pv) || !madeFor(pv, claim):
		return refuse("claim %q was bound to volume %q, which was not restored from the snapshot. %s",
			keyOf(claim), claim.Spec.VolumeName, m.AbandonAdvice())
	case zone != "" && !Reaches(g.Settings.ZoneMap, pv, zone):
		return refuse("the copy, volume %q, was created in zone %s and not in %s. %s",
			pv.Name, g.Settings.ZoneMap.Zones(pv), zone, m.AbandonAdvice())
	case FilesystemOf(pv) != FilesystemOf(m.pv):
		return refuse("the copy, volume %q, has the fsType %s, but the disk is formatted as %s. %s",
			pv.Name, FilesystemOf(pv), FilesystemOf(m.pv), m.AbandonAdvice())
	default:
		return m.noteCopy(pv)
	}
}

func (m *member) noteCopy(pv *corev1.PersistentVolume) engine.Step {
	return m.amend(doing("the copy is volume %q", pv.Name), func(r *moving.Record) { r.Copy.Volume = pv.Name })
}

// noteCopyUsed keeps an undo from deleting a copy that pods may have written to, even if its claimRef changes later.
func (g *group) noteCopyUsed(m *member) engine.Step {
	ref := ClaimRefOf(m.made)
	if m.Copy == nil || m.Copy.Used || ref.UID == "" || ref.UID == moving.NoClaim || ref.Namespace == g.Own {
		return done
	}
	return m.amend(doing("noting that claim %q has had the copy", ref.Key()),
		func(r *moving.Record) { r.Copy.Used = true })
}

// FilesystemOf returns the filesystem of a CSI PV. It is "" for a Block volume.
func FilesystemOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.CSI == nil || ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return ""
	}
	return strings.ToLower(cmp.Or(pv.Spec.CSI.FSType, DefaultFilesystem))
}

// Reaches reports whether the nodes of a zone can use a PV.
func Reaches(zoneMap volume.ZoneMap, pv *corev1.PersistentVolume, zone cloud.Zone) bool {
	zones := zoneMap.Zones(pv)
	return zones == nil ||
		slices.ContainsFunc(zones, func(own cloud.Zone) bool { return strings.EqualFold(string(own), string(zone)) })
}

// NodesFor returns the nodes for which a class can create a disk, sorted. The zone "" stands for any zone.
func NodesFor(c *cache.Cluster, target *storagev1.StorageClass, zone cloud.Zone) []*corev1.Node {
	nodes := slices.DeleteFunc(c.Nodes.List(), func(node *corev1.Node) bool {
		return !volume.Ready(node) || zone != "" && !strings.EqualFold(string(volume.NodeZone(node)), string(zone)) ||
			volume.Registration(node, c.CSINodes.Get("", node.Name), cloud.Driver(target.Provisioner)) == nil ||
			!(class.Class{Topologies: target.AllowedTopologies}).Allows(node.Labels)
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}
