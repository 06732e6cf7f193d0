package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/facts"
)

// completeObjects offers kinds, and then the names in the cluster. What cannot be listed is just not offered.
func (c *connection) completeObjects(cmd *cobra.Command, args []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	word, _, inOneWord := strings.Cut(typed, "/")
	prefix := word + "/"
	if !inOneWord && len(args) > 0 && !strings.Contains(args[0], "/") {
		word, prefix = args[0], ""
	} else if !inOneWord {
		for _, kind := range diagnosis.Subjects() {
			offers = append(offers, string(kind)+"/")
		}
		return startingWith(typed, offers), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
	kind, _ := diagnosis.ParseKind(word)
	namespace, _ := c.namespace()
	if api, err := c.api(); err == nil {
		found, _ := facts.Names(cmd.Context(), api.Client, kind, namespace, labels.Everything())
		for _, object := range found {
			offers = append(offers, prefix+object.Name)
		}
	}
	return startingWith(typed, offers), cobra.ShellCompDirectiveNoFileComp
}

func startingWith(typed string, offers []cobra.Completion) []cobra.Completion {
	return slices.DeleteFunc(offers, func(offer cobra.Completion) bool { return !strings.HasPrefix(offer, typed) })
}
