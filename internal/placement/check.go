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

// Check returns why the pod's volumes cannot be used on a node, or nil if they can. A nil site is a node that is not
// known. The reason is shared: it is the same for every node with that obstacle, so that the scheduler can count them.
func (p *Plan) Check(s *NodeInfo) *reason.Reason {
	switch {
	case p.hopeless != nil:
		return p.hopeless
	case s == nil && p.Restricts():
		return &unknownNode
	case s == nil:
		return nil
	}
	var (
		space   [8]slot
		coming  = p.reservedOn(s, space[:0])
		crowded *reason.Reason
	)
	for i := range p.needs {
		n := &p.needs[i]
		if n.holder != nil && n.holder.Spec.NodeName != s.name {
			return &n.held
		}
		var why *reason.Reason
		coming, why = p.meet(n, s, coming)
		switch {
		case why == nil:
		case why.Code == reason.NoFreeSlot:
			crowded = why // It is the one obstacle that preemption can lift, so any other comes first.
		default:
			return why
		}
	}
	return crowded
}

// Reaches reports whether a node is within reach of all the pod's volumes and has their drivers, wherever they are now.
func (p *Plan) Reaches(s *NodeInfo) bool {
	return !slices.ContainsFunc(p.needs, func(n need) bool {
		return !slices.ContainsFunc(n.options, func(w option) bool {
			return w.covers(s.node, s.zones) && (w.driver == "" || !s.down && s.driverSlots(w.driver) != nil)
		})
	})
}

// reservedOn appends the slots that reserved pods are about to take on a node.
func (p *Plan) reservedOn(s *NodeInfo, coming []slot) []slot {
	for _, reserved := range p.reserved[s.name] {
		if r := s.driverSlots(reserved.driver); r != nil && !r.has(reserved.key) && !slices.Contains(coming, reserved) {
			coming = append(coming, reserved)
		}
	}
	return coming
}

// meet takes the first way that works on a node, and adds its slot to those that are coming.
func (p *Plan) meet(n *need, s *NodeInfo, coming []slot) ([]slot, *reason.Reason) {
	var why *reason.Reason
	for i := range n.options {
		w := &n.options[i]
		if !w.covers(s.node, s.zones) {
			continue
		}
		wanted := slot{w.driver, n.key}
		switch r := s.driverSlots(w.driver); {
		case w.driver == "":
			return coming, nil
		case s.down:
			why = &downNode
		case r == nil:
			why = &w.unregistered
		case r.free >= len(coming)+len(p.needs) && r.failures == 0:
			// With room for everything it does not matter what is here already, and most nodes are spared the look-up.
			return append(coming, wanted), nil
		case r.has(n.key) || slices.Contains(coming, wanted):
			return coming, nil
		case r.failing(p.options.Now):
			why = &w.failing
		case r.left(coming) <= 0:
			why = &w.full
		default:
			return append(coming, wanted), nil
		}
	}
	if why == nil {
		why = &n.options[len(n.options)-1].outOfReach
	}
	return coming, why
}

func (r *driverSlots) has(k Key) bool {
	_, taken := r.taken[k]
	return taken
}

func (r *driverSlots) left(coming []slot) int {
	left := r.free
	for _, s := range coming {
		if s.driver == r.driver && !r.has(s.key) {
			left--
		}
	}
	return left
}

// Suitability is how well a node suits a pod's volumes.
type Suitability struct {
	// Held of the pod's Disks are attached to the node already.
	Held, Disks int
	// Free is the fewest free slots among the drivers that the pod needs. It is 0 where an attach is failing.
	Free int
}

// Rate says how well a node suits the pod. One that is not known, or that is tainted to be avoided, has no merit.
func (p *Plan) Rate(s *NodeInfo) Suitability {
	if s == nil || slices.ContainsFunc(s.node.Spec.Taints, p.avoids) {
		return Suitability{}
	}
	var space [8]slot
	coming := p.reservedOn(s, space[:0])
	m := Suitability{Free: unlimited}
	for i := range p.needs {
		n := &p.needs[i]
		driver := n.options[len(n.options)-1].driver
		if driver == "" {
			continue
		}
		m.Disks++
		if slices.Contains(n.attachedTo, s.name) {
			m.Held++
		}
		if r := s.driverSlots(driver); r != nil && r.failures == 0 {
			m.Free = min(m.Free, max(0, r.left(coming)))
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
