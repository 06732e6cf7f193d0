// Package adopt implements "moorage adopt", which creates a PV and a claim for an existing cloud disk.
package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind"
)

// Request says which disk goes to which claim.
type Request struct {
	Disk          cloud.DiskID
	To            types.NamespacedName
	Class, FSType string
	Block         bool
	// FromClusters lists other clusters that, according to the user, have no PV for the disk.
	FromClusters []string
}

var filesystems = []string{"ext2", "ext3", "ext4", "xfs", "btrfs", "ntfs"}

// Check requires the user to say what is on the disk. The cloud does not know, and a node would format a disk with raw
// data if it were asked to mount that disk.
func (r Request) Check() error {
	switch {
	case r.Block:
		return nil
	case r.FSType == "":
		return errors.New(
			"say what is on the disk: pass --fs-type with its filesystem, such as ext4, or --block for raw data. " +
				"If you are not sure, pass --block: with --fs-type, a disk that has no filesystem is formatted at its first mount")
	case !slices.Contains(filesystems, r.FSType):
		return fmt.Errorf("--fs-type %q is not one of %s. For a disk with no filesystem, pass --block",
			r.FSType, strings.Join(filesystems, ", "))
	default:
		return nil
	}
}

// Plan is the PV and the claim to create, checked against the cloud and the cluster.
type Plan struct {
	Volume   *corev1.PersistentVolume
	Claim    *corev1.PersistentVolumeClaim
	Warnings []string
}

// planAdoption builds and checks the Plan, and changes nothing. It fills api.Cluster, which may start empty.
func planAdoption(
	ctx context.Context, api *cache.API, provider cloud.Provider, settings *config.Run, r Request,
) (Plan, error) {
	disks, err := provider.Disks(ctx, []cloud.DiskID{r.Disk})
	if err != nil {
		return Plan{}, err
	}
	if len(disks) == 0 {
		return Plan{}, fmt.Errorf(
			"the cloud has no disk %s. Check the ID, and the region, account or project of this shell's credentials", r.Disk)
	}
	// Read the cluster after the cloud, so that a disk that is being provisioned shows up in an intent or a PV. Read the
	// intents before the PVs, because an intent is deleted only after its PV is created.
	intents := cache.Ref{Kind: cache.ConfigMap, Namespace: settings.Namespace}
	intentsErr := api.Read(ctx, cache.Live{}, intents)
	clusterErr := api.CatchUp(ctx)
	if err := cmp.Or(intentsErr, clusterErr); err != nil {
		return Plan{}, err
	}
	a := adoption{Request: r, Cluster: api.Cluster, traits: provider.Traits(), settings: settings, disk: disks[0]}
	plan := Plan{Volume: a.buildVolume()}
	plan.Claim, plan.Warnings = volume.ClaimFor(plan.Volume, r.To.Namespace, r.To.Name), a.warnings(plan.Volume)
	plan.Claim.APIVersion, plan.Claim.Kind = "v1", "PersistentVolumeClaim"
	if refusal := cmp.Or(a.whyDiskIsNotFree(plan.Volume), a.whyClaimCannotBind(plan.Volume)); refusal != "" {
		return Plan{}, fmt.Errorf("disk %s cannot be adopted: %s. Nothing was changed", r.Disk, refusal)
	}
	return plan, nil
}

// Apply creates the PV and the claim, unless they exist. It first checks with a dry run that the API server
// accepts both.
func (p Plan) Apply(ctx context.Context, c client.Client, dryRun bool) error {
	for _, obj := range []client.Object{p.Volume.DeepCopy(), p.Claim.DeepCopy()} {
		if err := client.IgnoreAlreadyExists(c.Create(ctx, obj, client.DryRunAll)); err != nil {
			return fmt.Errorf("%w. Nothing was changed", err)
		}
	}
	if dryRun {
		return nil
	}
	for _, obj := range []client.Object{p.Volume, p.Claim} {
		if err := client.IgnoreAlreadyExists(c.Create(ctx, obj)); err != nil {
			return fmt.Errorf("%w. Run this again to finish", err)
		}
	}
	// Another run may have adopted the disk for another claim meanwhile.
	var stored corev1.PersistentVolume
	volumeErr := c.Get(ctx, client.ObjectKeyFromObject(p.Volume), &stored)
	claimErr := c.Get(ctx, client.ObjectKeyFromObject(p.Claim), p.Claim)
	if err := cmp.Or(volumeErr, claimErr); err != nil {
		return err
	}
	if !sameClaim(&stored, p.Volume) {
		return fmt.Errorf("volume %q was created meanwhile for another claim, so claim %q gets no volume. "+
			"Delete claim %[2]q, and leave the volume", stored.Name, p.Claim.Name)
	}
	rebind.RaiseEvent(ctx, c, p.Claim,
		reason.Adopted.Withf("claim %q has disk %s, as volume %q", p.Claim.Name, volume.DiskOf(p.Volume), p.Volume.Name))
	return nil
}

// Manifest is a List that can be passed to kubectl apply.
type Manifest struct {
	metav1.TypeMeta `json:",inline"`
	Items           []client.Object `json:"items"`
}

// Manifest returns the PV and the claim as a List.
func (p Plan) Manifest() Manifest {
	return Manifest{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, []client.Object{p.Volume, p.Claim}}
}

// Objects returns the PV and the claim.
func (m Manifest) Objects() []diagnosis.Object {
	pv, claim := m.Items[0], m.Items[1]
	return []diagnosis.Object{
		{Kind: diagnosis.Volume, Name: pv.GetName()},
		{Kind: diagnosis.Claim, Namespace: claim.GetNamespace(), Name: claim.GetName()},
	}
}

// Text is empty, because the command prints a Manifest only in the other formats.
func (Manifest) Text(terminal.Style) string { return "" }

func sameClaim(a, b *corev1.PersistentVolume) bool {
	return a.Spec.ClaimRef != nil && a.Spec.ClaimRef.Namespace == b.Spec.ClaimRef.Namespace &&
		a.Spec.ClaimRef.Name == b.Spec.ClaimRef.Name
}

type adoption struct {
	Request
	*cache.Cluster
	traits   *cloud.Traits
	settings *config.Run
	disk     cloud.Disk
}

// buildVolume names the PV after the disk, so that two adoptions of one disk cannot both succeed.
func (a adoption) buildVolume() *corev1.PersistentVolume {
	source := &corev1.CSIPersistentVolumeSource{Driver: string(a.traits.Driver), VolumeHandle: string(a.disk.ID)}
	mode := corev1.PersistentVolumeBlock
	if !a.Block {
		source.FSType, mode = a.FSType, corev1.PersistentVolumeFilesystem
	}
	return &corev1.PersistentVolume{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"},
		ObjectMeta: metav1.ObjectMeta{Name: "adopted-" + string(a.disk.ID)},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, VolumeMode: &mode, StorageClassName: a.Class,
			Capacity: corev1.ResourceList{
				corev1.ResourceStorage: *resource.NewQuantity(int64(a.disk.SizeGiB)*class.GiB, resource.BinarySI),
			},
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			ClaimRef:                      volume.ClaimRef(a.To.Namespace, a.To.Name, ""),
			NodeAffinity:                  a.buildNodeAffinity(),
		},
	}
}

// buildNodeAffinity returns the PV's node affinity. It returns nil for a Cinder zone that is not in --zone-map, if no
// node has a zone of that name or the driver reports no topology.
func (a adoption) buildNodeAffinity() *corev1.VolumeNodeAffinity {
	_, mapped := a.settings.ZoneMap[a.disk.Zone]
	if a.traits.OwnZones && !mapped && (!slices.Contains(a.Zones(), a.disk.Zone) || a.WithoutTopology(a.traits.Driver)) {
		return nil
	}
	return a.settings.ZoneMap.Affinity(a.traits, a.disk.Zone, a.Nodes.List())
}

// whyDiskIsNotFree says what else uses the disk or is about to use it. It returns "" if the disk can be adopted.
func (a adoption) whyDiskIsNotFree(pv *corev1.PersistentVolume) string {
	disk, alreadyAdopted := volume.DiskOf(pv), false
	for _, other := range a.VolumesWithID(disk) {
		alreadyAdopted = other.Name == pv.Name && sameClaim(other, pv) && !volume.Released(other)
		if !alreadyAdopted {
			return fmt.Sprintf("volume %q names it. If that is Released, see moorage release", other.Name)
		}
		if earlier := contentFlag(other); earlier != contentFlag(pv) {
			return fmt.Sprintf("it was adopted with %s, as volume %q. "+
				"To change that, delete claim %q and that volume while its policy is Retain, and adopt the disk again",
				earlier, other.Name, a.To)
		}
	}
	switch {
	case alreadyAdopted:
		return ""
	case len(a.disk.Attachments) > 0:
		return fmt.Sprintf("it is attached to machine %s. Unmount it there, and detach it", a.disk.Attachments[0].Instance)
	case a.disk.State != cloud.DiskReady || a.disk.InTransit:
		return fmt.Sprintf("its status is %q", a.disk.Status)
	case len(a.AttachmentsOf(disk))+len(a.UsesOf(disk)) > 0:
		return "a pod or a VolumeAttachment names it"
	}
	if why := a.whyInIntent(); why != "" {
		return why
	}
	for _, claim := range a.Claims.List() {
		endsInClaimUID := func(tag string) bool { return strings.HasSuffix(a.disk.Tags[tag], "-"+string(claim.UID)) }
		if claim.Spec.VolumeName == "" && slices.ContainsFunc(a.traits.NameTags, endsInClaimUID) {
			return fmt.Sprintf("it is being provisioned for claim %s/%s", claim.Namespace, claim.Name)
		}
	}
	for _, id := range a.traits.ClustersOf(a.disk.Tags) {
		if id != a.settings.ClusterID && !slices.Contains(a.FromClusters, id) {
			return fmt.Sprintf("it has the tags of cluster %q, which may still have a PV that uses or deletes it. "+
				"If %[1]q is this cluster, pass that name as --cluster-id. "+
				"Otherwise set the PV in that cluster to Retain, delete that PV, and pass the cluster's name as --from-cluster", id)
		}
	}
	return ""
}

// whyInIntent names a provisioning intent that may still use the disk or delete it.
func (a adoption) whyInIntent() string {
	for _, stored := range a.ConfigMaps.List() {
		if !intent.Is(stored) {
			continue
		}
		in, err := intent.Decode(stored)
		if err != nil {
			return fmt.Sprintf("Moorage may still be provisioning it: the intent in ConfigMap %s/%s cannot be read (%v). "+
				"Use the same version of moorage as the cluster runs", stored.Namespace, stored.Name, err)
		}
		hasPlannedName := func(tag string) bool { return a.disk.Tags[tag] == in.Plan.Disk.Name }
		if in.FindDisk(a.disk.ID) != nil || in.Plan.Disk.CloneOf == a.disk.ID ||
			slices.ContainsFunc(a.traits.NameTags, hasPlannedName) {
			return fmt.Sprintf("Moorage is still provisioning it, or about to delete it: see ConfigMap %s/%s",
				stored.Namespace, stored.Name)
		}
	}
	return ""
}

// contentFlag returns the flag that gives a PV its mode and its filesystem.
func contentFlag(pv *corev1.PersistentVolume) string {
	if pv.Spec.CSI == nil || pv.Spec.CSI.FSType == "" {
		return "--block"
	}
	return "--fs-type " + pv.Spec.CSI.FSType
}

// whyClaimCannotBind says why the claim could not bind to the PV, or returns "".
func (a adoption) whyClaimCannotBind(pv *corev1.PersistentVolume) string {
	for _, rival := range a.VolumesNaming(a.To.Namespace, a.To.Name) {
		if rival.Name != pv.Name && rival.Spec.ClaimRef.UID == "" {
			return fmt.Sprintf("volume %q is reserved for claim %q", rival.Name, a.To)
		}
	}
	switch claim, sc := a.Claims.Get(a.To.Namespace, a.To.Name), a.Classes.Get("", a.Class); {
	case a.Class != "" && (sc == nil || volume.DriverOf(sc.Provisioner) != a.traits.Driver):
		return fmt.Sprintf("%s has no StorageClass %q", a.traits.Driver, a.Class)
	case claim != nil && (claim.Spec.VolumeName != pv.Name || claim.DeletionTimestamp != nil):
		return fmt.Sprintf(
			"claim %q exists. Adopt the disk under another name, and then use moorage move --to %[1]s --replace", a.To)
	default:
		return ""
	}
}

func (a adoption) warnings(pv *corev1.PersistentVolume) (warnings []string) {
	if zones := volume.AffinityZones(pv.Spec.NodeAffinity); zones != nil &&
		!slices.ContainsFunc(a.Zones(), func(zone cloud.Zone) bool { return slices.Contains(zones, zone) }) {
		warnings = append(warnings, fmt.Sprintf("the disk is in zone %s, where this cluster has no node", a.disk.Zone))
	}
	return warnings
}
