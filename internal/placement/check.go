package placement

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"moorage.dev/moorage/internal/reason"
)

var (
	unknownNode = reason.NodeUnknown.Withf("node(s) are not known yet")
	downNode    = reason.NodeOutOfService.Withf("node(s) are out of service or unreachable, and can mount no disk")
)

// Check returns why the pod's volumes cannot be used on a node, or nil if they can. A nil NodeInfo is an unknown node.
// All nodes that are refused for the same cause share one Reason, so that the scheduler can count them.
func (p *Plan) Check(info *NodeInfo) *reason.Reason {
	switch {
	case p.refuseAll != nil:
		return p.refuseAll
	case info == nil && p.Restricts():
		return &unknownNode
	case info == nil:
		return nil
	}
	var (
		space      [8]slot
		pending    = p.appendReservedSlots(info, space[:0])
		noFreeSlot *reason.Reason
	)
	for i := range p.needs {
		n := &p.needs[i]
		if n.holder != nil && n.holder.Spec.NodeName != info.name {
			return &n.heldReason
		}
		var why *reason.Reason
		pending, why = p.checkNeed(n, info, pending)
		switch {
		case why == nil:
		case why.Code == reason.NoFreeSlot:
			noFreeSlot = why // Preemption can fix only this refusal, so any other refusal takes precedence.
		default:
			return why
		}
	}
	return noFreeSlot
}

// Reaches reports whether a node is within the topology of all the pod's volumes and has their drivers. It ignores
// where the disks are attached now.
func (p *Plan) Reaches(info *NodeInfo) bool {
	return !slices.ContainsFunc(p.needs, func(n need) bool {
		return !slices.ContainsFunc(n.options, func(opt option) bool {
			return opt.covers(info.node, info.zones) && (opt.driver == "" || !info.down && info.driverSlots(opt.driver) != nil)
		})
	})
}

// appendReservedSlots appends the slots that reserved pods are about to take on a node.
func (p *Plan) appendReservedSlots(info *NodeInfo, pending []slot) []slot {
	for _, reserved := range p.reserved[info.name] {
		if r := info.driverSlots(reserved.driver); r != nil && !r.has(reserved.key) && !slices.Contains(pending, reserved) {
			pending = append(pending, reserved)
		}
	}
	return pending
}

// checkNeed picks the first option of a need that works on a node, and adds its slot to the pending slots. If no option
// works, it returns the reason.
func (p *Plan) checkNeed(n *need, info *NodeInfo, pending []slot) ([]slot, *reason.Reason) {
	var why *reason.Reason
	for i := range n.options {
		opt := &n.options[i]
		if !opt.covers(info.node, info.zones) {
			continue
		}
		wanted := slot{opt.driver, n.key}
		switch r := info.driverSlots(opt.driver); {
		case opt.driver == "":
			return pending, nil
		case info.down:
			why = &downNode
		case r == nil:
			why = &opt.unregistered
		case r.free >= len(pending)+len(p.needs) && r.failures == 0:
			// If every disk fits, it does not matter which are already on the node. This saves the lookup on most nodes.
			return append(pending, wanted), nil
		case r.has(n.key) || slices.Contains(pending, wanted):
			return pending, nil
		case r.failing(p.options.Now):
			why = &opt.failing
		case r.freeAfter(pending) <= 0:
			why = &opt.full
		default:
			return append(pending, wanted), nil
		}
	}
	if why == nil {
		why = &n.options[len(n.options)-1].outOfReach
	}
	return pending, why
}

func (r *driverSlots) has(k Key) bool {
	_, taken := r.taken[k]
	return taken
}

// freeAfter returns the number of slots that remain free once the pending slots are taken.
func (r *driverSlots) freeAfter(pending []slot) int {
	left := r.free
	for _, s := range pending {
		if s.driver == r.driver && !r.has(s.key) {
			left--
		}
	}
	return left
}

// Suitability is how well a node suits a pod's volumes.
type Suitability struct {
	// Disks counts the pod's disks that must be attached. Held counts those that are already attached to the node.
	Held, Disks int
	// Free is the fewest free slots among the drivers that the pod needs. It is 0 where an attach is failing.
	Free int
}

// Rate says how well a node suits the pod. It returns zero for an unknown node, and for a node with a PreferNoSchedule
// taint that the pod does not tolerate.
func (p *Plan) Rate(info *NodeInfo) Suitability {
	if info == nil || slices.ContainsFunc(info.node.Spec.Taints, p.avoids) {
		return Suitability{}
	}
	var space [8]slot
	pending := p.appendReservedSlots(info, space[:0])
	m := Suitability{Free: unlimited}
	for i := range p.needs {
		n := &p.needs[i]
		driver := n.options[len(n.options)-1].driver
		if driver == "" {
			continue
		}
		m.Disks++
		if slices.Contains(n.attachedTo, info.name) {
			m.Held++
		}
		if r := info.driverSlots(driver); r != nil && r.failures == 0 {
			m.Free = min(m.Free, max(0, r.freeAfter(pending)))
		} else {
			m.Free = 0
		}
	}
	if m.Disks == 0 {
		return Suitability{}
	}
	return m
}

func (p *Plan) avoids(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectPreferNoSchedule &&
		!corev1helpers.TolerationsTolerateTaint(logr.Discard(), p.pod.Spec.Tolerations, &taint, true)
}
