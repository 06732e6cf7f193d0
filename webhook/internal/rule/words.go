package rule

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
)

// nameOf quotes an object's name, or its generateName if it has no name yet.
func nameOf(object cache.Object) string {
	return fmt.Sprintf("%q", cmp.Or(object.GetName(), object.GetGenerateName()))
}

// suggestName returns a "Did you mean" sentence with the name closest to a missing name. It returns "" if no name is
// close enough to be a typo.
func suggestName[T cache.Object](missing string, objects []T) string {
	missing = strings.ToLower(strings.TrimSpace(missing))
	if len(missing) > validation.DNS1123SubdomainMaxLength {
		return ""
	}
	nearest, least := "", min(2, len(missing)/2)
	for _, object := range objects {
		name := object.GetName()
		if max(len(name)-len(missing), len(missing)-len(name)) > least {
			continue
		}
		distance := levenshtein.ComputeDistance(missing, name)
		if distance < least || distance == least && (nearest == "" || name < nearest) {
			nearest, least = name, distance
		}
	}
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf(" Did you mean %q?", nearest)
}

func joinZones(zones []cloud.Zone) string {
	names := make([]string, len(zones))
	for i, zone := range zones {
		names[i] = string(zone)
	}
	return strings.Join(names, ",")
}
