// Package locate finds Moorage's namespace, for every command.
//
// A tenant can imitate Moorage's objects in their own namespace. So a namespace is chosen only if a cluster-wide object
// names it, if it is the default, or if the user names it. Objects in any other namespace can only lead to a question.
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

// Default is where the manual installs Moorage.
const Default = "moorage-system"

// Purpose is what a command does in Moorage's namespace. It decides how much doubt the command can accept.
type Purpose int

// The purposes.
const (
	// Read changes nothing, so it gets a warning where the others are refused.
	Read Purpose = iota
	// Borrow uses Moorage's settings and namespace if Moorage is installed, and also works if it is not.
	Borrow
	// Control tells an installed Moorage what to do.
	Control
	// Manage acts on what Moorage keeps, and may conclude that there is nothing.
	Manage
	// Uninstall is Manage for a command that also hands other tenants' volumes to the namespace, so it accepts no rival.
	Uninstall
)

// Request is what the user has said.
type Request struct {
	Purpose Purpose
	// Flag is --moorage-namespace, or "".
	Flag string
	// Hint is -n, for a command that names no object. It is often typed out of habit, so it counts for less than Flag.
	Hint string
	// Preview is for a dry run that shows the installed Moorage, with a warning, even if the user names another.
	Preview bool
}

func (r Request) concludesNothingIsKept() bool { return r.Purpose == Manage || r.Purpose == Uninstall }

// Result is the namespace to use.
type Result struct {
	Namespace string
	// Rivals are other namespaces that have Moorage's objects, where no cluster-wide object rules them out.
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
			terminal.Some(trusted))
	case r.Flag != "" && r.Flag != result.Namespace:
		return result, fmt.Errorf("the namespace of Moorage is %q, not %q. Correct or remove --moorage-namespace",
			result.Namespace, r.Flag)
	case r.Hint != "" && r.Hint != result.Namespace:
		return result, fmt.Errorf("the namespace of Moorage is %q, not %q, and this command applies to the whole cluster. "+
			"Run it without -n", result.Namespace, r.Hint)
	case !slices.Contains(e.used, result.Namespace):
		return heedRivals(result, r)
	default:
		return result, nil
	}
}

// chooseUnproven is for a cluster with no sign of Moorage that a tenant could not have written.
func chooseUnproven(e evidence, r Request) (Result, error) {
	result := Result{Namespace: cmp.Or(r.Flag, r.Hint, Default)}
	result.Rivals = e.usedExcept(result.Namespace)
	used, hinted := slices.Contains(e.used, result.Namespace), r.Flag == "" && result.Namespace != Default
	switch {
	case r.Hint != "" && r.Hint != result.Namespace:
		return result, fmt.Errorf("-n names %q and --moorage-namespace names %q. Run the command without -n", r.Hint, r.Flag)
	case used && r.Purpose == Uninstall && len(result.Rivals) > 0:
		return result, fmt.Errorf("cannot tell which of these namespaces is Moorage's: %s. In the others, %s",
			terminal.Some(e.used), removeImitation)
	case used && hinted && (len(result.Rivals) > 0 || !e.searchedAll):
		return result, fmt.Errorf("cannot confirm that Moorage's namespace is %q. Name the namespace in which you installed "+
			"Moorage with --moorage-namespace, in place of -n", result.Namespace)
	case used:
		return result, nil
	case len(result.Rivals) > 0 && (r.Purpose != Borrow || result.Namespace != Default):
		return result, elsewhereError(result)
	case r.Purpose == Control, r.concludesNothingIsKept() && (hinted || !e.searchedAll):
		return result, fmt.Errorf("found no Moorage in namespace %q. If Moorage is in another namespace, name that with "+
			"--moorage-namespace%s", result.Namespace, e.describeGap())
	default:
		return heedRivals(result, r)
	}
}

// heedRivals is for a namespace that has none of Moorage's objects. It stops a command that would conclude from this
// that nothing is kept. The others go on, or any tenant could block them.
func heedRivals(result Result, r Request) (Result, error) {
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
		result.Namespace, terminal.Some(result.Rivals), removeImitation)
}

const removeImitation = "delete the ConfigMap " + published.ConfigMapName + ", and remove the labels " + intent.Label +
	" from ConfigMaps and " + volume.LabelDeletedFrom + " from claims"
