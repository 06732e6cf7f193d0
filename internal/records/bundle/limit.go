package bundle

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"
)

// A bundle comes from a stranger. Three bytes of JSON can decode to a Pod of over a kilobyte, and they compress to
// almost nothing, so the size of the file says little. These limits are checked before anything is decoded.
const (
	// maxEntries limits each list and each map. Kubernetes supports 150,000 pods.
	maxEntries = 500_000
	// maxText limits each string, because a string can hold one of Moorage's records, which is decoded in turn. The API
	// server stores no object this large.
	maxText = 2 << 20
	// maxMemory limits the JSON together with all that it decodes to.
	maxMemory = 1 << 30
	// maxDepth is the nesting above which encoding/json refuses a text.
	maxDepth = 10_000
)

// cost is the number of bytes that decoding allocates for a JSON list or object, and for each of its entries.
type cost struct{ base, entry int }

func (c cost) atLeast(other cost) cost {
	return cost{max(c.base, other.base), max(c.entry, other.entry)}
}

// costs has the highest cost of any field of a Content, at any depth, by the field's JSON name in lower case. Under ""
// it has the highest of all.
var costs = sync.OnceValue(func() map[string]cost {
	byName, seen := map[string]cost{}, map[reflect.Type]bool{}
	var visit func(reflect.Type) cost
	visit = func(t reflect.Type) cost {
		switch kind := t.Kind(); {
		case kind == reflect.Pointer:
			return cost{base: int(t.Elem().Size()) * 9 / 8, entry: visit(t.Elem()).entry} // The allocator rounds sizes up.
		case kind == reflect.Slice: // A slice that grows exists twice while it is copied.
			return cost{entry: 2*int(t.Elem().Size()) + visit(t.Elem()).base}
		case kind == reflect.Map: // The smallest map has eight slots.
			slot := int(t.Key().Size() + t.Elem().Size())
			return cost{base: 8 * slot, entry: 3*slot + visit(t.Elem()).base}
		case kind == reflect.Struct && !seen[t]:
			seen[t] = true
			for field := range t.Fields() {
				name, _, _ := strings.Cut(strings.ToLower(field.Tag.Get("json")), ",")
				c := visit(field.Type)
				byName[name] = byName[name].atLeast(c)
				byName[""] = byName[""].atLeast(c)
			}
		}
		return cost{}
	}
	visit(reflect.TypeFor[Content]())
	return byName
})

// costOf returns the cost of the value under a key, as the key is written in the JSON.
func costOf(key []byte) cost {
	if bytes.ContainsFunc(key, func(r rune) bool { return r == '\\' || r >= utf8.RuneSelf }) {
		return costs()[""] // encoding/json could match such a key to any field.
	}
	if c, known := costs()[string(key)]; known {
		return c
	}
	return costs()[strings.ToLower(string(key))]
}

// container is a JSON list or object that has been opened.
type container struct {
	cost
	key     []byte
	isList  bool
	entries int
}

// estimateMemory returns about how many bytes it takes to decode a Content, or an error as soon as a limit is passed.
// It leaves malformed JSON to the decoder, which checks the syntax before it allocates.
func estimateMemory(text []byte) (int, error) {
	if !utf8.Valid(text) {
		return 0, errors.New("it is not UTF-8")
	}
	var open []container
	var lastString []byte
	total := len(text)
	for i := 0; i < len(text) && len(open) <= maxDepth; i++ {
		switch c := text[i]; {
		case c == '"':
			end, length := scanString(text, i+1)
			if length > maxText {
				return 0, fmt.Errorf("it has a text that is longer than %d MiB", maxText>>20)
			}
			lastString, i = text[i+1:end], end
			total += length
		case c == '[' || c == '{':
			next := container{isList: c == '[', entries: 1}
			if len(open) > 0 && !open[len(open)-1].isList { // The cost of a list includes the objects in it.
				next.key, next.cost = lastString, costOf(lastString)
			}
			open = append(open, next)
			total += next.base + next.entry
		case len(open) == 0:
		case c == ']' || c == '}':
			open = open[:len(open)-1]
		case c == ',':
			current := &open[len(open)-1]
			current.entries++
			total += current.entry
			if current.entries > maxEntries {
				return 0, fmt.Errorf("its list %.40q has more than %d entries", current.key, maxEntries)
			}
		}
		if total > maxMemory {
			return 0, fmt.Errorf("opening it would take more than %d MiB of memory", maxMemory>>20)
		}
	}
	return total, nil
}

// scanString returns the index of the quote that ends the string at start, and about how long it is when decoded.
func scanString(text []byte, start int) (end, length int) {
	for end = start; end < len(text) && text[end] != '"'; end++ {
		length++
		if bytes.HasPrefix(text[end:], []byte(`\u`)) {
			end += len("uXXXX")
		} else if text[end] == '\\' {
			end++
		}
	}
	return min(end, len(text)), length
}
