package scrub

import (
	"fmt"
	"strings"
)

// SkipNames tidies names to skip as people type them. One that can match nothing is refused: whoever gave it expects
// something to be kept.
func SkipNames(typed []string) ([]string, error) {
	var names []string
	for _, text := range typed {
		if strings.TrimSpace(text) == "" {
			continue
		}
		name := strings.TrimRight(strings.TrimPrefix(strings.TrimSpace(text), "./"), "/")
		if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00*?,\"") {
			return nil, fmt.Errorf(
				"%q is not a plain name: give one entry at the top of the volume, with no path, wildcard, comma or quote", text)
		}
		names = append(names, name)
	}
	return names, nil
}
