// Package jsonlimit refuses JSON that would take far more memory decoded than it does as text. The three bytes "{},"
// can stand for a container of 400.
package jsonlimit

import "fmt"

// Limits are counts of elements: the items of lists, and the members of objects.
type Limits struct {
	// Outer bounds the items of lists in the outermost OuterDepth levels, and All the elements of any.
	Outer, OuterDepth, All int
	// Objects bounds the JSON objects among them.
	Objects int
}

// Object is for one Kubernetes object, whose outer elements are such as a pod's containers and volumes. etcd takes 1.5
// MiB of protobuf, in which a valid volume takes 13 bytes, any other struct 5, and an empty string 2.
var Object = Limits{Outer: 125_000, OuterDepth: 3, All: 1_000_000, Objects: 400_000}

// Check counts without decoding, and leaves it to the decoder to find bad syntax.
func Check(data []byte, limits Limits) error {
	var (
		depth, outer, all, objects int
		// inList has a bit for each of the outer levels that is a list. A map of strings is cheap, however near the top.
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
