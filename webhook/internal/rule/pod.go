package rule

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/volume"
)

func (r Rules) checkPod(v *Verdict, pod *corev1.Pod) {
	uses := r.Cluster.Uses(pod)
	for _, use := range uses {
		switch {
		case use.ClaimName == "":
			checkInlineID(v, use)
		case use.Source.Ephemeral != nil:
			r.checkTemplate(v, use)
		case use.Claim == nil && len(v.Warnings) < maxFindings:
			v.warn([]cache.Ref{claimRef(use)},
				"pod %s names claim %q, which does not exist in namespace %q. The pod waits until it does.%s",
				nameOf(pod), use.ClaimName, pod.Namespace, suggestName(use.ClaimName, r.Cluster.ClaimsIn(pod.Namespace)))
		}
	}
	r.checkPlacement(v, pod, uses)
}

func checkInlineID(v *Verdict, use cache.Use) {
	disk := use.Disk
	if ebs := use.Source.AWSElasticBlockStore; ebs != nil && use.Malformed != nil {
		disk = volume.Disk{Driver: cloud.EBS, Handle: ebs.VolumeID}
	}
	if err := cmp.Or(cloud.CheckDiskID(disk.Driver, disk.CloudID()), use.Malformed); err != nil && isCloud(disk.Driver) {
		v.refuse(nil, "pod %s can never get its volume %q: %v. Correct its volumeID.", nameOf(use.Pod), use.Source.Name, err)
	}
}

// checkTemplate gives the pod's author the warnings about an ephemeral volume's claim. Otherwise only the controller
// that creates the claim would see them.
func (r Rules) checkTemplate(v *Verdict, use cache.Use) {
	claim := r.ephemeralClaim(use)
	if claim == nil || len(v.Warnings) >= maxFindings {
		return
	}
	var own Verdict
	r.checkClaim(&own, claim)
	for _, message := range own.Warnings {
		v.warn(own.Proof, "ephemeral volume %q: %s", use.Source.Name, message)
	}
}

func (r Rules) checkPlacement(v *Verdict, pod *corev1.Pod, uses []cache.Use) {
	plan := r.planExisting(pod, uses)
	for _, hold := range plan.Holds() {
		if hold.Node != pod.Spec.NodeName {
			v.warn(nil, "pod %s shares a ReadWriteOnce disk: %s. "+
				"It can run only on that node, or after that pod has stopped.",
				nameOf(pod), hold.Why.Message)
		}
	}
	why, never := plan.Conflict()
	if !never {
		why, never = plan.Excluded()
	}
	if !never {
		return
	}
	report := v.refuse
	// The DaemonSet controller stops at the first refused pod, and would never reach the nodes where its pods can run.
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		report = v.warn
	}
	report(plan.Reads(), "pod %s: %s.", nameOf(pod), why.Message)
}

// planExisting plans placement for the pod's volumes that already exist. It ignores a claim that is being deleted,
// because the pod may be meant for a new claim with the same name.
func (r Rules) planExisting(pod *corev1.Pod, uses []cache.Use) *placement.Plan {
	existing := *pod
	existing.Spec.Volumes = nil
	for _, use := range uses {
		if use.Volume != nil && (use.Claim == nil || use.Claim.DeletionTimestamp == nil) {
			existing.Spec.Volumes = append(existing.Spec.Volumes, *use.Source)
		}
	}
	return r.planPlacement(&existing)
}

func (r Rules) planPlacement(pod *corev1.Pod) *placement.Plan {
	return placement.Prepare(r.Cluster, pod, placement.Options{ZoneMap: r.Settings.ZoneMap})
}
