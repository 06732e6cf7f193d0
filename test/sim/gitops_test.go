package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	byGitOps       = "GitOps"
	didPruneDuring = "prunes during a command"
)

// gitOps is a tool that prunes the workload, and applies it again later.
type gitOps struct {
	*workload
	// ownsClaims says that its source has the claims too, so that it applies them.
	ownsClaims bool
	// ownsNamespace says that it prunes the whole namespace.
	ownsNamespace bool
	// prunes is false once the faults have stopped.
	prunes bool
}

// prune deletes all claims at one moment, so that no mix is the tool's own doing. Sometimes it leaves the StatefulSet,
// whose pods then run on under their Terminating claims.
func (g *gitOps) prune() {
	w := g.w
	if !g.prunes {
		return
	}
	w.counts["prunes"]++
	if slices.ContainsFunc(g.operator.commands, (*command).runs) {
		w.counts[didPruneDuring]++
	}
	g.notePrune()
	if set := g.set(); set != nil && w.chance(0.7) {
		w.remove(byGitOps, set)
	}
	for _, name := range g.allClaimNames() {
		if claim := g.claim(name); claim != nil {
			w.remove(byGitOps, claim)
		}
	}
	if namespace := one[*corev1.Namespace](w, "", tenants); namespace != nil && g.ownsNamespace {
		w.counts["prunes of the namespace"]++
		for _, obj := range append(w.objectsIn(tenants), namespace) {
			w.remove(byGitOps, obj)
		}
	}
	w.after(w.upTo(pick(w, time.Second, 5*time.Second, 20*time.Second, time.Minute)), g.apply)
}

func (g *gitOps) apply() {
	g.w.add(byGitOps, newNamespace(tenants))
	if deleting(one[*corev1.Namespace](g.w, "", tenants)) {
		g.w.after(5*time.Second, g.apply)
		return
	}
	g.w.add(byGitOps, g.newSet())
	if !g.ownsClaims {
		return
	}
	for _, name := range g.allClaimNames() {
		g.w.add(byGitOps, newReplicaClaim(name))
	}
}

func isUsers(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && claim.Namespace == tenants
}
