// Package move implements "moorage move", which moves claims and their data to another zone, class or namespace.
package move

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/rebinding"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/rebind/operation"
)

type options struct {
	*rebinding.Flags
	goal           moving.Goal
	zone, fromZone string
	selector       string
	undo, abandon  bool
}

// Command returns the "moorage move" command.
func Command() *cobra.Command {
	o := &options{Flags: rebinding.New(locate.Borrow)}
	cmd := &cobra.Command{
		Use:   "move (pvc/NAME... | sts/NAME | deploy/NAME | -l SELECTOR | --from-zone ZONE)",
		Short: "Move claims or a workload, with the data, to another zone, class or namespace",
		Long: `Move claims or a workload, with the data, to another zone, class or namespace.

It moves one replica at a time, with all of that replica's disks in one restart, and waits until the pod is Ready.
Another zone or class takes a copy through a VolumeSnapshot, and the old disk is kept. A pod does not run from the
last snapshot until the copy is ready. After an interruption, run the command again, or with --undo.`,
		Example: `  moorage move sts/db -n shop --to-class fast --evict --dry-run
  moorage move sts/db -n shop --to-class fast --evict
  moorage move sts/db -n shop --undo --evict

  # One replica to another zone:
  moorage move pvc/data-db-0 -n shop --to-zone us-east-1b --evict

  # Every volume out of a zone, in all namespaces:
  moorage move --from-zone us-east-1a --evict

  # In-tree volumes to their CSI driver, on the same disks:
  moorage move sts/db -n shop --to-csi --evict`,
		ValidArgsFunction: o.CompleteObjects,
		RunE:              o.run,
	}
	flags := cmd.Flags()
	o.AddFlags(flags)
	flags.StringVarP(&o.selector, "selector", "l", "", "move the claims that have these labels")
	flags.StringVar(&o.fromZone, "from-zone", "",
		"move only the volumes in this zone, of all namespaces unless -n or an object is given")
	flags.StringVar(&o.zone, "to-zone", "",
		"the zone of the nodes that are to use the volumes (default with --from-zone: any in which the pod can run)")
	flags.StringVar(&o.goal.Class, "to-class", "", "the StorageClass of the new volumes")
	flags.BoolVar(&o.goal.CSI, "to-csi", false, "convert in-tree EBS and Cinder volumes to CSI volumes, on the same disks")
	flags.StringVar(&o.goal.SnapshotClass, "snapshot-class", "",
		"the VolumeSnapshotClass to copy through (default: the driver's default)")
	flags.BoolVar(&o.undo, "undo", false, "give the claims their old volumes back, during a move or after it")
	flags.BoolVar(&o.abandon, "abandon", false, "like --undo, but the replicas that have finished moving stay moved")
	cmd.MarkFlagsMutuallyExclusive("undo", "abandon")
	return cmd
}

func (o *options) run(cmd *cobra.Command, args []string) error {
	request, err := o.parse(cmd, args)
	if err != nil {
		return err
	}
	result, err := o.Run(cmd, request)
	for _, pv := range result.Renamed {
		correctTags(cmd.Context(), cmd.OutOrStdout(), result.Settings, pv)
	}
	return err
}

func (o *options) parse(cmd *cobra.Command, args []string) (r operation.Request, err error) {
	r.Kind, r.Goal = moving.Move, moving.Goal{
		Zone: cloud.Zone(strings.TrimSpace(o.zone)), FromZone: cloud.Zone(strings.TrimSpace(o.fromZone)), CSI: o.goal.CSI,
		Class: names.Clean(o.goal.Class), SnapshotClass: names.Clean(o.goal.SnapshotClass),
	}
	if err := o.ParseRequest(cmd, args, &r); err != nil {
		return r, err
	}
	if strings.TrimSpace(o.selector) != "" {
		r.Labels, err = labels.Parse(o.selector)
		if err != nil {
			return r, fmt.Errorf("--selector: %w", err)
		}
	}
	switch goal := r.Goal; {
	case len(args) > 0 && r.Labels != nil:
		return r, errors.New("name the objects, or select claims with -l, but not both")
	case len(args) == 0 && r.Labels == nil && goal.FromZone == "":
		return r, errors.New("say what to move: pvc/NAME, sts/NAME, deploy/NAME, -l SELECTOR or --from-zone ZONE")
	case goal.FromZone != "" && strings.EqualFold(string(goal.FromZone), string(goal.Zone)):
		return r, errors.New("--from-zone and --to-zone name the same zone")
	case goal.CSI && (goal.Zone != "" || goal.FromZone != "" || goal.Class != ""):
		return r,
			errors.New("--to-csi keeps each disk as it is. Run it alone first, and then move to the other zone or class")
	case len(args) == 0 && goal.FromZone != "" && o.NamespaceFlag() == "":
		r.Namespace = ""
	}
	if o.undo || o.abandon { // It may be added to the command that began the move.
		r.Kind, r.KeepFinished = moving.Undo, o.abandon
		r.Goal, r.To = moving.Goal{FromZone: r.Goal.FromZone}, types.NamespacedName{}
	}
	return r, nil
}
