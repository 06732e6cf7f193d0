package rule

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/state"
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
			v.warn([]state.Ref{claimRef(use)}, "pod %s names claim %q, which does not exist in namespace %q. The pod waits until it does.%s",
				nameOf(pod), use.ClaimName, pod.Namespace, suggest(use.ClaimName, r.Cluster.ClaimsIn(pod.Namespace)))
		}
		r.checkHolder(v, use)
	}
	r.checkZones(v, pod, r.placed(uses))
}

func checkInlineID(v *Verdict, use state.Use) {
	disk := use.Disk
	if ebs := use.Source.AWSElasticBlockStore; ebs != nil && use.Malformed != nil {
		disk = volume.Disk{Driver: cloud.EBS, Handle: ebs.VolumeID}
	}
	if err := cmp.Or(cloud.CheckDiskID(disk.Driver, disk.CloudID()), use.Malformed); err != nil && isCloud(disk.Driver) {
		v.refuse(nil, "pod %s can never get its volume %q: %v. Correct its volumeID.", nameOf(use.Pod), use.Source.Name, err)
	}
}

// checkTemplate tells the pod's author now what the controller that creates the claim is going to hear.
func (r Rules) checkTemplate(v *Verdict, use state.Use) {
	claim := r.ephemeralClaim(use)
	if claim == nil || len(v.Warnings) >= maxFindings {
		return
	}
	var own Verdict
	r.checkClaim(&own, claim)
	for _, message := range slices.Concat(own.Refusals, own.Warnings) {
		v.warn(own.Proof, "ephemeral volume %q: %s", use.Source.Name, message)
	}
}

func (r Rules) checkHolder(v *Verdict, use state.Use) {
	if use.Volume == nil || !r.Cluster.NeedsAttach(use.Disk.Driver) || volume.MultiNode(use.Volume.Spec.AccessModes) {
		return
	}
	for _, other := range r.Cluster.UsesOf(use.Disk) {
		holder := other.Pod
		if holder.Spec.NodeName == "" || holder.Spec.NodeName == use.Pod.Spec.NodeName || volume.Finished(holder) {
			continue
		}
		user := "a pod of another namespace"
		if holder.Namespace == use.Pod.Namespace {
			user = "pod " + nameOf(holder)
		}
		v.warn([]state.Ref{state.RefOf(holder)}, "%s is a ReadWriteOnce disk, in use by %s on node %q. Pod %s can run only on that node, or once the other has ended.",
			title(use), user, holder.Spec.NodeName, nameOf(use.Pod))
		return
	}
}
