package diagnose

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// unfinishedMove is for a PV with a move's record, and the claims that the move concerns. Nothing tells whether its
// command still runs. While the user's claim is untouched, a first snapshot may rightly take hours.
func (w *Explainer) unfinishedMove(about diagnosis.Object, pv *corev1.PersistentVolume) (diagnosis.Finding, bool) {
	record, err := moving.Of(pv)
	if err != nil {
		return stuckNow(about, reason.Moving.Withf("%v", err), lastLifecycleChange(pv)), true
	}
	if record == nil {
		return diagnosis.Finding{}, false
	}
	patience := w.Patience
	if claim := w.Claims.Get(record.From.Claim.Namespace, record.From.Claim.Name); record.Kind == moving.Move &&
		volume.Paired(claim, pv) && claim.DeletionTimestamp == nil {
		patience = longWait
	}
	f := w.after(patience, about, reason.Moving.Withf("a %s of claim %q has begun, and has not finished",
		record.Kind, record.From.Claim.Key()), record.Began.Time)
	return toDo(mendedBy(f, record.Command()),
		"A cluster administrator runs that, unless the command is still running"), true
}

// movingClaim finds the move that a claim, or the lack of one, is part of.
func (w *Explainer) movingClaim(about diagnosis.Object) (diagnosis.Finding, bool) {
	for _, pv := range w.moves() {
		record, _ := moving.Of(pv)
		if record == nil {
			continue
		}
		temporary := about.Namespace == w.Own && strings.Contains(about.Name, record.ID) ||
			record.Holding != nil && record.Holding.Key() == about.Key()
		if temporary || record.Concerns(about.Key()) {
			return w.unfinishedMove(named(diagnosis.Volume, pv), pv)
		}
	}
	return diagnosis.Finding{}, false
}

// leftByMove is for a Released volume.
func (w *Explainer) leftByMove(about diagnosis.Object, pv *corev1.PersistentVolume) (diagnosis.Finding, bool) {
	left, _ := moving.LeftOn(pv)
	if left == nil {
		return diagnosis.Finding{}, false
	}
	successor := w.Volumes.Get("", left.Successor)
	if !slices.ContainsFunc(w.ClaimsNaming(left.Successor),
		func(claim *corev1.PersistentVolumeClaim) bool { return left.Holds(w.Own, pv, successor, claim) }) {
		return diagnosis.Finding{}, false
	}
	claim := left.Owner.Claim
	f := idle(about, "it has the data that claim %q had before it got volume %q. "+
		"moorage move pvc/%s -n %s --undo gives it back", claim.Key(), left.Successor, claim.Name, claim.Namespace)
	f.LastResort, f.Risk = volume.DeleteCommand(pv), "its disk is deleted, and the move can no longer be undone"
	return f, true
}

// orMove offers a move where a pod could run in another zone than that of its volumes. It picks the zone that needs the
// fewest.
func (w *Explainer) orMove(f diagnosis.Finding, pod *corev1.Pod, uses []cache.Use) diagnosis.Finding {
	var best []string
	wanted, tried := nodeaffinity.GetRequiredNodeAffinity(pod), map[cloud.Zone]bool{}
	for _, node := range sortedByName(w.Nodes.List()) {
		zone := volume.NodeZone(node)
		if matches, _ := wanted.Match(node); !matches || tried[zone] || zone == "" || !volume.Ready(node) ||
			node.Spec.Unschedulable {
			continue
		}
		tried[zone] = true
		var moves []string
		for _, use := range uses {
			if use.Claim == nil || use.Volume == nil || use.Disk.IsZero() {
				continue
			}
			if zones := w.Settings.ZoneMap.Zones(use.Volume); zones != nil && !slices.Contains(zones, zone) {
				moves = append(moves, fmt.Sprintf("%s --to-zone %s --evict",
					command("moorage move", named(diagnosis.Claim, use.Claim)), quoted(string(zone))))
			}
		}
		if len(moves) > 0 && (best == nil || len(moves) < len(best)) {
			best = moves
		}
	}
	if best == nil || f.Next != "" || pod.Spec.NodeName != "" {
		return f
	}
	return toDo(f, f.Action+". Or a cluster administrator moves the data to another zone: "+strings.Join(best, " && "))
}
