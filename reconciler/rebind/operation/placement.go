package operation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// checkPlacement plays the operation through on a copy of the cluster, and refuses a workload whose pod would find no
// node afterwards. It also chooses the zones that --from-zone leaves open.
func (p *planner) checkPlacement() {
	workloads := slices.DeleteFunc(slices.Clone(p.workloads), func(w *workload) bool { return len(w.refusals) > 0 })
	hasPods := slices.ContainsFunc(workloads, func(w *workload) bool { return len(w.returning) > 0 })
	var scene *rehearsal
	if hasPods && (!p.NoWait || p.Goal.FromZone != "") {
		scene = p.newRehearsal()
	}
	for len(workloads) > 0 {
		end := 1
		for end < len(workloads) && workloads[end].turn == workloads[0].turn {
			end++
		}
		for _, w := range workloads[:end] {
			scene.stop(w)
		}
		for _, w := range workloads[:end] {
			p.placeWorkload(scene, w)
		}
		workloads = workloads[end:]
	}
}

// rehearsal is a placement.Scene in which the operation is played. A nil rehearsal lets every pod run.
type rehearsal struct {
	*placement.Scene
	nodes []*corev1.Node
}

func (p *planner) newRehearsal() *rehearsal {
	p.readOnce(cache.Node, cache.CSINode, cache.Class, cache.Attachment, cache.Driver)
	var (
		nodes      corev1.NodeList
		namespaces corev1.NamespaceList
	)
	p.list(&nodes)
	p.list(&namespaces)
	r := &rehearsal{nodes: pointersTo(nodes.Items)}
	r.Scene = placement.NewScene(p.cluster, r.nodes, p.listPods(""), pointersTo(namespaces.Items),
		placement.Options{ZoneMap: p.settings.ZoneMap, Now: time.Now()})
	return r
}

func pointersTo[T any](items []T) (pointers []*T) {
	for i := range items {
		pointers = append(pointers, &items[i])
	}
	return pointers
}

func (r *rehearsal) stop(w *workload) {
	for _, pod := range slices.Concat(w.stopping, w.returning) {
		if r != nil {
			r.Remove(pod)
		}
	}
}

func (p *planner) placeWorkload(scene *rehearsal, w *workload) {
	var why string
	for _, zone := range p.zonesToTry(w) {
		setZone(w, zone)
		if why = p.whyStranded(scene, w); why == "" {
			p.chosenZones[w.owner] = append(p.chosenZones[w.owner], zone)
			break
		}
	}
	why = cmp.Or(why, p.whyNotRecreated(w))
	switch {
	case why == "" || p.NoWait:
	case w.begun:
		p.note("%s. The command continues, because it has already changed the claims of %s.", why, w.name)
	case p.Kind == moving.Move && cmp.Or(p.Goal.Zone, p.Goal.FromZone) != "":
		w.refuse("%s. %s", why, p.otherWayToMove(scene, w))
	default:
		w.refuse("%s. Fix that first. Or, to change the claims although the pod cannot run yet, run: %s",
			why, p.command(p.Request, append(w.flags, flagNoWait)...))
	}
}

// zonesToTry returns the zones to choose from, first those with the fewest volumes of the same StatefulSet. It returns
// only "" for a workload whose zones are settled.
func (p *planner) zonesToTry(w *workload) []cloud.Zone {
	i := slices.IndexFunc(w.entries(), func(e *entry) bool { return e.anyZone })
	if i < 0 {
		return []cloud.Zone{""}
	}
	e := w.entries()[i]
	taken, claim := slices.Clone(p.chosenZones[w.owner]), e.Record.From.Claim.Key()
	if own := p.replicaOf(claim); own.set != nil {
		for _, other := range p.cluster.ClaimsIn(claim.Namespace) {
			if pv := p.volumeOf(other); pv != nil && p.replicaOf(keyOf(other)).template == own.template {
				taken = append(taken, p.settings.ZoneMap.Zones(pv)...)
			}
		}
	}
	counts := map[cloud.Zone]int{}
	for _, zone := range taken {
		counts[zone]++
	}
	zones := p.otherZones(p.cluster.Classes.Get("", e.Record.Copy.Class))
	slices.SortStableFunc(zones, func(a, b cloud.Zone) int { return cmp.Compare(counts[a], counts[b]) })
	return zones
}

func setZone(w *workload, zone cloud.Zone) {
	for _, e := range w.entries() {
		if e.anyZone && zone != "" {
			e.Record.Copy.Zone = zone
			e.result = rebind.ExpectedCopy(e.Checked, e.Record.Copy)
		}
	}
}

// whyStranded gives a workload's claims their new volumes, and places its pods. It says why one finds no node.
func (p *planner) whyStranded(scene *rehearsal, w *workload) string {
	if scene == nil {
		return ""
	}
	created := sets.New[string]()
	for _, e := range w.entries() {
		if e.gives() {
			scene.Bind(rebind.FinalClaim(e.Record.To, e.result), e.result)
			created.Insert(e.Record.To.Claim.Name)
		}
	}
	scene.stop(w)
	// The scheduler tries a pod again after each change, so a pod may fit only once another has been placed.
	waiting, why := slices.Clone(w.returning), ""
	for progress := true; progress; {
		before := len(waiting)
		waiting = slices.DeleteFunc(waiting, func(pod *corev1.Pod) bool {
			verdict := p.placePod(scene, w, p.withoutFutureClaims(pod, created))
			if verdict.Answer == placement.No {
				why = fmt.Sprintf("pod %q could not run afterwards: %s", keyOf(pod), verdict.Why)
			}
			return verdict.Answer != placement.No
		})
		progress = len(waiting) > 0 && len(waiting) < before
	}
	if len(waiting) == 0 {
		return ""
	}
	return why
}

func (p *planner) placePod(scene *rehearsal, w *workload, pod *corev1.Pod) placement.Verdict {
	verdict := scene.FindNode(pod)
	if verdict.Answer == placement.No && p.ExpectNode && len(scene.nodes) > 0 {
		like := scene.nodes[max(0,
			slices.IndexFunc(scene.nodes, func(n *corev1.Node) bool { return n.Name == pod.Spec.NodeName }))]
		scene.AddNode(like, cmp.Or(p.zoneOf(w, pod), volume.NodeZone(like)))
		verdict = scene.FindNode(pod)
	}
	if verdict.Answer == placement.Unknown {
		p.note("Moorage cannot tell whether pod %q finds a node afterwards: %s.", keyOf(pod), verdict.Why)
	}
	if verdict.Answer != placement.No && verdict.Node != "" {
		scene.Add(pod, verdict.Node)
	}
	return verdict
}

// zoneOf returns the zone of a volume that a workload gives to a pod, or "".
func (p *planner) zoneOf(w *workload, pod *corev1.Pod) cloud.Zone {
	for _, e := range w.entries() {
		if zones := p.settings.ZoneMap.Zones(e.result); e.gives() && len(zones) > 0 &&
			slices.Contains(volume.ClaimNames(pod), e.Record.To.Claim.Name) {
			return zones[0]
		}
	}
	return ""
}

// withoutFutureClaims drops the volumes whose claims are created with the pod, and follow it to any zone.
func (p *planner) withoutFutureClaims(pod *corev1.Pod, planned sets.Set[string]) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.DeletionTimestamp = nil
	pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		name := types.NamespacedName{Namespace: pod.Namespace, Name: volume.ClaimName(pod, &v)}
		return v.Ephemeral != nil ||
			name.Name != "" && !planned.Has(name.Name) && p.claim(name) == nil && p.replicaOf(name).set != nil
	})
	return pod
}

// whyNotRecreated names a replica that keeps an OrderedReady StatefulSet from creating a later one.
func (p *planner) whyNotRecreated(w *workload) string {
	last := map[*appsv1.StatefulSet]int32{}
	for _, e := range w.entries() {
		if r := p.replicaOf(e.names()[0]); e.Record.Pods > 0 && r.set != nil &&
			r.set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			last[r.set] = max(last[r.set], r.ordinal)
		}
	}
	for _, set := range slices.SortedFunc(maps.Keys(last), byName) {
		for r := (replica{set: set, ordinal: volume.FirstOrdinal(set)}); r.ordinal < last[set]; r.ordinal++ {
			pod := p.in(set.Namespace).pod(r.podName())
			if (pod == nil || !rebind.IsReady(pod)) && !p.restarts(set.Namespace, r.podName()) {
				return fmt.Sprintf("StatefulSet %q creates its pods in order, and pod %q is not Ready, "+
					"so the later pods would not be created again", keyOf(set), r.podName())
			}
		}
	}
	return ""
}

func (p *planner) restarts(namespace, pod string) bool {
	return slices.ContainsFunc(p.workloads, func(w *workload) bool {
		return slices.ContainsFunc(w.returning,
			func(other *corev1.Pod) bool { return other.Namespace == namespace && other.Name == pod })
	})
}

// otherWayToMove offers another zone in which the workload's pods could run, or else a node that is yet to come.
func (p *planner) otherWayToMove(scene *rehearsal, w *workload) string {
	copies := slices.DeleteFunc(w.entries(), func(e *entry) bool { return !e.copies() })
	if len(copies) > 0 && len(p.workloads) == 1 && p.Goal.Zone != "" {
		for _, e := range copies {
			e.anyZone = true
		}
		for _, zone := range p.otherZones(p.cluster.Classes.Get("", copies[0].Record.Copy.Class)) {
			setZone(w, zone)
			if !rebind.Reaches(p.settings.ZoneMap, copies[0].Checked, zone) && p.whyStranded(scene, w) == "" {
				other := p.Request
				other.Goal.Zone = zone
				return fmt.Sprintf("It could run in zone %s. To move it there, run: %s", zone, p.command(other, w.flags...))
			}
		}
		for _, e := range copies {
			e.Record.Copy.Zone = p.Goal.Zone
			e.result = rebind.ExpectedCopy(e.Checked, e.Record.Copy)
		}
	}
	expected := p.ExpectNode
	p.ExpectNode = true
	nodeHelps := !expected && p.whyStranded(scene, w) == ""
	p.ExpectNode = expected
	if nodeHelps {
		return "Add a node in that zone. If an autoscaler is going to add one, run: " +
			p.command(p.Request, append(w.flags, flagExpectNode)...)
	}
	return "Change that rule in the pod's template, or choose another zone"
}
