package check

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/rebind"
)

// advise gives the fix for the node that is closest to taking the pod.
func (s nodeSurvey) advise(f *finding) *finding {
	best := s.best()
	switch {
	case !s.inReach:
		f.fix("Add a node in %s", s.describeZones())
	case best.cordoned && best.verdict.Answer != placement.No:
		f.fix("If node %q is not being drained, uncordon it", best.Name)
		if volume.Ready(best.Node) {
			return f.run("kubectl uncordon " + terminal.ShellWord(best.Name))
		}
	case best.volumeCode == reason.HeldElsewhere: // In another zone, the two pods would still compete for one disk.
		return f.fix("%s", s.fixVolumeRule(best))
	case best.volumeCode != reason.Code{}:
		f.fix("%s", s.fixVolumeRule(best))
	case best.verdict.Answer == placement.No:
		f.fix("%s", s.fixSchedulerRule(best))
	default:
		return f.fix("%s", s.fixUnknownRule(best))
	}
	if best.cordoned && best.verdict.Answer == placement.No && s.inReach {
		f.Action += fmt.Sprintf(". Node %q must also be uncordoned, unless it is being drained", best.Name)
	}
	return s.offerMove(f)
}

// isPinned reports whether a volume ties the pod to one node.
func (s podSubject) isPinned() bool {
	return slices.ContainsFunc(s.uses, func(use cache.Use) bool { return pinnedNode(use.Volume) != "" })
}

func (s nodeSurvey) orAddNode() string {
	switch {
	case s.isPinned():
		return ""
	case len(s.plan().Zones()) == 0:
		return ", or add a node"
	default:
		return ", or add a node in " + s.describeZones()
	}
}

func (s nodeSurvey) fixVolumeRule(c candidate) string {
	explainNode := command("moorage explain", diagnosis.Object{Kind: diagnosis.Node, Name: c.Name})
	switch c.volumeCode {
	case reason.NoFreeSlot:
		return fmt.Sprintf("Move a pod with disks off node %q%s", c.Name, s.orAddNode())
	case reason.DriverMissing:
		return fmt.Sprintf("Start the driver's node plugin on node %q. Check that its DaemonSet selects the node and "+
			"tolerates its taints. To list the node's pods, run: kubectl get pods -A --field-selector %s",
			c.Name, terminal.ShellWord("spec.nodeName="+c.Name))
	case reason.HeldElsewhere:
		for _, use := range s.uses {
			if other := s.otherUser(use); other != nil {
				return fmt.Sprintf("Stop pod %q, let pod %q run on node %q too, or give it a claim of its own",
					other.Name, s.pod.Name, other.Spec.NodeName)
			}
		}
		return fmt.Sprintf("Stop the pod that has the disk, or let pod %q run on the same node", s.pod.Name)
	default:
		return fmt.Sprintf("Repair node %q%s. To see what is wrong with the node, run: %s",
			c.Name, s.orAddNode(), explainNode)
	}
}

func (s nodeSurvey) fixSchedulerRule(c candidate) string {
	switch v := c.verdict; {
	case v.Rule == placement.RuleNodeAffinity:
		return fmt.Sprintf("Change the nodeSelector or node affinity in the pod's template so that it allows node %q, "+
			"or give that node the labels that the pod requires", c.Name)
	case v.Rule == placement.RuleTaints && !volume.Ready(c.Node):
		return fmt.Sprintf("Node %q is not Ready. Bring it back%s", c.Name, s.orAddNode())
	case v.Rule == placement.RuleTaints:
		return fmt.Sprintf("Add a toleration for that taint to the pod's template, or remove the taint from node %q%s",
			c.Name, s.orAddNode())
	case v.Rule == placement.RuleResources:
		return fmt.Sprintf("Free %s on node %q, or lower the pod's requests%s", v.Lacks, c.Name, s.orAddNode())
	case v.Rule == placement.RulePodAntiAffinity && v.InTheWay.Name != "":
		return fmt.Sprintf("Move pod %q to another node, or change the anti-affinity from required to preferred%s",
			v.InTheWay, s.orAddNode())
	case v.InTheWay.Name != "":
		return fmt.Sprintf("Stop pod %q, or move it to another node%s", v.InTheWay, s.orAddNode())
	case v.Rule == placement.RuleTopologySpread:
		return "Raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway, in the pod's topologySpreadConstraints"
	case v.Rule == placement.RulePodAffinity:
		return fmt.Sprintf("Start a pod that the pod affinity selects on node %q, "+
			"or change that affinity from required to preferred", c.Name)
	default:
		return fmt.Sprintf("Create a volume for each of the pod's unbound claims that node %q can use%s",
			c.Name, s.orAddNode())
	}
}

// fixUnknownRule is for a node that fails no rule that could be checked, so only the scheduler's words are left.
func (s nodeSurvey) fixUnknownRule(c candidate) string {
	switch said := s.schedulerSays(); {
	case strings.Contains(said, noFreeStorage):
		return "The driver reports too little free storage for the pod's claims. Add storage to a node, or recreate " +
			"the claims with a smaller size. To see the free storage, run: kubectl get csistoragecapacities -A -o " +
			"'custom-columns=CLASS:.storageClassName,FREE:.capacity,WHERE:.nodeTopology.matchLabels'"
	case strings.Contains(said, "Insufficient") && c.verdict.Answer != placement.Yes:
		return fmt.Sprintf("Free the resource that the scheduler names on node %q, or lower the pod's requests%s",
			c.Name, s.orAddNode())
	default:
		return controlPlane("kube-scheduler").explainUnknownCause()
	}
}

// offerMove adds a move to another zone, if moorage move can copy the volumes and a node there would take the pod. It
// picks the zone that needs the fewest copies.
func (s podSubject) offerMove(f *finding) *finding {
	if f.State != diagnosis.Stuck || !s.isUnscheduled() {
		return f
	}
	var targets []candidate
	checkNodeRules, claimsFor := placement.NodeRules(s.pod), map[cloud.Zone][]string{}
	for _, node := range s.nodes() {
		zone := volume.NodeZone(node.Node)
		if _, known := claimsFor[zone]; !known {
			claimsFor[zone] = s.claimsToCopy(zone)
		}
		verdict := checkNodeRules(node.Node)
		if zone != "" && len(claimsFor[zone]) > 0 && verdict.Answer == placement.Yes && volume.Ready(node.Node) &&
			!node.Spec.Unschedulable && s.hasDriversOn(node.Node) {
			targets = append(targets, candidate{Node: node.Node, verdict: verdict})
		}
	}
	copies := func(c candidate) []string { return claimsFor[volume.NodeZone(c.Node)] }
	slices.SortStableFunc(targets, func(a, b candidate) int { return len(copies(a)) - len(copies(b)) })
	targets = targets[:min(len(targets), maxNamed)]
	s.examine(targets, withoutVolumes)
	i := slices.IndexFunc(targets, func(c candidate) bool { return c.verdict.Answer != placement.No })
	if i < 0 {
		return f
	}
	zone := volume.NodeZone(targets[i].Node)
	move := fmt.Sprintf("moorage move %s -n %s --to-zone %s", strings.Join(copies(targets[i]), " "),
		terminal.ShellWord(s.pod.Namespace), terminal.ShellWord(string(zone)))
	offer := fmt.Sprintf(
		"%s. Another way is to copy the data to zone %s, where node %q suits the pod. The old disk is kept",
		f.Action, zone, targets[i].Name)
	if !hasController(s.pod) { // moorage move evicts no pod that nothing would recreate.
		return f.fix("%s. For that, save the pod's manifest and delete the pod, because nothing recreates it. Then run: %s",
			offer, move)
	}
	return f.fix("%s. To do that, run: %s --evict", offer, move)
}

func (s podSubject) hasDriversOn(node *corev1.Node) bool {
	return !slices.ContainsFunc(s.uses, func(use cache.Use) bool {
		return !use.Disk.IsZero() && volume.Registration(node, s.CSINodes.Get("", node.Name), use.Disk.Driver) == nil
	})
}

// claimsToCopy returns the pod's claims that are outside a zone, as arguments. It returns nil if one cannot be copied.
func (s podSubject) claimsToCopy(zone cloud.Zone) (claims []string) {
	for _, use := range s.uses {
		if use.Volume == nil {
			continue
		}
		zones := s.Settings.ZoneMap.Zones(use.Volume)
		switch {
		case pinnedNode(use.Volume) != "":
			return nil
		case zones == nil || slices.Contains(zones, zone):
		case use.Claim == nil || use.Source.Ephemeral != nil || !s.canCopy(use, zone):
			return nil
		default:
			claims = append(claims, terminal.ShellWord(claimObject(use.Claim).String()))
		}
	}
	slices.Sort(claims)
	return slices.Compact(claims) // A pod may name one claim in several volumes.
}

func (c *Checker) canCopy(use cache.Use, zone cloud.Zone) bool {
	if !c.Has(facts.NeedSnapshotClasses, "") {
		return false
	}
	classes := c.SnapshotClasses.In("")
	return rebind.CanCopyToZone(c.Cluster, use, classes, zone) &&
		len(rebind.SnapshotClassesFor(classes, string(use.Disk.Driver), "")) == 1
}
