// Package checkdrain implements "moorage check-drain", which says what a drain would do to the pods of some nodes.
package checkdrain

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/drain"
)

type options struct {
	*connection.Flags
	format         output.Format
	selector, zone string
}

// Command returns the "moorage check-drain" command.
func Command() *cobra.Command {
	o := &options{Flags: connection.New()}
	cmd := &cobra.Command{
		Use:   "check-drain (NODE... | -l SELECTOR | --zone ZONE)",
		Short: "Check whether draining nodes would strand a pod, before you drain them",
		Long: `Check whether draining nodes would strand a pod, before you drain them. It changes nothing.

It lists each pod with volumes on those nodes and where it can go. For any pod that would be stranded, or that a
PodDisruptionBudget would keep from being evicted, it gives the cause and the fix. -o wide lists all pods.

The exit code is 0 only if the drain is safe. It is 2 if a pod would be stranded, may be stranded, needs a new node
from an autoscaler or cannot be evicted, and 1 on an error.`,
		Example: `  moorage check-drain node-1 && kubectl drain node-1 --ignore-daemonsets
  moorage check-drain -l karpenter.sh/nodepool=old
  moorage check-drain --zone us-east-1a -o json`,
		ValidArgsFunction: o.completeNodes,
		RunE:              o.run,
	}
	flags := cmd.Flags()
	o.AddFlags(flags)
	o.format.AddFlagWithNames(flags)
	flags.StringVarP(&o.selector, "selector", "l", "", "check the nodes that have these labels")
	flags.StringVar(&o.zone, "zone", "", "check all nodes of this zone")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("zone", o.completeZones))
	return cmd
}

func (o *options) run(cmd *cobra.Command, args []string) error {
	target, err := parseTarget(args, o.selector, o.zone)
	if err != nil {
		return err
	}
	own, err := o.FindMoorageWithHint(cmd, locate.Request{Purpose: locate.Read})
	if err != nil {
		return err
	}
	api, err := o.Connect(own.Namespace)
	if err != nil {
		return err
	}
	l := &loader{ctx: cmd.Context(), api: api}
	nodes := list[*corev1.Node](l, &corev1.NodeList{})
	if l.err != nil {
		return l.failure()
	}
	request, err := target.resolve(nodes)
	if err != nil {
		return err
	}
	cluster := l.loadCluster(nodes, own.Namespace)
	if l.err != nil {
		return l.failure()
	}
	report := drain.Check(cluster, request)
	report.Notes = append(report.Notes, l.notes...)
	return o.format.PrintVerdict(cmd.OutOrStdout(), answer{report}, report.Verdict != drain.Safe)
}

func (o *options) completeNodes(
	cmd *cobra.Command, args []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	offers, directive := o.complete(cmd, typed, (*corev1.Node).GetName)
	return slices.DeleteFunc(offers, func(offer string) bool { return slices.Contains(args, offer) }), directive
}

func (o *options) completeZones(
	cmd *cobra.Command, _ []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	return o.complete(cmd, typed, func(node *corev1.Node) string { return string(volume.NodeZone(node)) })
}

// complete offers nothing if the nodes cannot be listed.
func (o *options) complete(
	cmd *cobra.Command, typed string, wordOf func(*corev1.Node) string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	api, err := o.Connect("")
	offers := sets.New[string]()
	for _, node := range list[*corev1.Node](&loader{ctx: cmd.Context(), api: api, err: err}, &corev1.NodeList{}) {
		if word := wordOf(node); word != "" && strings.HasPrefix(word, typed) {
			offers.Insert(word)
		}
	}
	return sets.List(offers), cobra.ShellCompDirectiveNoFileComp
}
