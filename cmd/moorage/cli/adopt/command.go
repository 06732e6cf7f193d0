package adopt

import (
	"context"
	"fmt"
	"path"

	"github.com/spf13/cobra"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/terminal"
)

// Command returns the "moorage adopt" command.
func Command() *cobra.Command {
	var (
		format  output.Format
		plan    config.Plan
		request Request
		to      string
		dryRun  bool
	)
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "adopt DISK-ID --to NAMESPACE/CLAIM (--fs-type TYPE | --block)",
		Short: "Give a disk that exists in the cloud a PV and a claim",
		Long: `Read a disk in the cloud, and create a PV with its zone, its size and the policy Retain,
and a claim for that PV.

Say what is on the disk, with --fs-type or --block. With --fs-type, a disk that has no filesystem is formatted
at its first mount, so pass --block if you are not sure.

It uses this shell's cloud credentials. With -o yaml, or any other format but text, it creates nothing
and only prints the two objects.`,
		Example: `  moorage adopt vol-0123456789abcdef0 --to shop/data --fs-type xfs
  moorage adopt vol-0123456789abcdef0 --to shop/data --block -o yaml > data.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			request.Disk = cloud.DiskID(path.Base(names.Clean(args[0])))
			request.Class, request.FSType = names.Clean(request.Class), names.Clean(request.FSType)
			if err := request.Check(); err != nil {
				return err
			}
			request.To, err = names.ParseDestination(to, cluster.NamespaceFlag())
			if err != nil {
				return fmt.Errorf("--to: %w", err)
			}
			own, err := cluster.FindMoorage(cmd, locate.Borrow)
			if err != nil {
				return err
			}
			api, err := cluster.Connect(own)
			if err != nil {
				return err
			}
			objects, err := prepareAdoption(cmd.Context(), api, own, &plan, request)
			if err != nil {
				return err
			}
			for _, warning := range objects.Warnings {
				fmt.Fprintf(cmd.ErrOrStderr(), "Warning: %s.\n", terminal.Printable(warning))
			}
			if !format.IsText() {
				return format.Print(cmd.OutOrStdout(), objects.Manifest())
			}
			if err := objects.Apply(cmd.Context(), api, dryRun); err != nil {
				return err
			}
			has := map[bool]string{false: "has", true: "would have"}[dryRun]
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Claim %q %s disk %s, as volume %q of %s with the policy Retain.\n",
				request.To, has, request.Disk, objects.Volume.Name, objects.Volume.Spec.Capacity.Storage())
			return err
		},
	}
	cluster.AddFlags(cmd.Flags())
	format.AddFlagWithNames(cmd.Flags())
	plan.AddOnly(cmd.Flags(), "cluster-id", "cloud-config", "zone-map")
	cmd.Flags().StringVar(&to, "to", "", "the claim to create, as NAMESPACE/CLAIM")
	cmd.Flags().StringVar(&request.Class, "class", "", "the StorageClass of both, which a later resize needs")
	cmd.Flags().StringVar(&request.FSType, "fs-type", "",
		"the filesystem that is on the disk: ext2, ext3, ext4, xfs, btrfs or ntfs")
	cmd.Flags().BoolVar(&request.Block, "block", false, "use the disk as a raw block device")
	cmd.Flags().StringSliceVar(&request.FromClusters, "from-cluster", nil,
		"another cluster whose tags the disk has, and which has no PV for it any more")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "make every check, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("block", "fs-type")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

// prepareAdoption loads the settings, connects to the cloud and returns the Plan. It uses the settings of the installed
// Moorage, if there is one. The format of the disk ID tells which cloud to use.
func prepareAdoption(
	ctx context.Context, api *cache.API, own string, plan *config.Plan, request Request,
) (Plan, error) {
	settingsRef := cache.Ref{Kind: cache.ConfigMap, Namespace: own, Name: published.ConfigMapName}
	if err := api.Read(ctx, cache.Live{}, settingsRef); err != nil {
		return Plan{}, err
	}
	settings, err := published.Settings(own, api.ConfigMaps.Get(own, published.ConfigMapName))
	if err != nil {
		return Plan{}, err
	}
	if err := plan.ApplyUnchecked(settings); err != nil {
		return Plan{}, err
	}
	settings.Cloud, err = config.CloudOf(request.Disk)
	if err != nil {
		return Plan{}, err
	}
	provider, err := providers.Connect(ctx, settings)
	if err != nil {
		return Plan{}, err
	}
	return planAdoption(ctx, api, provider, settings, request)
}
