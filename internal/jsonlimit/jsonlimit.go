// Package jsonlimit rejects JSON that would take far more memory when decoded than it does as text. For example, the
// three bytes "{}," can decode to a Container struct of 400 bytes.
package jsonlimit

import "fmt"

// Limits holds the maximum numbers of elements. An element is an item of a list, or a member of an object.
type Limits struct {
	// Outer limits the list items in the outermost OuterDepth levels. All limits the elements at all levels.
	Outer, OuterDepth, All int
	// Objects limits the number of JSON objects.
	Objects int
}

// Object holds the limits for one Kubernetes object. Its outer list items are, for example, a pod's containers and
// volumes. The limits follow from what etcd accepts: 1.5 MiB of protobuf, in which a valid volume takes 13 bytes, any
// other struct 5, and an empty string 2.
var Object = Limits{Outer: 125_000, OuterDepth: 3, All: 1_000_000, Objects: 400_000}

// Check returns an error if data exceeds the limits. It does not decode data, and leaves syntax errors to the decoder.
func Check(data []byte, limits Limits) error {
	var (
		depth, outer, all, objects int
		// inList has a bit set for each outer level that is a list. Only lists count towards Outer, because a map of strings
		// takes little memory at any level.
		inList uint64
	)
	for i := 0; i < len(data); i++ {
		switch c := data[i]; c {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
			if c == '[' {
				inList |= 1 << depth
			} else {
				inList &^= 1 << depth
				objects++
			}
		case '}', ']':
			depth = max(depth-1, 0)
		case ',':
			all++
			if depth <= limits.OuterDepth && inList&(1<<depth) != 0 {
				outer++
			}
		}
	}
	switch {
	case outer > limits.Outer:
		return fmt.Errorf("its outer lists have more than %d items", limits.Outer)
	case all > limits.All:
		return fmt.Errorf("it has more than %d elements", limits.All)
	case objects > limits.Objects:
		return fmt.Errorf("it has more than %d objects", limits.Objects)
	default:
		return nil
	}
}
