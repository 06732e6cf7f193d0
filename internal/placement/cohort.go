package placement

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-helpers/nodedeclaredfeatures"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/internal/volume"
)

// territory is where a pod can go by the rules that do not count other pods. Most pods of a cluster share a few
// territories, so a Contest applies those rules once for each territory, and not once for each pod.
type territory struct {
	// inZone has the nodes in the zones of the pod's volumes, and inReach those in the volumes' whole topology.
	// selected has those of inReach that the pod's node selector and node affinity accept.
	inZone, inReach, selected nodeSet
	// allowed has the nodes that the scheduler's rules may accept, and sure the open nodes that all rules accept.
	allowed, sure nodeSet
	// unusable has the allowed nodes on which the pod would not start.
	unusable nodeSet
	// cordoned has the open nodes that would be allowed without their cordon.
	cordoned nodeSet
	// preemptible has the allowed nodes with a pod that this pod could preempt.
	preemptible nodeSet
}

// cohort is the entrants that have the same territory and take the same room.
type cohort struct {
	*territory
	demand  []share
	members []*entrant
	// possible has every node on which a member may end up. fitting has the sure nodes with room for one member.
	possible, fitting nodeSet
	// roomy has the fitting nodes with room for all the entrants that may end up there, and overrun the possible nodes
	// that may get more disks than they can attach.
	roomy, overrun nodeSet
	// keepsRoom is the result of Contest.keepsRoom for all of fitting, once it is known.
	keepsRoom *bool
}

func (c *Contest) formCohorts(entrants []*entrant) {
	type cohortKey struct {
		*territory
		demand string
	}
	var dimensions dimensions
	territories, cohorts := map[string]*territory{}, map[cohortKey]*cohort{}
	for _, e := range entrants {
		traits := e.territoryTraits()
		if territories[traits] == nil {
			territories[traits] = c.surveyTerritory(e.question)
		}
		demand := dimensions.demandOf(e.question)
		key := cohortKey{territories[traits], fmt.Sprint(demand)}
		if cohorts[key] == nil {
			cohorts[key] = &cohort{territory: key.territory, demand: demand}
			c.cohorts = append(c.cohorts, cohorts[key])
		}
		e.cohort = cohorts[key]
		e.cohort.members = append(e.cohort.members, e)
	}
	c.measureRooms(dimensions)
}

// territoryTraits returns all that surveyTerritory reads of a pod. Pods with equal traits have the same territory.
func (q *question) territoryTraits() string {
	spec, v := &q.pod.Spec, &q.volumes
	features, err := nodedeclaredfeatures.DefaultFramework.InferForPodScheduling(
		&nodedeclaredfeatures.PodInfo{Spec: spec}, version.MajorMinor(1, 0))
	traits := []any{
		spec.NodeSelector, requiredTerms(spec), spec.Tolerations, spec.SchedulerName, spec.Priority, spec.PreemptionPolicy,
		len(spec.SchedulingGates), len(spec.ResourceClaims), spec.SchedulingGroup != nil, fmt.Sprint(features, err),
		v.anywhere.answer,
	}
	unique := len(v.rivals) > 0 || q.pod.Status.NominatedNodeName != "" ||
		slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.RBD != nil })
	for _, n := range v.plan.needs {
		unique = unique || n.holder != nil || n.use.ClaimName == ""
		for _, opt := range n.options {
			traits = append(traits, opt.driver, opt.zones, n.attachedTo)
		}
	}
	for _, use := range v.existing {
		traits = append(traits, use.Volume.Spec.NodeAffinity, use.Volume.Spec.CSI == nil, use.Disk.Driver,
			q.scene.diskZones[use.Disk.Canonical()])
		for _, label := range topologyLabels {
			traits = append(traits, use.Volume.Labels[label.key])
		}
	}
	for _, w := range v.waiting {
		unique = unique || len(w.candidates) > 0
		traits = append(traits, w.class.Name, volume.SelectedNode(w.claim))
	}
	if unique {
		return nameOf(q.pod).String()
	}
	text, _ := json.Marshal(traits) // API objects always encode.
	return string(text)
}

func (c *Contest) surveyTerritory(q *question) *territory {
	t := &territory{}
	for _, set := range []*nodeSet{
		&t.inZone, &t.inReach, &t.selected, &t.allowed, &t.sure, &t.unusable, &t.cordoned, &t.preemptible,
	} {
		*set = newNodeSet(len(c.scene.nodes))
	}
	for i, node := range c.scene.nodes {
		declared := q.checkDeclaredTopology(node) == met && q.checkWaitingClaims(node).answer != No
		if !q.volumes.plan.ZonesExclude(node) {
			t.inZone.add(i)
			if declared && q.checkTopology(node) == met {
				t.inReach.add(i)
			}
		}
		if !declared || !q.selects(node) {
			continue
		}
		if t.inReach.has(i) {
			t.selected.add(i)
		}
		ownRules := q.hasOtherScheduler()
		if !ownRules && q.checkTaints(node) != met {
			continue
		}
		if !ownRules && q.checkCordon(node) != met {
			if c.open.has(i) {
				t.cordoned.add(i)
			}
			continue
		}
		t.allowed.add(i)
		if c.open.has(i) && q.checkVolumes(node) == met && q.checkNotModelled(node) == met {
			t.sure.add(i)
		} else if q.whyUnusable(node) != "" {
			t.unusable.add(i)
		}
		if slices.ContainsFunc(c.scene.residents[node.Name], func(r *resident) bool { return q.mayPreempt(r, node) }) {
			t.preemptible.add(i)
		}
	}
	return t
}

// whyUnusable says why the pod would not start on a node, for a cause that its scheduler does not check.
func (q *question) whyUnusable(node *corev1.Node) string {
	if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	}) {
		return fmt.Sprintf("node %q is not Ready", node.Name)
	}
	if q.hasExtender() {
		return ""
	}
	if why := q.checkPlan(node, nil); why != nil && why.Code != reason.NoFreeSlot {
		return aboutNode(why, node)
	}
	return q.checkTopology(node).why
}

// hasExtender reports whether the pod's scheduler is known to call Moorage's extender. The default scheduler may do so
// too, but nothing in the cluster shows that.
func (q *question) hasExtender() bool { return q.pod.Spec.SchedulerName == scheduler.SecondName }

// findTrap returns a node that the scheduler may pick although the pod would not start there, and why.
func (c *Contest) findTrap(e *entrant) (*corev1.Node, string) {
	for _, i := range e.cohort.unusable.intersection(e.cohort.possible).first(1) {
		return c.scene.nodes[i], e.whyUnusable(c.scene.nodes[i])
	}
	if nodes := e.cohort.overrun.first(1); len(nodes) > 0 && !e.hasExtender() {
		return c.scene.nodes[nodes[0]], "that node can attach fewer disks than its CSINode says"
	}
	return nil, ""
}
