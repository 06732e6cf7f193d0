package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// mostCordonTrials limits how many nodes are tried with and without a cordon, because each trial rehearses the drain.
const mostCordonTrials = 4

// remedies finds fixes for the pods that may find no node. It offers a command only after it has rehearsed the drain
// with that change made. One rehearsal serves all pods.
type remedies struct {
	*check
	troubled []*subject
	zones    []cloud.Zone
	// users counts the unfinished pods of each claim.
	users  map[types.NamespacedName]int
	trials map[trial]map[*subject]placement.Prospect
	// cordonTrials counts the trials of a cordon, and movesTo the moves that have been offered into each zone.
	cordonTrials int
	movesTo      map[cloud.Zone]int
}

// trial names a change. Exactly one field is set.
type trial struct {
	uncordon, cordon string
	moveTo           cloud.Zone
	replaceNodes     bool
}

func newRemedies(c *check, troubled []*subject) *remedies {
	users := map[types.NamespacedName]int{}
	for _, pod := range c.Pods {
		for _, claim := range volume.ClaimNames(pod) {
			if !volume.Ended(pod) {
				users[types.NamespacedName{Namespace: pod.Namespace, Name: claim}]++
			}
		}
	}
	return &remedies{
		check: c, troubled: troubled, zones: c.remainingZones(), users: users,
		trials: map[trial]map[*subject]placement.Prospect{}, movesTo: map[cloud.Zone]int{},
	}
}

// try returns a pod's prospect after a change. It is the zero value if too many cordons have been tried.
func (r *remedies) try(t trial, s *subject) placement.Prospect {
	if prospects, tried := r.trials[t]; tried {
		return prospects[s]
	}
	if t.cordon != "" || t.uncordon != "" {
		if r.cordonTrials == mostCordonTrials {
			return placement.Prospect{}
		}
		r.cordonTrials++
	}
	before := change{uncordon: t.uncordon, cordon: t.cordon, replaceNodes: t.replaceNodes}
	if t.moveTo != "" {
		before.moved = r.copiesIn(t.moveTo)
	}
	r.trials[t] = r.rehearse(before)
	return r.trials[t][s]
}

func (r *remedies) newNodeHelps(s *subject) bool {
	if s.prospect.NodeCount > 0 && !s.prospect.Crowded {
		return false
	}
	return r.try(trial{replaceNodes: true}, s).NodeCount > s.prospect.NodeCount
}

// choose returns the least disruptive fix that works.
func (r *remedies) choose(s *subject) fix {
	for _, find := range []func(*subject) fix{r.restoreClaim, r.changeCordon, r.trustAutoscaler, r.moveVolumes} {
		if found := find(s); found.text != "" {
			return found
		}
	}
	return r.adviseWithoutCommand(s)
}

func (r *remedies) restoreClaim(s *subject) fix {
	for _, use := range r.Storage.Uses(s.Pod) {
		switch {
		case use.Claim == nil || use.Claim.DeletionTimestamp == nil || use.Source.Ephemeral != nil:
		case slices.Contains(use.Claim.Finalizers, moving.Finalizer):
			return fix{
				fmt.Sprintf("A move or an undelete holds claim %q. Finish that first. To see how, run", use.ClaimName),
				fmt.Sprintf("moorage explain pvc/%s -n %s", use.ClaimName, s.Namespace),
			}
		default:
			return fix{
				fmt.Sprintf("Claim %q was deleted, and only this pod holds it, so the drain can erase its data. "+
					"To restore the claim, which restarts the pod now, run",
					use.ClaimName),
				fmt.Sprintf("moorage undelete pvc/%s -n %s --evict", use.ClaimName, s.Namespace),
			}
		}
	}
	return fix{}
}

func (r *remedies) changeCordon(s *subject) fix {
	if node := s.prospect.Trap; node != "" && r.try(trial{cordon: node}, s).Answer == placement.Yes {
		return fix{fmt.Sprintf("Keep pods off node %q during the drain", node), "kubectl cordon " + node}
	}
	for _, node := range s.prospect.Cordoned {
		if r.try(trial{uncordon: node}, s).Answer == placement.Yes {
			return fix{fmt.Sprintf("If node %q may take pods again, uncordon it", node), "kubectl uncordon " + node}
		}
	}
	return fix{}
}

func (r *remedies) trustAutoscaler(s *subject) fix {
	if r.autoscalerOf(s) == "" || !r.newNodeHelps(s) {
		return fix{}
	}
	text := fmt.Sprintf("Check that %s may add such a node%s, or add the node before the drain",
		r.autoscalerOf(s), r.whereToAdd(s))
	if pool := r.nodes[s.Spec.NodeName].Labels[karpenterPool]; pool != "" {
		return fix{text + ". To see the NodePool's zones and limits, run", "kubectl get nodepool " + pool + " -o yaml"}
	}
	return fix{
		text + ". To see the node groups' sizes and limits, run",
		"kubectl describe configmap " + ClusterAutoscalerStatus.Name + " -n " + ClusterAutoscalerStatus.Namespace,
	}
}

// ClusterAutoscalerStatus is where Cluster Autoscaler publishes its status by default.
var ClusterAutoscalerStatus = cache.Ref{
	Kind: cache.ConfigMap, Namespace: metav1.NamespaceSystem, Name: "cluster-autoscaler-status",
}

func (r *remedies) whereToAdd(s *subject) string {
	switch zone := volume.NodeZone(r.nodes[s.Spec.NodeName]); {
	case r.zone != "":
		return " outside " + string(r.zone)
	case zone != "":
		return " in " + string(zone)
	default:
		return ""
	}
}

// zonalUses returns the volumes that tie a pod to some zones.
func (r *remedies) zonalUses(s *subject) []cache.Use {
	return slices.DeleteFunc(r.Storage.Uses(s.Pod), func(use cache.Use) bool {
		return use.Volume == nil || use.Source.Ephemeral != nil || r.Options.ZoneMap.Zones(use.Volume) == nil
	})
}

// usesToMove returns the volumes that must be copied for a pod to run in a zone. It returns nil if there is none, or if
// "moorage move" would refuse one of them. The VolumeSnapshotClass is checked apart, as it has a fix of its own.
func (r *remedies) usesToMove(s *subject, zone cloud.Zone) []cache.Use {
	uses := slices.DeleteFunc(r.zonalUses(s),
		func(use cache.Use) bool { return rebind.Reaches(r.Options.ZoneMap, use.Volume, zone) })
	if slices.ContainsFunc(uses, func(use cache.Use) bool { return !r.canCopy(use, zone) }) {
		return nil
	}
	return uses
}

func (r *remedies) canCopy(use cache.Use, zone cloud.Zone) bool {
	if use.Claim == nil || isLocal(use.Volume) {
		return false
	}
	// A move restarts every pod of the claim, and the rehearsal covers only this pod.
	if r.users[nameOf(use.Claim)] > 1 {
		return false
	}
	return rebind.CanCopyToZone(r.Storage, use, r.SnapshotClasses, zone)
}

// copiesIn returns the PVs that the troubled pods' claims would have after a move to a zone.
func (r *remedies) copiesIn(zone cloud.Zone) map[*corev1.PersistentVolumeClaim]*corev1.PersistentVolume {
	copies := map[*corev1.PersistentVolumeClaim]*corev1.PersistentVolume{}
	for _, s := range r.troubled {
		for _, use := range r.usesToMove(s, zone) {
			pv := use.Volume
			copies[use.Claim] = rebind.ExpectedCopy(pv,
				&moving.Copy{Class: storagehelpers.GetPersistentVolumeClass(pv), Size: pv.Spec.Capacity, Zone: zone})
		}
	}
	return copies
}

// findZone returns a zone that has a node for the pod, or "". It prefers a zone that has room even if all the troubled
// pods move there, and then the zone that has been offered least.
func (r *remedies) findZone(s *subject) (best cloud.Zone) {
	certain := false
	for _, zone := range r.zones {
		if len(r.usesToMove(s, zone)) == 0 {
			continue
		}
		p := r.try(trial{moveTo: zone}, s)
		yes := p.Answer == placement.Yes
		// A pod that only may be stranded gains nothing from a zone where that is so too.
		if !yes && (p.NodeCount == 0 || certain || s.prospect.NodeCount > 0) {
			continue
		}
		if best == "" || yes && !certain || r.movesTo[zone] < r.movesTo[best] {
			best, certain = zone, yes
		}
	}
	return best
}

func (r *remedies) moveVolumes(s *subject) fix {
	zone := r.findZone(s)
	if zone == "" {
		return fix{}
	}
	r.movesTo[zone]++
	text := "Move the pod's volumes to " + string(zone)
	if r.newNodeHelps(s) {
		text = fmt.Sprintf("Add a node%s, or move the pod's volumes to %s", r.whereToAdd(s), zone)
	}
	var claims []string
	for _, use := range r.usesToMove(s, zone) {
		if driver := use.Volume.Spec.CSI.Driver; len(rebind.SnapshotClassesFor(r.SnapshotClasses, driver, "")) != 1 {
			return fix{text: fmt.Sprintf("%s. A move needs a default VolumeSnapshotClass for %s, and Moorage found none. "+
				"Create one, and check again to get the command", text, driver)}
		}
		claims = append(claims, "pvc/"+use.ClaimName)
	}
	return fix{text, fmt.Sprintf("moorage move %s -n %s --to-zone %s --evict",
		strings.Join(slices.Compact(claims), " "), s.Namespace, zone)}
}

func (r *remedies) adviseWithoutCommand(s *subject) fix {
	uses := r.Storage.Uses(s.Pod)
	local := slices.IndexFunc(uses, func(use cache.Use) bool { return isLocal(use.Volume) && use.Source.Ephemeral == nil })
	inTree := slices.IndexFunc(r.zonalUses(s), func(use cache.Use) bool {
		return use.Claim != nil && (use.Volume.Spec.AWSElasticBlockStore != nil || use.Volume.Spec.Cinder != nil)
	})
	switch p := s.prospect; {
	case p.Trap != "":
		return fix{text: fmt.Sprintf("Repair or cordon node %q, and any other node with the same fault", p.Trap)}
	case p.NodeCount > 0 && !p.Crowded:
		return fix{text: "Stop the other pod before the drain, or give each pod a volume of its own"}
	case r.newNodeHelps(s):
		return fix{text: fmt.Sprintf("Add a node like %s%s before the drain", s.Spec.NodeName, r.whereToAdd(s))}
	case p.Crowded:
		return fix{text: fmt.Sprintf("Let this pod go first: cordon node %s, evict only this pod, and wait until its "+
			"replacement runs", s.Spec.NodeName)}
	case p.NodeCount == 0 && local >= 0:
		return fix{text: fmt.Sprintf("The data of claim %q cannot leave its node. If the node is coming back, the pod waits "+
			"until you uncordon it. If not, copy the data elsewhere with the application's own tools before the drain",
			uses[local].ClaimName)}
	case p.NodeCount == 0 && inTree >= 0 && r.zone != "":
		return fix{
			"An in-tree volume cannot change zone. Convert it to CSI, and check again to get the command that moves it",
			fmt.Sprintf("moorage move pvc/%s -n %s --to-csi --evict", r.zonalUses(s)[inTree].ClaimName, s.Namespace),
		}
	case p.Answer == placement.Unknown && !p.Crowded:
		return fix{text: fmt.Sprintf(
			"Moorage cannot decide this case. Drain only when you can afford downtime of the pod, and uncordon node %s "+
				"if the pod stays Pending", s.Spec.NodeName)}
	default:
		ref := metav1.GetControllerOfNoCopy(s)
		if owner := r.owners.of(s.Pod); owner != nil {
			ref = cmp.Or(metav1.GetControllerOfNoCopy(owner), ref)
		}
		return fix{text: fmt.Sprintf("A new node like %s%s would not fit the pod either. Change the scheduling rules or "+
			"the volumes of %s %q, or leave node %s out of the drain",
			s.Spec.NodeName, r.whereToAdd(s), ref.Kind, ref.Name, s.Spec.NodeName)}
	}
}
