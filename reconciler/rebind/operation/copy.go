package operation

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
	"k8s.io/apimachinery/pkg/util/sets"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// readOnce lists the kinds that have not been listed yet.
func (p *planner) readOnce(kinds ...cache.Kind) {
	for _, kind := range kinds {
		if !slices.Contains(p.listed, kind) {
			p.listed = append(p.listed, kind)
			p.read(cache.Ref{Kind: kind})
		}
	}
}

// planCopy adds the copy to an entry's record.
func (p *planner) planCopy(e *entry) error {
	p.readOnce(cache.Node, cache.CSINode, cache.Class, cache.Attachment)
	pv, record := e.Checked, &e.Record
	oldClass := storagehelpers.GetPersistentVolumeClass(pv)
	target := p.cluster.Classes.Get("", cmp.Or(p.Goal.Class, oldClass))
	if err := p.checkClass(e, target); err != nil {
		return err
	}
	zone, err := p.zoneFor(pv, target)
	if err != nil {
		return err
	}
	staysInZone := rebind.Reaches(p.settings.ZoneMap, pv, zone)
	if staysInZone {
		p.offerChangeInPlace(e, p.cluster.Classes.Get("", oldClass), target)
	}
	snapshots, err := p.snapshotClass(pv.Spec.CSI.Driver)
	if err != nil {
		return err
	}
	if traits := providers.Of(volume.DiskOf(pv).Driver); traits != nil && traits.RefusesCopy != nil {
		request := cloud.CopyRequest{
			SnapshotParameters: snapshots.Parameters, To: target.Parameters, OtherZone: !staysInZone,
			Attached: len(p.cluster.AttachmentsNaming(pv.Name)) > 0,
		}
		if old := p.cluster.Classes.Get("", oldClass); old != nil {
			request.From = old.Parameters
		}
		if refusal := traits.RefusesCopy(request); refusal != "" {
			return errors.New(refusal)
		}
	}

	record.Copy = &moving.Copy{
		Class: target.Name, SnapshotClass: snapshots.Name, Zone: zone, Size: pv.Spec.Capacity,
		SourceNamespace: record.From.Claim.Namespace,
	}
	if template := p.replicaOf(record.To.Claim.Key()).template; template != nil &&
		template.Spec.Resources.Requests.Storage().Cmp(*pv.Spec.Capacity.Storage()) > 0 {
		record.Copy.Size = template.Spec.Resources.Requests
	}
	if target.Name != oldClass {
		record.To.Claim.Class = nil
		p.note("Change storageClassName to %q in each claim's own manifest, or applying that manifest will fail. "+
			"A StatefulSet's template can stay as it is.", target.Name)
	}
	if ptr.Deref(target.ReclaimPolicy, "") == corev1.PersistentVolumeReclaimRetain {
		record.To.Policy = corev1.PersistentVolumeReclaimRetain
	}
	e.result, e.anyZone = rebind.ExpectedCopy(pv, record.Copy), p.Goal.Zone == "" && !staysInZone
	return nil
}

func (p *planner) checkClass(e *entry, target *storagev1.StorageClass) error {
	pv, claim := e.Checked, e.Record.From.Claim
	switch source := pv.Spec.CSI; {
	case pv.Spec.AWSElasticBlockStore != nil || pv.Spec.Cinder != nil:
		convert := Request{Kind: moving.Move, Selection: p.Selection, Goal: moving.Goal{CSI: true}}
		if !p.narrows() {
			convert.Selection = Selection{Namespace: claim.Namespace, Claims: []string{claim.Name}}
		}
		return fmt.Errorf("volume %q is not a CSI volume, so it has no snapshots. Do not delete the claim to convert it. "+
			"To convert it on the same disk first, run: %s", pv.Name, p.command(convert, flagEvict))
	case source == nil:
		return fmt.Errorf("volume %q of claim %q is not a CSI volume, so it has no snapshots and cannot be copied. "+
			"Copy the data to a new claim with the application's own backup and restore", pv.Name, claim.Key())
	case target == nil && p.Goal.Class == "":
		return fmt.Errorf("volume %q has no class that exists: name one for the copy with --to-class", pv.Name)
	case target == nil:
		return fmt.Errorf("there is no StorageClass %q", p.Goal.Class)
	case target.Provisioner != source.Driver:
		return fmt.Errorf("class %q is for %s, and only %s can restore the snapshot of volume %q: "+
			"name a class of that driver with --to-class", target.Name, target.Provisioner, source.Driver, pv.Name)
	}
	filesystem := cmp.Or(target.Parameters["csi.storage.k8s.io/fstype"], target.Parameters["fstype"],
		target.Parameters["fsType"], rebind.DefaultFilesystem)
	if class.Serves(target) {
		parsed, err := p.settings.Provision.Parse(target)
		if err != nil {
			return err
		}
		filesystem = cmp.Or(parsed.FSType, rebind.DefaultFilesystem)
	}
	if own := rebind.FilesystemOf(pv); own != "" && !strings.EqualFold(own, filesystem) {
		return fmt.Errorf("volume %q has the filesystem %s, and class %q would mark the copy as %s, "+
			"which then does not mount: use a class with csi.storage.k8s.io/fstype: %[2]s",
			pv.Name, own, target.Name, filesystem)
	}
	return nil
}

// zoneFor returns the copy's zone as its nodes spell it. If none was asked for, the copy stays where the volume is.
func (p *planner) zoneFor(pv *corev1.PersistentVolume, target *storagev1.StorageClass) (cloud.Zone, error) {
	wanted := []cloud.Zone{p.Goal.Zone}
	switch own := p.settings.ZoneMap.Zones(pv); {
	case p.Goal.Zone != "":
	case p.isInSourceZone(pv):
		wanted = p.otherZones(target)
		if len(wanted) == 0 {
			return "", fmt.Errorf("no zone but %s has a Ready node that class %q allows. "+
				"If an autoscaler is going to add one, name its zone with --to-zone, and add %s",
				p.Goal.FromZone, target.Name, flagExpectNode)
		}
	case own != nil:
		wanted = own
	}
	for _, zone := range wanted {
		if nodes := rebind.NodesFor(p.cluster, target, zone); len(nodes) > 0 && zone == "" {
			return "", nil
		} else if len(nodes) > 0 {
			return volume.NodeZone(nodes[0]), nil
		}
	}
	zoneLabels := map[string]string{}
	for _, key := range volume.ZoneKeys {
		zoneLabels[key] = string(wanted[0])
	}
	switch allowed := (class.Class{Topologies: target.AllowedTopologies}).Allows(zoneLabels); {
	case !allowed:
		return "", fmt.Errorf("class %q does not allow zone %q. Name a class that does with --to-class",
			target.Name, wanted[0])
	case p.ExpectNode:
		return wanted[0], nil
	default:
		return "", fmt.Errorf("no Ready node in zone %q runs the driver and is allowed by class %q. "+
			"The cluster's zones are %q. If an autoscaler is going to add a node there, run: %s",
			wanted[0], target.Name, p.cluster.Zones(), p.command(p.Request, flagExpectNode, flagEvict))
	}
}

// otherZones returns the zones in which a class can create a disk now, apart from the one that is to be emptied.
func (p *planner) otherZones(target *storagev1.StorageClass) []cloud.Zone {
	zones := sets.New[cloud.Zone]()
	for _, node := range rebind.NodesFor(p.cluster, target, "") {
		if zone := volume.NodeZone(node); zone != "" && !sameZone(zone, p.Goal.FromZone) {
			zones.Insert(zone)
		}
	}
	return sets.List(zones)
}

// snapshotClass returns the class that was named, or else the driver's default or only one.
func (p *planner) snapshotClass(driver string) (*snapshotv1.VolumeSnapshotClass, error) {
	if p.snapshotClasses == nil {
		p.snapshotClasses = &snapshotv1.VolumeSnapshotClassList{}
		p.list(p.snapshotClasses)
		if meta.IsNoMatchError(p.err) {
			p.err, p.snapshotClasses = nil, nil
			return nil, errors.New(
				"the cluster has no VolumeSnapshots: install their CRDs, the snapshot controller and the driver's snapshotter")
		}
	}
	named := p.Goal.SnapshotClass
	classes := rebind.SnapshotClassesFor(p.snapshotClasses.Items, driver, named)
	switch {
	case len(classes) == 1:
		return &classes[0], nil
	case named != "":
		return nil, fmt.Errorf("there is no VolumeSnapshotClass %q for %s", named, driver)
	default:
		return nil, fmt.Errorf("%s has no default VolumeSnapshotClass: create one, or name one with --snapshot-class", driver)
	}
}
