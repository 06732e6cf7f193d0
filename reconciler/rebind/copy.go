package rebind

import (
	"fmt"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// The temporary objects. Those in Moorage's namespace are outside the tenant's quota, and out of the tenant's reach.
func (m *mover) temporary(namespace, role string) types.NamespacedName {
	return types.NamespacedName{Namespace: namespace, Name: "moorage-move-" + m.record.ID + "-" + role}
}

func (m *mover) firstSnapshotKey() types.NamespacedName {
	return m.temporary(m.record.Copy.SourceNamespace, "first")
}
func (m *mover) lastSnapshotKey() types.NamespacedName { return m.temporary(m.Own, "last") }
func (m *mover) sourceKey() types.NamespacedName       { return m.temporary(m.Own, "source") }
func (m *mover) copyKey() types.NamespacedName         { return m.temporary(m.Own, "copy") }

// firstSnapshot is taken while the pods still run. It proves the path, and makes the one that counts incremental.
func (m *mover) firstSnapshot() step {
	if !m.copies() {
		return step{}
	}
	claim := m.exactly(m.record.Leaving[0])
	if claim == nil || claim.DeletionTimestamp != nil {
		return step{}
	}
	return m.takeSnapshot(m.firstSnapshotKey(), claim.Name)
}

// copy ends with the new PV checked, and in the record. A Terminating claim cannot be snapshotted, so the PV first goes
// to another.
func (m *mover) copy() step {
	if !m.copies() || m.record.Copy.Volume != "" {
		return step{}
	}
	return first(m.bindSource, func() step { return m.takeSnapshot(m.lastSnapshotKey(), m.sourceKey().Name) }, m.restore)
}

func (m *mover) temporaryClaim(key types.NamespacedName) *corev1.PersistentVolumeClaim {
	claim := volume.ClaimFor(m.pv, key.Namespace, key.Name)
	claim.Labels = map[string]string{moving.Label: m.record.ID}
	return claim
}

func (m *mover) bindSource() step {
	key := m.sourceKey()
	if claim := m.claim(key); claim != nil {
		return m.bind(m.pv, claim)
	}
	return first(func() step { return m.reserve(m.pv, key) },
		func() step { return m.create(m.temporaryClaim(key), fmt.Sprintf("creating claim %q", key)) })
}

func (m *mover) restore() step {
	key, wanted := m.copyKey(), m.record.Copy
	claim := m.claim(key)
	if claim != nil && claim.Status.Phase == corev1.ClaimBound {
		return m.acceptCopy(claim)
	}
	if claim != nil && (claim.Spec.VolumeName != "" || volume.SelectedNode(claim) != "") {
		return wait("for the new disk of claim %q%s", key, m.lastWarning(claim))
	}
	// A provisioner takes the node off again where it finds no room, and no scheduler puts it back.
	m.readKinds(cache.Node, cache.CSINode, cache.Class)
	nodes := m.nodesFor(m.API.Classes.Get("", wanted.Class), wanted.Zone)
	if len(nodes) == 0 {
		return wait("for a Ready node that class %q allows, in zone %q", wanted.Class, wanted.Zone)
	}
	selectNode := func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, storagehelpers.AnnSelectedNode, nodes[0].Name)
	}
	if claim != nil {
		return patch(m.cluster, claim,
			fmt.Sprintf("choosing node %q again for claim %q%s", nodes[0].Name, key, m.lastWarning(claim)), selectNode)
	}
	claim = m.temporaryClaim(key)
	selectNode(claim)
	claim.Spec.VolumeName, claim.Spec.StorageClassName, claim.Spec.Resources.Requests = "", &wanted.Class, wanted.Size
	if last := m.snapshot(m.lastSnapshotKey()); last != nil &&
		volumesnapshot.RestoreSize(last).Cmp(*wanted.Size.Storage()) > 0 {
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: *volumesnapshot.RestoreSize(last)}
	}
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{
		APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: m.lastSnapshotKey().Name,
	}
	return m.create(claim, fmt.Sprintf("restoring the snapshot into claim %q", key))
}

func (m *mover) lastWarning(claim *corev1.PersistentVolumeClaim) string {
	var events corev1.EventList
	m.list(&events, client.InNamespace(claim.Namespace),
		client.MatchingFields{"involvedObject.uid": string(claim.UID), "type": corev1.EventTypeWarning})
	if len(events.Items) == 0 {
		return ""
	}
	return ", whose last warning is: " + slices.MaxFunc(events.Items,
		func(a, b corev1.Event) int { return facts.RaisedAt(&a).Compare(facts.RaisedAt(&b)) }).Message
}

// madeFor reports whether a provisioner made a PV for this claim. A binder ignores dataSource, and takes any PV that
// fits.
func madeFor(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return strings.HasSuffix(pv.Name, "-"+string(claim.UID)) &&
		pv.Annotations[storagehelpers.AnnDynamicallyProvisioned] != ""
}

func (m *mover) acceptCopy(claim *corev1.PersistentVolumeClaim) step {
	pv, zone := m.volume(claim.Spec.VolumeName), m.record.Copy.Zone
	switch {
	case !volume.Paired(claim, pv) || !madeFor(pv, claim):
		return refuse("claim %q was bound to volume %q, which is not the copy", keyOf(claim), claim.Spec.VolumeName)
	case zone != "" && !m.reaches(pv, zone):
		return refuse("the copy, volume %q, was made in %s and not in %s", pv.Name, m.settings.ZoneMap.Zones(pv), zone)
	case filesystemOf(pv) != filesystemOf(m.pv):
		return refuse("the copy, volume %q, is marked as %s, and the data is %s",
			pv.Name, filesystemOf(pv), filesystemOf(m.pv))
	default:
		return m.amend(fmt.Sprintf("the copy is volume %q", pv.Name), func(r *moving.Record) { r.Copy.Volume = pv.Name })
	}
}

// removeTemporaries goes in this order, since a snapshot outlasts the claim that waits for it, and a claim its
// snapshot.
func (m *mover) removeTemporaries() step {
	if m.record.Copy == nil {
		return step{}
	}
	return first(
		func() step { return m.removeClaim(m.copyKey()) },
		func() step { return m.removeSnapshot(m.lastSnapshotKey()) },
		func() step { return m.removeSnapshot(m.firstSnapshotKey()) },
		func() step { return m.removeClaim(m.sourceKey()) },
	)
}

func (m *mover) removeClaim(key types.NamespacedName) step {
	claim := m.claim(key)
	if claim == nil {
		return step{}
	}
	return first(func() step {
		if !volume.Paired(claim, m.pv) {
			return step{}
		}
		// A GitOps tool that applies the PV may have put its policy back.
		return patch(m.cluster, m.pv, fmt.Sprintf("setting volume %q to Retain", m.pv.Name), retain)
	}, func() step {
		// The snapshot controller leaves this on a claim whose snapshot never became ready
		// (kubernetes-csi/external-snapshotter#1305).
		return patch(m.cluster, claim, fmt.Sprintf("taking a finalizer off claim %q", key),
			func(claim *corev1.PersistentVolumeClaim) {
				controllerutil.RemoveFinalizer(claim, volume.SnapshotProtection)
			})
	}, func() step { return m.remove(claim, fmt.Sprintf("deleting claim %q", key)) })
}
