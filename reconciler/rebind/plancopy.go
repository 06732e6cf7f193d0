package rebind

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

const (
	annDefaultSnapshotClass = "snapshot.storage.kubernetes.io/is-default-class"
	defaultFilesystem       = "ext4"
)

func (m *mover) readKinds(kinds ...cache.Kind) {
	for _, kind := range kinds {
		if m.err == nil {
			m.err = m.API.Read(m.ctx, cache.Live{}, cache.Ref{Kind: kind})
		}
	}
}

// planCopy adds the copy to the record, and returns the PV that is expected.
func (m *mover) planCopy(r Request, claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolume, error) {
	m.readKinds(cache.Node, cache.CSINode, cache.Class)
	oldClass := storagehelpers.GetPersistentVolumeClass(m.pv)
	target := m.API.Classes.Get("", cmp.Or(r.Class, oldClass))
	if err := m.checkClass(r, target); err != nil {
		return nil, err
	}
	zone, err := m.zoneFor(r, target)
	if err != nil {
		return nil, err
	}
	snapshots, parameters, err := m.snapshotClass(r.SnapshotClass)
	if err != nil {
		return nil, err
	}
	if traits := providers.Of(volume.DiskOf(m.pv).Driver); traits != nil && traits.RefusesCopy != nil {
		request := cloud.CopyRequest{
			SnapshotParameters: parameters, To: target.Parameters, OtherZone: !m.reaches(m.pv, zone),
			Attached: m.waitDetached(m.pv).due(),
		}
		if old := m.API.Classes.Get("", oldClass); old != nil {
			request.From = old.Parameters
		}
		if refusal := traits.RefusesCopy(request); refusal != "" {
			return nil, errors.New(refusal)
		}
	}

	expected := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "the-copy"}, Spec: *m.pv.Spec.DeepCopy()}
	expected.Spec.StorageClassName = target.Name
	if _, template := m.templateOf(r.To); template != nil &&
		template.Spec.Resources.Requests.Storage().Cmp(*expected.Spec.Capacity.Storage()) > 0 {
		expected.Spec.Capacity = template.Spec.Resources.Requests
	}
	m.record.Copy = &moving.Copy{
		Class: target.Name, SnapshotClass: snapshots, Zone: zone, Size: expected.Spec.Capacity,
		SourceNamespace: claim.Namespace,
	}
	if target.Name != oldClass {
		m.record.To.Claim.Class = nil
		m.warn("change storageClassName to %q in the claim's manifest, or applying that will fail. "+
			"A StatefulSet's template can stay as it is", target.Name)
	}
	if ptr.Deref(target.ReclaimPolicy, "") == corev1.PersistentVolumeReclaimRetain {
		m.record.To.Policy = corev1.PersistentVolumeReclaimRetain
	}
	m.warnOfPods(claim, m.nodesFor(target, zone), zone)
	return expected, m.checkNoFreeVolume(target)
}

func (m *mover) checkClass(r Request, target *storagev1.StorageClass) error {
	switch source := m.pv.Spec.CSI; {
	case source == nil:
		return fmt.Errorf("volume %q is not a CSI volume, so it has no snapshots and moorage move cannot copy it. "+
			"Do not delete the claim to convert the volume: "+
			"a StatefulSet or a GitOps tool would create it again on an empty disk. "+
			"Copy the data to a new claim with the application's own backup and restore", m.pv.Name)
	case target == nil && r.Class == "":
		return fmt.Errorf("volume %q has no class that exists: name one for the copy with --to-class", m.pv.Name)
	case target == nil:
		return fmt.Errorf("there is no StorageClass %q", r.Class)
	case target.Provisioner != source.Driver:
		return fmt.Errorf("class %q is for %s, and only %s can restore this volume's snapshot: "+
			"name a class of that driver with --to-class", target.Name, target.Provisioner, source.Driver)
	}
	filesystem := cmp.Or(target.Parameters["csi.storage.k8s.io/fstype"], target.Parameters["fstype"],
		target.Parameters["fsType"], defaultFilesystem)
	if class.Serves(target) {
		parsed, err := m.settings.Provision.Parse(target)
		if err != nil {
			return err
		}
		filesystem = cmp.Or(parsed.FSType, defaultFilesystem)
	}
	if own := filesystemOf(m.pv); own != "" && !strings.EqualFold(own, filesystem) {
		return fmt.Errorf("volume %q has the filesystem %s, and class %q would mark the copy as %s, "+
			"which then does not mount: use a class with csi.storage.k8s.io/fstype: %[2]s",
			m.pv.Name, own, target.Name, filesystem)
	}
	return nil
}

// filesystemOf is "" for a Block volume.
func filesystemOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.CSI == nil || ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return ""
	}
	return strings.ToLower(cmp.Or(pv.Spec.CSI.FSType, defaultFilesystem))
}

func (m *mover) reaches(pv *corev1.PersistentVolume, zone cloud.Zone) bool {
	zones := m.settings.ZoneMap.Zones(pv)
	return zones == nil ||
		slices.ContainsFunc(zones, func(own cloud.Zone) bool { return strings.EqualFold(string(own), string(zone)) })
}

// zoneFor returns the zone as its nodes spell it. With none asked for, the copy stays where the volume is.
func (m *mover) zoneFor(r Request, target *storagev1.StorageClass) (cloud.Zone, error) {
	wanted := []cloud.Zone{r.Zone}
	if own := m.settings.ZoneMap.Zones(m.pv); r.Zone == "" && own != nil {
		wanted = own
	}
	for _, zone := range wanted {
		if nodes := m.nodesFor(target, zone); len(nodes) > 0 && zone == "" {
			return "", nil
		} else if len(nodes) > 0 {
			return volume.NodeZone(nodes[0]), nil
		}
	}
	return "", fmt.Errorf("no Ready node in zone %q runs the driver and is allowed by class %q. "+
		"The cluster's zones are %q", wanted[0], target.Name, m.API.Zones())
}

// nodesFor returns the nodes for which a class can make a disk, in a zone or with "" in any.
func (m *mover) nodesFor(target *storagev1.StorageClass, zone cloud.Zone) []*corev1.Node {
	if target == nil {
		return nil
	}
	nodes := slices.DeleteFunc(m.API.Nodes.List(), func(node *corev1.Node) bool {
		return !volume.Ready(node) || zone != "" && !strings.EqualFold(string(volume.NodeZone(node)), string(zone)) ||
			volume.Registration(node, m.API.CSINodes.Get("", node.Name), cloud.Driver(target.Provisioner)) == nil ||
			!(class.Class{Topologies: target.AllowedTopologies}).Allows(node.Labels)
	})
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// snapshotClass returns the one that is named, or else the driver's default or only one.
func (m *mover) snapshotClass(named string) (name string, parameters map[string]string, err error) {
	driver, all := m.pv.Spec.CSI.Driver, &snapshotv1.VolumeSnapshotClassList{}
	if m.list(all); meta.IsNoMatchError(m.err) {
		m.err = nil
		return "", nil, errors.New(
			"the cluster has no VolumeSnapshots: install their CRDs, the snapshot controller and the driver's snapshotter")
	}
	classes := slices.DeleteFunc(all.Items, func(c snapshotv1.VolumeSnapshotClass) bool {
		return c.Driver != driver || named != "" && c.GetName() != named
	})
	if len(classes) > 1 {
		classes = slices.DeleteFunc(classes, func(c snapshotv1.VolumeSnapshotClass) bool {
			return c.GetAnnotations()[annDefaultSnapshotClass] != "true"
		})
	}
	switch {
	case len(classes) == 1:
		return classes[0].Name, classes[0].Parameters, nil
	case named != "":
		return "", nil, fmt.Errorf("there is no VolumeSnapshotClass %q for %s", named, driver)
	default:
		return "", nil, fmt.Errorf("%s has no default VolumeSnapshotClass: create one, or name one with --snapshot-class",
			driver)
	}
}

// checkNoFreeVolume finds a PV that a binder would give the copy's claim in place of a restored one.
func (m *mover) checkNoFreeVolume(target *storagev1.StorageClass) error {
	claim := volume.ClaimFor(m.pv, m.Own, "")
	claim.Spec.StorageClassName = &target.Name
	for _, free := range m.API.FreeVolumes(target.Name) {
		if !volume.Delayed(target) && volume.Fits(claim, free) {
			return fmt.Errorf("volume %q of class %q is free, and would be bound in place of the copy: "+
				"use a class with WaitForFirstConsumer, or one with no free volumes", free.Name, target.Name)
		}
	}
	return nil
}

// warnOfPods says what else must change before a pod can run with the copy.
func (m *mover) warnOfPods(claim *corev1.PersistentVolumeClaim, nodes []*corev1.Node, zone cloud.Zone) {
	for _, pod := range m.podsOf(claim) {
		wanted := nodeaffinity.GetRequiredNodeAffinity(&pod)
		if !slices.ContainsFunc(nodes, func(node *corev1.Node) bool { matches, _ := wanted.Match(node); return matches }) {
			m.warn("the nodeSelector or the affinity of pod %q allows no node in zone %s: change its template", pod.Name, zone)
		}
		for _, name := range volume.ClaimNames(&pod) {
			for _, other := range m.API.VolumesNaming(claim.Namespace, name) {
				if name != claim.Name && other.Status.Phase == corev1.VolumeBound && zone != "" && !m.reaches(other, zone) {
					m.warn("pod %q also uses claim %q, and does not run until that is moved to zone %s too", pod.Name, name, zone)
				}
			}
		}
	}
}
