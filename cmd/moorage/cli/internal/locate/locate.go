// Package locate finds Moorage's namespace, for every command.
//
// A tenant can imitate Moorage's objects in their own namespace. So a namespace is chosen only if a cluster-wide object
// names it, if it is the default, or if the user names it. Objects in any other namespace can only cause a warning, or
// an error that asks the user to name the namespace.
package locate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// Default is the namespace in which the documentation installs Moorage.
const Default = "moorage-system"

// Purpose is what a command does in Moorage's namespace. It decides how certain the namespace must be.
type Purpose int

// The purposes.
const (
	// Read is for a command that changes nothing. It gets a warning in cases where the other purposes get an error.
	Read Purpose = iota
	// Borrow is for a command that uses Moorage's settings and namespace if Moorage is installed, and also works if not.
	Borrow
	// Control is for a command that tells an installed Moorage what to do, such as pause.
	Control
	// Manage is for a command that acts on the objects that Moorage keeps, and may conclude that there are none.
	Manage
	// Uninstall is like Manage, but the command also hands other tenants' volumes to the namespace. If nothing proves
	// which namespace is Moorage's, a second candidate is an error.
	Uninstall
)

// Request is the command's purpose, and what the user has said about the namespace.
type Request struct {
	Purpose Purpose
	// Flag is --moorage-namespace, or "".
	Flag string
	// Hint is -n, for a command that names no object. It is often typed out of habit, so it counts for less than Flag.
	Hint string
	// Preview is set for a dry run. If the user names the wrong namespace, the dry run gets the installed Moorage's
	// namespace and a warning, instead of an error.
	Preview bool
}

func (r Request) concludesNothingIsKept() bool { return r.Purpose == Manage || r.Purpose == Uninstall }

// Result is the namespace to use.
type Result struct {
	Namespace string
	// Rivals are other namespaces that have objects like Moorage's, and that no cluster-wide object rules out.
	Rivals []string
	// Warning is for the user, or "".
	Warning string
}

// Find returns Moorage's namespace, or an error that says how to name it.
func Find(ctx context.Context, cluster *rest.Config, request Request) (Result, error) {
	for _, name := range []string{request.Flag, request.Hint} {
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return Result{}, fmt.Errorf("%.100q is not a valid name for a namespace", name)
		}
	}
	found, err := gatherEvidence(ctx, cluster, request)
	if err != nil {
		return Result{}, fmt.Errorf("looking for Moorage's namespace: %w", err)
	}
	result, doubt := chooseNamespace(found, request)
	switch {
	case doubt == nil:
	case request.Purpose == Read, request.Preview && slices.Contains(found.confirmed(), result.Namespace):
		result.Warning = fmt.Sprintf("%v. This answer is for a Moorage in namespace %q", doubt, result.Namespace)
	default:
		return Result{}, fmt.Errorf("%w. Nothing was changed", doubt)
	}
	return result, nil
}

// chooseNamespace returns the likeliest namespace, and an error if the command must not change anything there.
func chooseNamespace(e evidence, r Request) (Result, error) {
	trusted := e.confirmed()
	switch {
	case len(trusted) > 0:
	case len(e.registered) > 0 && !slices.Contains(e.used, r.Flag):
		trusted = e.registered // Moorage has not started yet, or its namespace has been emptied.
	case len(e.registered) == 0 && slices.Contains(e.used, Default):
		trusted = []string{Default}
	default:
		return chooseUnproven(e, r)
	}

	result := Result{Namespace: trusted[0]}
	if slices.Contains(trusted, r.Flag) {
		result.Namespace = r.Flag
	}
	result.Rivals = e.usedExcept(result.Namespace)
	switch {
	case len(trusted) > 1 && r.Flag != result.Namespace:
		return result, fmt.Errorf(
			"there are installations of Moorage in the namespaces %s. Name one with --moorage-namespace",
			terminal.AbbreviateList(trusted))
	case r.Flag != "" && r.Flag != result.Namespace:
		return result, fmt.Errorf("the namespace of Moorage is %q, not %q. Correct or remove --moorage-namespace",
			result.Namespace, r.Flag)
	case r.Hint != "" && r.Hint != result.Namespace:
		return result, fmt.Errorf("the namespace of Moorage is %q, not %q, and this command applies to the whole cluster. "+
			"Run it without -n", result.Namespace, r.Hint)
	case !slices.Contains(e.used, result.Namespace):
		return checkRivals(result, r)
	default:
		return result, nil
	}
}

// chooseUnproven chooses the namespace when all the evidence could have been written by a tenant.
func chooseUnproven(e evidence, r Request) (Result, error) {
	result := Result{Namespace: cmp.Or(r.Flag, r.Hint, Default)}
	result.Rivals = e.usedExcept(result.Namespace)
	used, hinted := slices.Contains(e.used, result.Namespace), r.Flag == "" && result.Namespace != Default
	switch {
	case r.Hint != "" && r.Hint != result.Namespace:
		return result, fmt.Errorf("-n names %q and --moorage-namespace names %q. Run the command without -n", r.Hint, r.Flag)
	case used && r.Purpose == Uninstall && len(result.Rivals) > 0:
		return result, fmt.Errorf("cannot tell which of these namespaces is Moorage's: %s. In the others, %s",
			terminal.AbbreviateList(e.used), removeImitation)
	case used && hinted && (len(result.Rivals) > 0 || !e.searchedAll):
		return result, fmt.Errorf("cannot confirm that Moorage's namespace is %q. Name the namespace in which you installed "+
			"Moorage with --moorage-namespace, in place of -n", result.Namespace)
	case used:
		return result, nil
	case len(result.Rivals) > 0 && (r.Purpose != Borrow || result.Namespace != Default):
		return result, elsewhereError(result)
	case r.Purpose == Control, r.concludesNothingIsKept() && (hinted || !e.searchedAll):
		return result, fmt.Errorf("found no Moorage in namespace %q. If Moorage is in another namespace, name that with "+
			"--moorage-namespace%s", result.Namespace, e.describeMissingPermission())
	default:
		return checkRivals(result, r)
	}
}

// checkRivals handles a chosen namespace that has none of Moorage's objects while other namespaces have some. It fails
// a command that would conclude that Moorage keeps nothing. Other commands only get a warning, because otherwise any
// tenant could block them.
func checkRivals(result Result, r Request) (Result, error) {
	switch {
	case len(result.Rivals) == 0:
	case r.concludesNothingIsKept():
		return result, elsewhereError(result)
	default:
		result.Warning = elsewhereError(result).Error()
	}
	return result, nil
}

func elsewhereError(result Result) error {
	return fmt.Errorf(
		"found no Moorage in namespace %q, but found objects like Moorage's in: %s. If you installed Moorage "+
			"there, name that namespace with --moorage-namespace. If you did not, %s",
		result.Namespace, terminal.AbbreviateList(result.Rivals), removeImitation)
}

const removeImitation = "delete the ConfigMap " + published.ConfigMapName + ", and remove the labels " + intent.Label +
	" from ConfigMaps and " + volume.LabelDeletedFrom + " from claims"
