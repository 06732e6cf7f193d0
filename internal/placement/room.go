package placement

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// dimension is something that pods use up on a node: a resource, a driver's volume slots, or a host port. Exactly one
// field is set.
type dimension struct {
	resource corev1.ResourceName
	driver   cloud.Driver
	port     hostPort
}

func (d dimension) String() string {
	switch {
	case d.driver != "":
		return fmt.Sprintf("volume slots of %s", d.driver)
	case d.resource == corev1.ResourcePods:
		return "room for pods"
	case d.resource != "":
		return fmt.Sprintf("free %s", d.resource)
	default:
		return fmt.Sprintf("host port %d/%s", d.port.number, d.port.protocol)
	}
}

// dimensions are those that some entrant uses.
type dimensions []dimension

// share is what a pod takes of one dimension.
type share struct {
	dimension int
	amount    int64
}

// demandOf adds the pod's dimensions to the list. It counts a volume that the node already has, and ignores a host
// port's address, so it never returns too little.
func (all *dimensions) demandOf(q *question) (demand []share) {
	wanted := map[dimension]int64{}
	for name, amount := range q.requests {
		wanted[dimension{resource: name}] = amount
	}
	for _, port := range q.ports {
		port.address = anyAddress
		wanted[dimension{port: port}] = 1
	}
	count := func(driver cloud.Driver) {
		if keys, _ := q.scene.volumesOfDriver(q.volumes.plan.uses, driver); driver != "" {
			wanted[dimension{driver: driver}] = int64(max(1, len(keys)))
		}
	}
	for _, use := range q.volumes.existing {
		count(use.Disk.Driver)
	}
	for _, w := range q.volumes.waiting {
		count(volume.DriverOf(w.class.Provisioner))
		for _, pv := range w.candidates {
			count(volume.DiskOf(pv).Driver)
		}
	}
	for d, amount := range wanted {
		if !slices.Contains(*all, d) {
			*all = append(*all, d)
		}
		demand = append(demand, share{slices.Index(*all, d), amount})
	}
	slices.SortFunc(demand, func(a, b share) int { return a.dimension - b.dimension })
	return demand
}

// room is a node's space in each dimension.
type room []space

type space struct {
	dimension
	// free is what is free for certain. offered is the most that the scheduler may find free without preemption.
	free, offered int64
	// wanted is the demand of all the entrants that may end up on the node.
	wanted int64
}

func (c *Contest) measureRooms(all dimensions) {
	for _, node := range c.scene.nodes {
		r := make(room, len(all))
		for j, d := range all {
			r[j] = c.scene.measureSpace(node, d)
		}
		c.rooms = append(c.rooms, r)
	}
	holds := func(k *cohort, nodes nodeSet, test func(space, int64) bool) nodeSet {
		return nodes.filter(func(i int) bool {
			return !slices.ContainsFunc(k.demand, func(s share) bool { return !test(c.rooms[i][s.dimension], s.amount) })
		})
	}
	for _, k := range c.cohorts {
		k.fitting = holds(k, k.sure, func(s space, amount int64) bool { return amount <= s.free })
		k.possible = holds(k, k.allowed, space.mayHold)
		for i := range k.preemptible.all() {
			k.possible.add(i)
		}
		for i := range k.possible.all() {
			for _, s := range k.demand {
				c.rooms[i][s.dimension].wanted += s.amount * int64(len(k.members))
			}
		}
	}
	for _, k := range c.cohorts {
		k.roomy = holds(k, k.fitting, func(s space, _ int64) bool { return s.wanted <= s.free })
		k.overrun = k.possible.difference(holds(k, k.possible, func(s space, _ int64) bool {
			return s.driver == "" || min(s.wanted, s.offered) <= max(0, s.free)
		}))
	}
}

func (s *Scene) measureSpace(node *corev1.Node, d dimension) space {
	if d.driver != "" {
		return s.measureSlots(node, d)
	}
	total := int64(1)
	if d.resource != "" {
		total = amountOf(d.resource, node.Status.Allocatable[d.resource])
	}
	result := space{dimension: d, free: total, offered: total}
	for _, r := range s.residents[node.Name] {
		used := r.requests[d.resource]
		if slices.ContainsFunc(r.ports, d.port.conflictsWith) {
			used = 1
		}
		result.free -= used
		if r.DeletionTimestamp == nil {
			result.offered -= used
		}
	}
	return result
}

// measureSlots takes the lower of the scheduler's count and the extender's as free.
func (s *Scene) measureSlots(node *corev1.Node, d dimension) space {
	limit := unlimited
	if csiNode := s.storage.CSINodes.Get("", node.Name); csiNode != nil {
		for _, entry := range csiNode.Spec.Drivers {
			if entry.Name == string(d.driver) && entry.Allocatable != nil && entry.Allocatable.Count != nil {
				limit = int(*entry.Allocatable.Count)
			}
		}
	}
	taken, unknown := sets.New[Key](), 0
	for _, r := range s.residents[node.Name] {
		keys, unresolved := s.volumesOfDriver(s.storage.Uses(r.Pod), d.driver)
		taken.Insert(keys.UnsortedList()...)
		unknown += unresolved
	}
	offered := limit - len(taken)
	for _, va := range s.storage.AttachmentsOn(node.Name) {
		if va.Spec.Attacher == string(d.driver) && !taken.Has(Key{disk: s.storage.DiskOf(va).Canonical()}) {
			offered--
		}
	}
	free := offered - unknown
	if slots := NewNodeInfo(s.storage, node).driverSlots(d.driver); slots != nil {
		free = min(free, slots.free)
	}
	return space{dimension: d, free: int64(free), offered: int64(offered)}
}

// keepsRoom reports whether one of the nodes has room for the pod, wherever the other entrants go. Each of the spoilers
// can also close one node to the pod just by running there.
func (c *Contest) keepsRoom(e *entrant, nodes nodeSet, spoilers []*entrant) bool {
	k := e.cohort
	spoilers = slices.DeleteFunc(slices.Clone(spoilers),
		func(s *entrant) bool { return !s.cohort.possible.overlaps(nodes) })
	roomy := k.roomy.intersection(nodes)
	if roomy.count() > len(spoilers) {
		return true
	}
	for _, spoiler := range spoilers {
		roomy = roomy.difference(spoiler.cohort.possible)
	}
	switch {
	case roomy.count() > 0:
		return true
	case len(spoilers) > 0 || !slices.Equal(nodes, k.fitting):
		return c.costsTooMuchToFill(k, nodes, len(spoilers)) || c.cannotBeFilled(e, nodes, spoilers)
	case k.keepsRoom == nil:
		k.keepsRoom = new(c.costsTooMuchToFill(k, nodes, 0) || c.cannotBeFilled(e, nodes, nil))
	}
	return *k.keepsRoom
}

// costsTooMuchToFill shows that the other entrants are too few or too small to fill all the nodes, since each goes to
// only one node. It puts a price on each dimension. Filling a node costs at least its cheapest dimension, and a pod
// pays at most its dearest dimension. If all pods together cannot pay for all nodes, one node keeps room.
//
// That holds for any prices, and also if both costs and payments are capped at the same value. A low cap counts pods,
// and a high cap adds up their sizes.
func (c *Contest) costsTooMuchToFill(k *cohort, nodes nodeSet, spoilers int) bool {
	if nodes.count() == 0 {
		return false
	}
	// toFill is how much the other pods must take so that a member no longer fits.
	toFill := func(node int, s share) float64 { return float64(c.rooms[node][s.dimension].free - s.amount + 1) }
	prices := make([]float64, len(c.rooms[0]))
	for _, s := range k.demand {
		total, scarce := 0.0, false
		for i := range nodes.all() {
			total, scarce = total+toFill(i, s), scarce || c.rooms[i][s.dimension].isScarce()
		}
		if scarce {
			prices[s.dimension] = 1 / total
		}
	}
	var costs []float64
	for i := range nodes.all() {
		cost := 1.0 // No price makes a node cost more.
		for _, s := range k.demand {
			if c.rooms[i][s.dimension].isScarce() {
				cost = min(cost, toFill(i, s)*prices[s.dimension])
			}
		}
		costs = append(costs, cost)
	}
	slices.Sort(costs)
	return slices.ContainsFunc([]float64{costs[0], costs[len(costs)/2], costs[len(costs)-1]}, func(limit float64) bool {
		cost, payment := 0.0, limit*float64(spoilers)
		for _, nodeCost := range costs {
			cost += min(nodeCost, limit)
		}
		for _, other := range c.cohorts {
			dearest := 0.0
			for _, s := range other.demand {
				dearest = max(dearest, float64(s.amount)*prices[s.dimension])
			}
			if other.possible.overlaps(nodes) {
				payment += min(dearest, limit) * float64(other.rivalsOf(k))
			}
		}
		const roundingMargin = 1 + 1e-9
		return cost > payment*roundingMargin
	})
}

// mayHold reports whether the scheduler may put this much on the node. Slots and ports set no limit here, because
// demandOf overestimates them.
func (s space) mayHold(amount int64) bool { return s.resource == "" || amount <= s.offered }

func (s space) isScarce() bool { return s.wanted > s.free }

// rivalsOf returns the number of members that compete with one member of a cohort.
func (k *cohort) rivalsOf(other *cohort) int {
	if k == other {
		return len(k.members) - 1
	}
	return len(k.members)
}

// findRivalsForRoom returns the dimension that is scarce on most of the nodes, the number of other entrants that may
// take some of it there, and the names of a few. It is for a pod that does not keep room on those nodes.
func (c *Contest) findRivalsForRoom(e *entrant, nodes nodeSet) (names []string, total int, scarce dimension) {
	scarceOn := func(s share) int {
		return nodes.filter(func(i int) bool { return c.rooms[i][s.dimension].isScarce() }).count()
	}
	describe := func(s share) string { return c.rooms[0][s.dimension].String() }
	worst := slices.MaxFunc(e.cohort.demand, func(a, b share) int {
		return cmp.Or(scarceOn(a)-scarceOn(b), cmp.Compare(describe(b), describe(a)))
	})
	for _, other := range c.cohorts {
		if !other.possible.overlaps(nodes) ||
			!slices.ContainsFunc(other.demand, func(s share) bool { return s.dimension == worst.dimension }) {
			continue
		}
		total += other.rivalsOf(e.cohort)
		for _, member := range other.members {
			if len(names) == summarizedNodes {
				break
			}
			if member != e {
				names = append(names, nameOf(member.pod).String())
			}
		}
	}
	return names, total, c.rooms[0][worst.dimension].dimension
}
