package scrub

import (
	"fmt"
	"strings"
)

// SkipNames normalizes the names that a user wants to skip. It rejects a name that cannot match a top-level entry,
// because the user expects that name to protect something.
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
