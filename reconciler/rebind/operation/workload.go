package operation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// group is the entries whose claims share a pod.
type group struct {
	entries []*entry
	// name is the pod's name for a replica, and otherwise the first claim's.
	name string
}

// workload is the groups that are stopped together. For an undelete that is a whole StatefulSet, and for a move one
// replica.
type workload struct {
	groups []*group
	// name is for messages. owner is shared by the replicas of one StatefulSet, of which a move stops one at a time.
	name, owner string
	// turn says when it runs. Workloads of the same turn run together.
	turn int
	// stopping are the pods that must be evicted, and returning the pods that must be Ready in the end.
	stopping, returning []*corev1.Pod
	// begun says that an earlier run has already changed one of its claims.
	begun bool

	refusals []error
	// missing says why a flag that was not given is needed. flags lists those flags.
	missing, flags []string
}

func (w *workload) entries() (all []*entry) {
	for _, g := range w.groups {
		all = append(all, g.entries...)
	}
	return all
}

func (w *workload) refuse(format string, args ...any) {
	w.refusals = append(w.refusals, fmt.Errorf(format, args...))
}

// require refuses the workload unless a flag is added. The checks go on as if it had been given.
func (w *workload) require(flag, format string, args ...any) {
	if !slices.Contains(w.flags, flag) {
		w.missing, w.flags = append(w.missing, fmt.Sprintf(format, args...)), append(w.flags, flag)
	}
}

// links tracks which names are connected, directly or through others.
type links map[string]string

func (l links) root(node string) string {
	parent, linked := l[node]
	if !linked {
		return node
	}
	l[node] = l.root(parent)
	return l[node]
}

func (l links) join(node string, others ...string) {
	for _, other := range others {
		if a, b := l.root(node), l.root(other); a != b {
			l[max(a, b)] = min(a, b)
		}
	}
}

func claimNode(name types.NamespacedName) string { return "pvc/" + name.String() }

// usersOf names the pods that use a claim, or are going to.
func (p *planner) usersOf(claim types.NamespacedName) (users []string) {
	prefix, n := claim.Namespace+"/", p.in(claim.Namespace)
	for _, pod := range p.podsOf(claim) {
		if !volume.Ended(pod) {
			users = append(users, "pod/"+prefix+pod.Name)
		}
	}
	if r := p.replicaOf(claim); r.set != nil {
		users = append(users, "pod/"+prefix+r.podName())
	}
	for _, owner := range p.prunedOwnerOf(claim) {
		_, ordinal := volume.GuessReplica(claim.Name)
		users = append(users, fmt.Sprint(owner, "-", ordinal))
	}
	for i := range n.deployments {
		if mounts(&n.deployments[i].Spec.Template, claim.Name) {
			users = append(users, "deploy/"+prefix+n.deployments[i].Name)
		}
	}
	return users
}

// ownersOf names the StatefulSets and the other controllers whose pods use a claim.
func (p *planner) ownersOf(claim types.NamespacedName) (owners []string) {
	prefix, n := claim.Namespace+"/", p.in(claim.Namespace)
	for i := range n.sets {
		if set := &n.sets[i]; p.replicaOf(claim).set == set || mounts(&set.Spec.Template, claim.Name) {
			owners = append(owners, "sts/"+prefix+set.Name)
		}
	}
	for _, pod := range p.podsOf(claim) {
		// An operator that creates its pods itself runs replicas, as a StatefulSet does.
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && !volume.Ended(pod) &&
			!slices.Contains([]string{"StatefulSet", "ReplicaSet", "Job"}, owner.Kind) {
			owners = append(owners, strings.ToLower(owner.Kind)+"/"+prefix+owner.Name)
		}
	}
	return owners
}

// formWorkloads sorts the entries into groups and workloads.
func (p *planner) formWorkloads() {
	byPod, byWorkload := links{}, links{}
	for _, e := range p.entries {
		own := claimNode(e.names()[0])
		for _, name := range e.names() {
			together := append(p.usersOf(name), claimNode(name))
			byPod.join(own, together...)
			byWorkload.join(own, together...)
		}
		if e.Record.Group != "" {
			byWorkload.join(own, "group/"+e.Record.Group)
		}
		if p.Kind == moving.Undelete {
			byWorkload.join(own, p.ownersOf(e.names()[0])...)
			byWorkload.join(own, p.prunedOwnerOf(e.names()[0])...)
		}
	}
	groups, workloads := map[string]*group{}, map[string]*workload{}
	for _, e := range p.entries {
		name := e.names()[0]
		g, w := groups[byPod.root(claimNode(name))], workloads[byWorkload.root(claimNode(name))]
		if w == nil {
			w = &workload{owner: cmp.Or(append(p.ownersOf(name), claimNode(name))...)}
			workloads[byWorkload.root(claimNode(name))], p.workloads = w, append(p.workloads, w)
		}
		if g == nil {
			g = &group{name: "pvc/" + name.Name}
			if e.Record.Kind == moving.Move {
				g.name = "pvc/" + e.Record.From.Claim.Name
			}
			if r := p.replicaOf(name); r.set != nil {
				g.name = r.podName()
			}
			groups[byPod.root(claimNode(name))], w.groups = g, append(w.groups, g)
		}
		g.entries = append(g.entries, e)
	}
	for _, w := range p.workloads {
		slices.SortStableFunc(w.groups, func(a, b *group) int { return compareNames(a.name, b.name) })
		id, changes := "", 0
		for _, e := range w.entries() {
			id = cmp.Or(id, e.Record.Group)
			if e.gives() && p.Kind != moving.Undo && e.Record.Converted == "" {
				changes++
			}
		}
		for _, e := range w.entries() {
			changes = max(changes, e.Record.Changes) // An earlier run may have finished some.
		}
		id = cmp.Or(id, w.groups[0].entries[0].Record.ID)
		for _, e := range w.entries() {
			e.Record.Group, e.Record.Run, e.Record.Changes = id, p.template.Run, changes
		}
		w.name = w.groups[0].name
		if len(w.groups) > 1 {
			w.name = fmt.Sprintf("%s and %d more", w.name, len(w.groups)-1)
		}
	}
}

// prunedOwnerOf guesses the StatefulSet of a claim from its name, for a StatefulSet that does not exist now. A GitOps
// tool may apply it again at any moment.
func (p *planner) prunedOwnerOf(claim types.NamespacedName) []string {
	stem, _ := volume.GuessReplica(claim.Name)
	if stem == claim.Name || strings.Count(claim.Name, "-") < 2 || p.replicaOf(claim).set != nil {
		return nil
	}
	return []string{"pruned/" + claim.Namespace + "/" + stem}
}

// compareNames sorts db-2 before db-10.
func compareNames(a, b string) int {
	stemA, ordinalA := volume.GuessReplica(a)
	stemB, ordinalB := volume.GuessReplica(b)
	return cmp.Or(cmp.Compare(stemA, stemB), cmp.Compare(ordinalA, ordinalB), cmp.Compare(a, b))
}

// assignTurns lets an undelete restore everything in one outage. A move first takes the workloads that are down anyway,
// and then one replica at a time, from the highest ordinal down as in a rolling update.
func (p *planner) assignTurns() {
	if p.Kind == moving.Undelete {
		return
	}
	up := slices.DeleteFunc(slices.Clone(p.workloads), func(w *workload) bool { return !p.isUp(w) })
	slices.SortStableFunc(up, func(a, b *workload) int {
		if a.begun != b.begun {
			return map[bool]int{true: -1, false: 1}[a.begun]
		}
		return cmp.Or(cmp.Compare(a.owner, b.owner), compareNames(b.groups[0].name, a.groups[0].name))
	})
	for i, w := range up {
		w.turn = i + 1
	}
	down := slices.DeleteFunc(p.workloads, p.isUp)
	slices.SortStableFunc(down, func(a, b *workload) int { return compareNames(a.groups[0].name, b.groups[0].name) })
	p.workloads = append(down, up...)
}

// isUp reports whether a workload has a Ready pod, even one that the plan does not stop. An undo does stop it if its
// claim is deleted meanwhile.
func (p *planner) isUp(w *workload) bool {
	isReady := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && rebind.IsReady(pod) }
	return slices.ContainsFunc(w.stopping, rebind.IsReady) || slices.ContainsFunc(w.entries(), func(e *entry) bool {
		return e.Record.Kind == moving.Undo && slices.ContainsFunc(p.podsOf(e.names()[0]), isReady)
	})
}
