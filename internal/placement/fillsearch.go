package placement

import "slices"

// The search gives up beyond these limits, so that its cost does not grow with the cluster.
const (
	mostSearchedRivals = 16
	mostSearchSteps    = 5000
)

// fillSearch looks for a placement of the other entrants that leaves no room for one pod.
type fillSearch struct {
	rooms            []room
	demand           []share
	nodes            []int
	rivals, spoilers []*entrant
	placed           []bool
	steps            int
}

// cannotBeFilled tries every placement of a few rivals. It finds the cases that costsTooMuchToFill misses, in which the
// rivals are large enough together but cannot be split among the nodes.
func (c *Contest) cannotBeFilled(e *entrant, nodes nodeSet, spoilers []*entrant) bool {
	s := fillSearch{rooms: c.rooms, demand: e.cohort.demand, spoilers: spoilers}
	for _, k := range c.cohorts {
		if !k.possible.overlaps(nodes) {
			continue
		}
		if len(s.rivals)+k.rivalsOf(e.cohort) > mostSearchedRivals {
			return false
		}
		s.rivals = append(s.rivals, slices.DeleteFunc(slices.Clone(k.members), func(m *entrant) bool { return m == e })...)
	}
	s.nodes, s.placed = nodes.first(len(s.rivals)+1), make([]bool, len(s.rivals))
	return !s.fillsFrom(0)
}

// fillsFrom reports whether the rivals that are left may fill the nodes from this position on.
func (s *fillSearch) fillsFrom(position int) bool {
	return position == len(s.nodes) || s.addsTo(position, 0, make([]int64, len(s.rooms[0])))
}

// addsTo tries each further rival on one node. taken is what the earlier rivals have taken there.
func (s *fillSearch) addsTo(position, firstRival int, taken []int64) bool {
	s.steps++
	if s.steps > mostSearchSteps {
		return true
	}
	node := s.nodes[position]
	r := s.rooms[node]
	if slices.ContainsFunc(s.demand, func(d share) bool { return taken[d.dimension]+d.amount > r[d.dimension].free }) {
		return s.fillsFrom(position + 1)
	}
	for i := firstRival; i < len(s.rivals); i++ {
		k := s.rivals[i].cohort
		if s.placed[i] || !k.possible.has(node) {
			continue
		}
		after, fits := slices.Clone(taken), true
		for _, d := range k.demand {
			after[d.dimension] += d.amount
			fits = fits && r[d.dimension].mayHold(after[d.dimension])
		}
		if !fits && !slices.ContainsFunc(s.rivals, func(e *entrant) bool { return e.cohort.preemptible.has(node) }) {
			continue
		}
		s.placed[i] = true
		if slices.Contains(s.spoilers, s.rivals[i]) && s.fillsFrom(position+1) || s.addsTo(position, i+1, after) {
			return true
		}
		s.placed[i] = false
	}
	return false
}
