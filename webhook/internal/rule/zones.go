package rule

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/state"
)

// placedUse is a pod's volume that only some zones can reach.
type placedUse struct {
	state.Use
	zones []cloud.Zone
}

// placed leaves out a claim that is being deleted: the pod may be meant for its successor.
func (r Rules) placed(uses []state.Use) []placedUse {
	var placed []placedUse
	for _, use := range uses {
		if use.Volume == nil || use.Claim != nil && use.Claim.DeletionTimestamp != nil {
			continue
		}
		if zones := r.Settings.ZoneMap.Zones(use.Volume); len(zones) > 0 {
			placed = append(placed, placedUse{Use: use, zones: zones})
		}
	}
	return placed
}

// shared returns the zones that reach all of the volumes.
func shared(placed []placedUse) []cloud.Zone {
	if len(placed) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(placed[0].zones), func(zone cloud.Zone) bool {
		return slices.ContainsFunc(placed, func(p placedUse) bool { return !slices.Contains(p.zones, zone) })
	})
}

func (r Rules) checkZones(v *Verdict, pod *corev1.Pod, placed []placedUse) {
	if len(placed) == 0 {
		return
	}
	say, zones := v.refuse, shared(placed)
	// A DaemonSet stops at the first pod that is refused, and would never get to the nodes where its pods do work.
	if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "DaemonSet" {
		say = v.warn
	}
	if len(zones) == 0 {
		say(proofOf(placed), "pod %s can run on no node, because its disks are in different zones: %s. Use disks of one zone, or copy one over through a snapshot.",
			nameOf(pod), whereabouts(placed))
		return
	}
	for _, p := range r.pinsOf(pod) {
		var nodes []state.Ref
		left := slices.DeleteFunc(slices.Clone(zones), func(zone cloud.Zone) bool {
			excluded, proof := r.excludes(p, zone)
			nodes = append(nodes, proof...)
			return excluded
		})
		if len(left) == 0 {
			say(append(proofOf(placed), nodes...), "pod %s cannot run %s: %s. Remove %s, or let it allow a node in %s.",
				nameOf(pod), p.where, whereabouts(placed), p.field, join(zones, " or "))
			return
		}
	}
}

func proofOf(placed []placedUse) []state.Ref {
	var proof []state.Ref
	for _, p := range placed {
		if p.Claim != nil {
			proof = append(proof, state.RefOf(p.Claim), state.RefOf(p.Volume))
		}
	}
	return proof
}

// whereabouts names one volume for each different set of zones.
func whereabouts(placed []placedUse) string {
	var parts []string
	for i, p := range placed {
		if len(parts) < maxFindings && !slices.ContainsFunc(placed[:i], func(earlier placedUse) bool { return slices.Equal(earlier.zones, p.zones) }) {
			parts = append(parts, fmt.Sprintf("%s is on a disk in %s", title(p.Use), join(p.zones, " or ")))
		}
	}
	return strings.Join(parts, ", and ")
}

func title(use state.Use) string {
	if use.ClaimName == "" {
		return fmt.Sprintf("volume %q", use.Source.Name)
	}
	return fmt.Sprintf("claim %q", use.ClaimName)
}
