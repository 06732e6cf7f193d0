package connection

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// CompleteObjects is a shell completion function. It offers kinds first, and then the names of objects in the cluster.
// It ignores errors, and offers nothing for a kind that cannot be listed.
func (f *Flags) CompleteObjects(
	cmd *cobra.Command, args []string, typed string,
) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	word, _, inOneWord := strings.Cut(typed, "/")
	prefix := word + "/"
	if !inOneWord && len(args) > 0 && !strings.Contains(args[0], "/") {
		word, prefix = args[0], ""
	} else if !inOneWord {
		for _, kind := range names.Kinds() {
			offers = append(offers, string(kind)+"/")
		}
		return filterByPrefix(typed, offers), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	kind, _ := names.ParseKind(word)
	namespace, _ := f.Namespace()
	if api, err := f.Connect(""); err == nil {
		found, _ := facts.Names(cmd.Context(), api.Client, kind, namespace, labels.Everything())
		for _, object := range found {
			offers = append(offers, prefix+object.Name)
		}
	}
	return filterByPrefix(typed, offers), cobra.ShellCompDirectiveNoFileComp
}

func filterByPrefix(typed string, offers []cobra.Completion) []cobra.Completion {
	return slices.DeleteFunc(offers, func(offer cobra.Completion) bool { return !strings.HasPrefix(offer, typed) })
}
