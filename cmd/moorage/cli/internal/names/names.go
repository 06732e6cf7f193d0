// Package names parses the names that users type. It accepts kubectl's spellings, any letter case and surrounding
// spaces.
package names

import (
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Clean trims an object name that the user typed, and converts it to lower case.
func Clean(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

var spellings = map[diagnosis.Kind][]string{
	diagnosis.StatefulSet: {"sts"}, diagnosis.Deployment: {"deploy"}, diagnosis.Job: nil, diagnosis.Pod: {"po"},
	diagnosis.Claim:    {"persistentvolumeclaim"},
	diagnosis.Snapshot: {"vs", "snapshot"}, diagnosis.Volume: {"persistentvolume"}, diagnosis.Node: {"no"},
	diagnosis.Disk: nil, diagnosis.Namespace: {"ns"},
}

// Kinds returns the kinds that a user can name, sorted.
func Kinds() []diagnosis.Kind { return slices.Sorted(maps.Keys(spellings)) }

// ParseKind accepts any of kubectl's spellings, such as deploy or deployments.apps.
func ParseKind(text string) (diagnosis.Kind, bool) {
	word, _, _ := strings.Cut(Clean(text), ".")
	for kind, others := range spellings {
		matchesWord := func(known string) bool { return word == known || word == known+"s" }
		if slices.ContainsFunc(append([]string{string(kind)}, others...), matchesWord) {
			return kind, true
		}
	}
	return "", false
}

// ParseObjects reads KIND NAME... or KIND/NAME..., as kubectl does.
func ParseObjects(args ...string) (objects []diagnosis.Object, err error) {
	var prefix []string
	if len(args) > 1 {
		if _, isKind := ParseKind(args[0]); isKind && !strings.Contains(args[0], "/") {
			prefix, args = []string{args[0]}, args[1:]
		}
	}
	for _, arg := range args {
		object, err := ParseObject(append(prefix, arg)...)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// ParseClaimsOrObjects reads KIND/NAME... or KIND NAME... A name without a kind is a claim's. It yields each name as it
// was typed, with its object, which is zero if the name cannot be read.
func ParseClaimsOrObjects(args []string) iter.Seq2[string, diagnosis.Object] {
	kind := string(diagnosis.Claim)
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		if _, isKind := ParseKind(args[0]); isKind {
			kind, args = args[0], args[1:]
		}
	}
	return func(yield func(string, diagnosis.Object) bool) {
		for _, typed := range args {
			arg := typed
			if !strings.Contains(arg, "/") {
				arg = kind + "/" + arg
			}
			object, _ := ParseObject(arg) // The caller knows which kinds to name in its error.
			if !yield(typed, object) {
				return
			}
		}
	}
}

// ParseObject reads KIND/NAME or KIND NAME. The ID of an EBS volume needs no kind, and may be an ARN.
func ParseObject(args ...string) (diagnosis.Object, error) {
	text := strings.TrimSpace(strings.Join(args, "/"))
	word, name, _ := strings.Cut(text, "/")
	name = strings.TrimSpace(name)
	kind, known := ParseKind(word)
	switch id := strings.ToLower(path.Base(text)); {
	case (kind == diagnosis.Disk || !known) && strings.HasPrefix(id, "vol-"):
		return diagnosis.Object{Kind: diagnosis.Disk, Name: id}, nil
	case !known:
		return diagnosis.Object{}, fmt.Errorf("cannot explain %.100q: "+
			"write pod/NAME, or the same for pvc, pv, node, statefulset, deployment, job, volumesnapshot, namespace or disk",
			text)
	case kind == diagnosis.Disk && name != "":
		return diagnosis.Object{Kind: diagnosis.Disk, Name: name}, nil
	case len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0:
		return diagnosis.Object{},
			fmt.Errorf("%.100q is not the name of a %s: write %[2]s/NAME, and give a namespace with -n", name, kind)
	default:
		return diagnosis.Object{Kind: kind, Name: strings.ToLower(name)}, nil
	}
}

// ParseName reads the name of an object that must have a given kind: NAME, KIND/NAME or KIND NAME.
func ParseName(kind diagnosis.Kind, args ...string) (string, error) {
	typed := strings.Join(args, " ")
	if len(args) == 1 && !strings.Contains(typed, "/") {
		args = []string{string(kind), typed}
	}
	object, err := ParseObject(args...)
	if err == nil && object.Kind == kind {
		return object.Name, nil
	}
	if kind == diagnosis.Claim {
		return "", fmt.Errorf("%.100q does not name a claim: write pvc/NAME, and give a namespace with -n", typed)
	}
	return "", fmt.Errorf("%.100q does not name a %s: write %[2]s/NAME", typed, kind)
}

// ParseDestination reads NAMESPACE/CLAIM, or a bare CLAIM if a namespace is given. It never falls back to the context's
// namespace, because a wrong guess would give the data to another tenant.
func ParseDestination(text, namespace string) (types.NamespacedName, error) {
	claim := types.NamespacedName{Namespace: namespace, Name: Clean(text)}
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
