package placement

import (
	"iter"
	"math/bits"
	"slices"
)

// nodeSet is a set of positions in Scene.nodes. Sets that are combined must have the same length.
type nodeSet []uint64

func newNodeSet(nodes int) nodeSet { return make(nodeSet, (nodes+63)/64) }

func (s nodeSet) add(node int)      { s[node/64] |= 1 << (node % 64) }
func (s nodeSet) has(node int) bool { return s[node/64]&(1<<(node%64)) != 0 }

func (s nodeSet) remove(nodes ...int) {
	for _, node := range nodes {
		s[node/64] &^= 1 << (node % 64)
	}
}

func (s nodeSet) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

func (s nodeSet) overlaps(other nodeSet) bool {
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}

func (s nodeSet) intersection(other nodeSet) nodeSet {
	result := slices.Clone(s)
	for i := range result {
		result[i] &= other[i]
	}
	return result
}

func (s nodeSet) difference(other nodeSet) nodeSet {
	result := slices.Clone(s)
	for i := range result {
		result[i] &^= other[i]
	}
	return result
}

func (s nodeSet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// first returns up to n nodes.
func (s nodeSet) first(n int) (nodes []int) {
	for node := range s.all() {
		if len(nodes) == n {
			break
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func (s nodeSet) filter(keep func(node int) bool) nodeSet {
	result := make(nodeSet, len(s))
	for node := range s.all() {
		if keep(node) {
			result.add(node)
		}
	}
	return result
}
