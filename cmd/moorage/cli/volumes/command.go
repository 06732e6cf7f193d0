package volumes

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/cmd/moorage/cli/internal/query"
)

// Command returns the "moorage volumes" command.
func Command() *cobra.Command {
	var (
		format           output.Format
		selector, sortBy string
	)
	source := query.NewSource()
	cmd := &cobra.Command{
		Use:   "volumes",
		Short: "List all claims with their workload, zone, state, usage, last snapshot and undelete protection",
		Long: `List every PersistentVolumeClaim, healthy or not, with its workload, size, class, zone and node.

STATE is the verdict of moorage explain. SNAPSHOT is the age of the newest VolumeSnapshot that is ready to use.
UNDELETE says whether moorage undelete could restore the claim if it were deleted now. Add -o wide to see why not.
USED, INODES and FULL-IN say how full the filesystem is, and when it will be full. They come from Moorage's duty grow.
Without that duty, the command asks the kubelets if you may get nodes/proxy, and FULL-IN is unknown.
A value that you have no permission to read is shown as "unknown".

The command only reads, works for any CSI driver, and needs no running Moorage.
It exits with 0 even if a claim is stuck.`,
		Example: `  moorage volumes -n shop
  moorage volumes -A --sort-by used
  moorage volumes -l app=db -o wide`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			matching, err := labels.Parse(selector)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			order, err := parseOrder(sortBy)
			if err != nil {
				return err
			}
			known, namespace, err := source.Load(cmd)
			if err != nil {
				return err
			}
			list := listClaims(known, namespace, matching)
			list.sort(order)
			return format.Print(cmd.OutOrStdout(), list)
		},
	}
	flags := cmd.Flags()
	source.AddFlags(flags)
	source.AddBundleFlag(flags)
	source.AddAllNamespacesFlag(flags)
	format.AddFlagWithNames(flags)
	flags.StringVarP(&selector, "selector", "l", "", "only the claims with these labels, such as app=db")
	flags.StringVar(&sortBy, "sort-by", "namespace", "the column to sort by: "+sortableColumns())
	return cmd
}
