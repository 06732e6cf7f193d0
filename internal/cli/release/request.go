package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Request says which volume goes to whom. With neither To nor ToAny, it goes back to the name of its last claim.
type Request struct {
	Volume string
	To     types.NamespacedName
	ToAny  bool
	DryRun bool
}

// ParseVolume reads NAME or pv/NAME, under any of kubectl's spellings.
func ParseVolume(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if kind, rest, found := strings.Cut(name, "/"); found && slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind) {
		name = rest
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q does not name a volume: write pv/NAME", text)
	}
	return name, nil
}

// ParseClaim reads NAMESPACE/CLAIM, or a bare CLAIM if a namespace is given. The context's own namespace is never
// assumed, as a wrong guess would hand the data to strangers.
func ParseClaim(text, namespace string) (types.NamespacedName, error) {
	claim := types.NamespacedName{Namespace: namespace, Name: strings.ToLower(strings.TrimSpace(text))}
	if before, after, found := strings.Cut(claim.Name, "/"); found {
		claim = types.NamespacedName{Namespace: before, Name: after}
	}
	switch {
	case len(validation.IsDNS1123Label(claim.Namespace))+len(validation.IsDNS1123Subdomain(claim.Name)) > 0:
		return claim, fmt.Errorf("%q does not name a claim: write NAMESPACE/CLAIM", text)
	case namespace != "" && namespace != claim.Namespace:
		return claim, fmt.Errorf("%q is not in the namespace %q that -n names", text, namespace)
	default:
		return claim, nil
	}
}
