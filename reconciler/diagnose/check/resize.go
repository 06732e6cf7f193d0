package check

import (
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/claimusers"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// growthFactor is large enough to last, because EBS allows few changes a day.
const growthFactor = 1.5

const deleteFiles = "delete files that you know are disposable"

// offerGrowth gives the advice for a full disk. That is a command only if moorage resize would accept it.
func (c *Checker) offerGrowth(f *finding, claim *corev1.PersistentVolumeClaim) *finding {
	storageClass, u := c.Classes.Get("", volume.ClassOf(claim)), c.LastUsageOf(claim)
	f.FullClaim = claimObject(claim)
	switch pv := c.Volumes.Get("", claim.Spec.VolumeName); {
	case pv != nil && u.OfWholeServer(pv): // The kind of volume can show that, even without figures.
		return f.fix("Free some space on the server that has the volume, or enlarge the filesystem there. "+
			"Growing claim %q does not help", claim.Name)
	case volume.Resizing(claim):
		return f.fix("Claim %q is already growing to %s. There is room again once its filesystem has grown. "+
			"To follow that, run: %s --watch", claim.Name, claim.Spec.Resources.Requests.Storage(),
			command("moorage explain", claimObject(claim)))
	case c.Limited: // The class is unknown.
		return f.fix("If its StorageClass allows expansion, grow claim %q: %s. Or %s",
			claim.Name, c.planResize(claim, math.MaxInt64).command, deleteFiles)
	case storageClass == nil || !canProvision(storageClass):
		return f.fix("Kubernetes cannot grow claim %q, because no driver provisioned its volume. "+
			"Enlarge it in the storage system, or %s", claim.Name, deleteFiles)
	case u.Lagging:
		return f.fix("The disk of claim %q has %s, but the figures are those of a smaller filesystem. If they do not "+
			"change within a few minutes, restart the claim's pod, so that the filesystem is grown as it is mounted",
			claim.Name, growth.Quantity(sizeOf(claim)))
	case sizeOf(claim) >= class.LargestSize(storageClass):
		return f.fix("Claim %q has the largest size of its disk type. Move some of the data to another volume, or %s",
			claim.Name, deleteFiles)
	default:
		return c.offerResize(f, claim, storageClass)
	}
}

func (c *Checker) offerResize(f *finding, claim *corev1.PersistentVolumeClaim, sc *storagev1.StorageClass) *finding {
	plan, owner := c.planResize(claim, class.LargestSize(sc)), growth.OwnerOf(c.Details.Claim(claim), false)
	larger, obstacle := growth.Quantity(plan.size), plan.findObstacle(c.Details.Allowance(claim.Namespace))
	var first []string
	if !ptr.Deref(sc.AllowVolumeExpansion, false) {
		first = append(first, fmt.Sprintf("StorageClass %q does not allow expansion yet. If its driver can expand "+
			"volumes, run: %s", sc.Name, patchCommand(classObject(sc), `{"allowVolumeExpansion":true}`)))
	}
	if obstacle != "" {
		first = append(first, fmt.Sprintf("Allow more storage in %s, which does not let %s grow to %s",
			obstacle, plan.what, larger))
	}
	switch {
	case owner.MayDelete():
		return f.fix("%s", strings.Join(append(first, fmt.Sprintf("Change the size of claim %q to %s in its manifest, "+
			"and let Flux apply it. Do not grow the claim by hand: %s can delete a claim that is larger than its manifest",
			claim.Name, larger, owner)), ". "))
	case c.Pause().Requested().Holds(c.Now):
		return f.fix("%s. Then grow %s: %s", strings.Join(append(first,
			"Moorage is paused, and refuses every resize. Ending the pause also lets held deletions go ahead, so first "+
				"see what it holds: moorage resume --dry-run. Then end the pause: moorage resume"), ". "),
			plan.what, plan.command)
	case len(first) > 0:
		return f.fix("%s. Then grow %s: %s", strings.Join(first, ". "), plan.what, plan.command)
	default:
		return f.fix("Grow %s from %s to %s. A volume cannot shrink again. %s",
			plan.what, growth.Quantity(sizeOf(claim)), larger, plan.aboutManifest).run(plan.command)
	}
}

// resizePlan is one run of moorage resize.
type resizePlan struct {
	claims                       []*corev1.PersistentVolumeClaim
	size                         int64
	what, command, aboutManifest string
}

// planResize grows a replica's claim together with those of the other replicas, which are going to fill too.
func (c *Checker) planResize(claim *corev1.PersistentVolumeClaim, largest int64) resizePlan {
	plan := resizePlan{
		claims: []*corev1.PersistentVolumeClaim{claim}, what: fmt.Sprintf("claim %q", claim.Name),
		size: min(int64(math.Ceil(float64(sizeOf(claim))*growthFactor/class.GiB))*class.GiB, largest),
	}
	target, flags := claimObject(claim), ""
	set, template, claims := c.replicaClaimsLike(claim)
	plan.aboutManifest = "If the claim has a manifest of its own, change the size there too"
	if template != "" { // Flux with force deletes a StatefulSet whose template has changed.
		plan.aboutManifest = "Do not change the StatefulSet's volumeClaimTemplates, which are immutable"
	}
	if len(claims) > 0 &&
		!slices.ContainsFunc(claims, func(other *corev1.PersistentVolumeClaim) bool { return sizeOf(other) > plan.size }) {
		target, plan.claims = set, claims
		plan.what = fmt.Sprintf("each claim %q of StatefulSet %q", template, set.Name)
		flags = " --template " + terminal.ShellWord(template)
	}
	plan.command = fmt.Sprintf("%s --size %s%s", command("moorage resize", target), growth.Quantity(plan.size), flags)
	return plan
}

// replicaClaimsLike returns the claims that come from the same claim template as this one, if it comes from any.
func (c *Checker) replicaClaimsLike(
	claim *corev1.PersistentVolumeClaim,
) (set diagnosis.Object, template string, claims []*corev1.PersistentVolumeClaim) {
	if !volume.ReplicaSuffix.MatchString(claim.Name) {
		return set, "", nil
	}
	replicas := c.WorkloadsIn(claim.Namespace).Replicas(claim)
	if len(replicas) == 0 {
		return set, "", nil
	}
	workload, template := replicas[0].Set, replicas[0].Template
	isOther := func(other *corev1.PersistentVolumeClaim) bool {
		_, isReplica := volume.ReplicaOrdinal(other.Name, template, workload.Name)
		return !isReplica
	}
	claims = slices.DeleteFunc(slices.Clone(c.claimsByStem(claim.Namespace)[claimusers.Stem(claim)]), isOther)
	if len(claims) < int(workload.Present) { // A question about one pod reads only that pod's claims.
		claims = slices.DeleteFunc(c.Details.ClaimsIn(claim.Namespace), isOther)
	}
	return workload.Object, template, claims
}

// findObstacle names a ResourceQuota or a LimitRange that would refuse the plan, or returns "".
func (p resizePlan) findObstacle(allowance growth.Allowance) string {
	for _, claim := range p.claims {
		if ceiling := allowance.CeilingFor(claim); ceiling.Bytes < p.size {
			return ceiling.SetBy
		}
		allowance.Spend(claim, p.size)
	}
	return ""
}
