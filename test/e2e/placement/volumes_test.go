package placement_test

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
)

const (
	// shareDriver's volumes need no attach. The scheduler still counts them toward the driver's limit.
	shareDriver = "share.example.com"

	diskClass      = "disk"
	localClass     = "local"
	immediateClass = "immediate"
)

func (g *generator) addStorageClasses() {
	disk, immediate := pt.Class(diskClass, cloud.EBS), pt.Class(immediateClass, shareDriver)
	immediate.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
	if g.chance(60) {
		disk.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
				{Key: pick(g, corev1.LabelTopologyZone, volume.EBSZoneKey), Values: zones[:2]},
			},
		}}
	}
	g.others = append(g.others, disk, immediate, pt.Class(localClass, storagehelpers.NotSupportedProvisioner),
		&storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: shareDriver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
		})
}

// addSpareVolumes adds free local PVs, and disks that are still attached although no pod uses them.
func (g *generator) addSpareVolumes() {
	for range 8 {
		pv := g.newVolume()
		g.makeLocal(pv, pick(g, g.nodes...))
		pv.Spec.StorageClassName, pv.Spec.Capacity = localClass, storage(pick(g, "1Gi", "5Gi"))
	}
	for range g.IntN(3) {
		node := pick(g, g.nodes...)
		g.attach(g.boundClaim(namespaces[0].Name, node), node)
	}
}

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func (g *generator) newVolume() *corev1.PersistentVolume {
	pv := pt.Volume(fmt.Sprintf("%08d", len(g.volumes)))
	pv.Spec.Capacity, pv.Status.Phase = storage("1Gi"), corev1.VolumeAvailable
	g.volumes = append(g.volumes, pv)
	return pv
}

func (g *generator) makeLocal(pv *corev1.PersistentVolume, node *corev1.Node) {
	pv.Spec.CSI, pv.Spec.Local = nil, &corev1.LocalVolumeSource{Path: "/mnt/" + pv.Name}
	pv.Spec.NodeAffinity = affinityTo(corev1.LabelHostname, node.Name, pick(g, g.nodes...).Name)
}

func affinityTo(label string, values ...string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: pt.Selector(pt.In(label, values...))}
}

func (g *generator) newClaim(namespace, class string) *corev1.PersistentVolumeClaim {
	claim := pt.Claim(fmt.Sprintf("c%d", len(g.claims)), class)
	claim.Namespace, claim.Spec.Resources.Requests, claim.Status.Phase = namespace, storage("1Gi"), corev1.ClaimPending
	g.claims = append(g.claims, claim)
	return claim
}

// boundClaim adds a claim with a volume that was created for a node.
func (g *generator) boundClaim(namespace string, node *corev1.Node) *corev1.PersistentVolumeClaim {
	pv, claim := g.newVolume(), g.newClaim(namespace, "")
	zone := cmp.Or(node.Labels[corev1.LabelTopologyZone], zones[0])
	zoneLabel := pick(g, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone)
	switch g.IntN(10) {
	case 0, 1, 2:
		pv.Spec.NodeAffinity = affinityTo(pick(g, corev1.LabelTopologyZone, volume.EBSZoneKey), zone)
	case 3:
		pv.Labels = map[string]string{zoneLabel: zone, corev1.LabelTopologyRegion: pick(g, region, region, "us-west-2")}
	case 4:
		pv.Spec.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: pv.Spec.CSI.VolumeHandle}
		pv.Spec.CSI, pv.Labels = nil, map[string]string{zoneLabel: zone}
		if g.chance(50) {
			pv.Spec.NodeAffinity = affinityTo(zoneLabel, zone)
		}
	case 5:
		g.makeLocal(pv, node)
	case 6:
		pv.Spec.CSI.Driver, pv.Labels = shareDriver, map[string]string{zoneLabel: zone + "__" + pick(g, zones...)}
	default:
		pv.Spec.CSI.Driver = shareDriver
	}
	if pv.Spec.CSI != nil && g.chance(25) {
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	}
	claim.Annotations = map[string]string{storagehelpers.AnnBindCompleted: "yes"}
	claim.Spec.AccessModes, claim.Spec.VolumeName, claim.Status.Phase = pv.Spec.AccessModes, pv.Name, corev1.ClaimBound
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: claim.Name}
	pv.Status.Phase = corev1.VolumeBound
	return claim
}

// attach adds a VolumeAttachment if the claim has an EBS disk.
func (g *generator) attach(claim *corev1.PersistentVolumeClaim, node *corev1.Node) {
	if volume.DiskOf(find(g.volumes, "", claim.Spec.VolumeName)).Driver == cloud.EBS {
		g.others = append(g.others, pt.Attached(claim.Spec.VolumeName, node.Name))
	}
}

// claimForProbe returns the name of a claim in any state.
func (g *generator) claimForProbe(namespace string) string {
	switch n := g.IntN(100); {
	case n < 45:
		return g.boundClaim(namespace, pick(g, g.nodes...)).Name
	case n < 70: // One of the first claims, which belong to residents. If it is in the other namespace, it is missing.
		return pick(g, g.claims[:min(len(g.claims), residentsPerWorld)]...).Name
	case n < 82:
		return g.newClaim(namespace, diskClass).Name
	case n < 94:
		claim := g.newClaim(namespace, localClass)
		claim.Spec.Resources.Requests = storage(pick(g, "1Gi", "5Gi"))
		return claim.Name
	case n < 96:
		return g.newClaim(namespace, immediateClass).Name
	case n < 98:
		claim := pt.Deleted(g.boundClaim(namespace, pick(g, g.nodes...)))
		claim.Finalizers = []string{"example.com/hold"}
		return claim.Name
	default:
		claim := g.boundClaim(namespace, pick(g, g.nodes...))
		claim.Status.Phase = corev1.ClaimLost
		return claim.Name
	}
}

func mount(pod *corev1.Pod, claim string) {
	if !slices.Contains(claimNames(pod), claim) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, pt.Pod("", claim).Spec.Volumes...)
	}
}

func (g *generator) mountInlineDisk(pod *corev1.Pod) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "inline", VolumeSource: corev1.VolumeSource{
		RBD: &corev1.RBDVolumeSource{
			CephMonitors: []string{"ceph.invalid"}, RBDImage: pick(g, "one", "two"), ReadOnly: g.chance(50),
			RBDPool: pick(g, "", "rbd"),
		},
	}})
}
