package rule

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

const (
	// annZones is the list of zones that a pod's disks allowed when the pod was created.
	annZones = volume.Prefix + "zones"
	// annDisks is the disk behind each of a pod's claims when the pod was created.
	annDisks = volume.Prefix + "disks"
)

func (r Rules) mutatePod(pod *corev1.Pod) Change {
	uses := r.Cluster.Uses(pod)
	var disks []string
	for _, use := range uses {
		if name := diskName(use); name != "" {
			disks = append(disks, use.Source.Name+"="+name)
		}
	}
	change := Change{
		Annotations: map[string]string{
			annZones: joinZones(r.planExisting(pod, uses).Zones()),
			annDisks: strings.Join(disks, ","),
		},
	}

	scheduler := r.Scheduler()
	if scheduler == "" || pod.Spec.NodeName != "" ||
		pod.Spec.SchedulerName != "" && pod.Spec.SchedulerName != corev1.DefaultSchedulerName {
		return change
	}
	// Two schedulers could split a scheduling group between them, or allocate one device to two pods.
	if pod.Spec.SchedulingGroup != nil || len(pod.Spec.ResourceClaims) > 0 {
		return change
	}
	if r.planPlacement(pod).Attaches() || slices.ContainsFunc(uses, r.willAttach) {
		change.Scheduler = scheduler
		return change
	}
	// A StatefulSet creates a pod so soon after its claim that the cache may not have the claim yet.
	for _, use := range uses {
		if lacksClaim(use) {
			change.Proof = append(change.Proof, claimRef(use))
		}
	}
	return change
}

// diskName returns a volume handle only for EBS and Cinder disks. Another driver's handle can contain information that
// a tenant should not read.
func diskName(use cache.Use) string {
	switch {
	case isCloud(use.Disk.Driver):
		return string(use.Disk.CloudID())
	case use.ClaimName == "":
		return ""
	case use.Volume == nil:
		return "(unbound)"
	default:
		return use.Volume.Name
	}
}

// willAttach reports whether a volume will need attaching, in two cases that package placement does not cover: a claim
// that names a PV but is not bound yet, and an ephemeral volume whose claim does not exist yet.
func (r Rules) willAttach(use cache.Use) bool {
	claim := use.Claim
	if claim == nil {
		claim = r.ephemeralClaim(use)
	}
	if claim == nil {
		return false
	}
	if claim.Spec.VolumeName != "" {
		return r.Cluster.NeedsAttach(volume.DiskOf(r.Cluster.Volumes.Get("", claim.Spec.VolumeName)).Driver)
	}
	class := r.Cluster.Classes.Get("", volume.ClassOf(claim))
	if use.Claim != nil || class == nil {
		return false
	}
	driver := volume.DriverOf(class.Provisioner)
	return r.Cluster.IsCSI(driver) && r.Cluster.NeedsAttach(driver)
}

// ephemeralClaim returns the claim that an ephemeral volume is going to get, or nil for any other volume.
func (r Rules) ephemeralClaim(use cache.Use) *corev1.PersistentVolumeClaim {
	if use.Source.Ephemeral == nil || use.Source.Ephemeral.VolumeClaimTemplate == nil {
		return nil
	}
	template := use.Source.Ephemeral.VolumeClaimTemplate
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	claim.Namespace, claim.Name = use.Pod.Namespace, use.ClaimName
	if class := r.Cluster.DefaultClass(); class != nil && claim.Spec.StorageClassName == nil {
		claim.Spec.StorageClassName = &class.Name
	}
	return claim
}

func isCloud(driver cloud.Driver) bool { return driver == cloud.EBS || driver == cloud.Cinder }

func lacksClaim(use cache.Use) bool {
	return use.Claim == nil && use.ClaimName != "" && use.Source.PersistentVolumeClaim != nil
}

func claimRef(use cache.Use) cache.Ref {
	return cache.Ref{Kind: cache.Claim, Namespace: use.Pod.Namespace, Name: use.ClaimName}
}
