// Package rebinding has what moorage move and moorage undelete share: their flags, and how they run an operation.
package rebinding

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind/operation"
	"moorage.dev/moorage/reconciler/safeguard"
)

// defaultTimeout allows for a database that replays its log on a restored disk.
const defaultTimeout = 10 * time.Minute

// Flags are the command-line flags from which an operation's Options and Request are built.
type Flags struct {
	*connection.Flags
	operation.Options
	// Purpose says how sure the command must be of Moorage's namespace.
	Purpose locate.Purpose
	to      string
}

// New returns Flags. Call AddFlags to declare them on a command.
func New(purpose locate.Purpose) *Flags { return &Flags{Flags: connection.New(), Purpose: purpose} }

// AddFlags declares the flags.
func (f *Flags) AddFlags(flags *pflag.FlagSet) {
	f.Flags.AddFlags(flags)
	flags.BoolVar(&f.DryRun, "dry-run", false, "make every check, show the plan, and change nothing")
	flags.StringVar(&f.to, "to", "", "another name for the claim, as NAMESPACE/CLAIM")
	flags.BoolVar(&f.Replace, "replace", false,
		"give the data to a claim that has that name already, whose own volume is kept")
	flags.BoolVar(&f.Evict, "evict", false, "evict the pods of the claims that are replaced")
	flags.BoolVar(&f.DisableEviction, "disable-eviction", false,
		"delete those pods regardless of their disruption budgets, as in kubectl drain")
	flags.BoolVar(&f.ExpectNode, "expect-node", false,
		"go ahead although a pod has no node yet in its volume's zone, because an autoscaler will add one")
	flags.BoolVar(&f.NoWait, "no-wait", false,
		"go ahead even if the pods could not run afterwards, and do not wait for the last of them to be Ready")
	flags.DurationVar(&f.Timeout, "timeout", defaultTimeout,
		"how long to wait for a pod to be Ready, or for a disruption budget to allow the next replica's eviction")
}

// ParseRequest fills in the objects that the arguments name, their namespace, and --to.
func (f *Flags) ParseRequest(cmd *cobra.Command, args []string, r *operation.Request) (err error) {
	if f.Timeout <= 0 {
		return errors.New("--timeout must be more than 0. To skip the wait for the pods, pass --no-wait")
	}
	if err := parseObjects(args, &r.Selection); err != nil {
		return err
	}
	r.Namespace, err = f.Namespace()
	if err != nil || !cmd.Flags().Changed("to") {
		return err
	}
	if len(r.Claims) != 1 || len(r.StatefulSets)+len(r.Deployments) > 0 {
		return errors.New("--to gives one claim another name: name exactly one claim, as in pvc/NAME")
	}
	defaultNamespace := r.Namespace
	if strings.Contains(f.to, "/") {
		defaultNamespace = ""
	}
	r.To, err = names.ParseDestination(f.to, defaultNamespace)
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	return nil
}

func parseObjects(args []string, s *operation.Selection) error {
	for typed, object := range names.ParseClaimsOrObjects(args) {
		list := map[diagnosis.Kind]*[]string{
			diagnosis.Claim: &s.Claims, diagnosis.StatefulSet: &s.StatefulSets, diagnosis.Deployment: &s.Deployments,
		}[object.Kind]
		if list == nil {
			return fmt.Errorf("%.100q does not name a claim or a workload: write pvc/NAME, sts/NAME or deploy/NAME, "+
				"and give a namespace with -n", typed)
		}
		if !slices.Contains(*list, object.Name) {
			*list = append(*list, object.Name)
		}
	}
	return nil
}

// Complete connects to the cluster, and fills in the Options.
func (f *Flags) Complete(cmd *cobra.Command) error {
	own, err := f.FindMoorage(cmd, f.Purpose)
	if err != nil {
		return err
	}
	restConfig, err := f.RESTConfig()
	if err != nil {
		return err
	}
	restConfig.WarningHandler = rest.NoWarnings{} // The webhook would warn about the intermediate states of a move.
	f.Own, f.Out = own, output.Folding(cmd.OutOrStdout())
	f.API, err = cache.Connect(restConfig, own)
	return err
}

// Run connects to the cluster, and carries a request out. A pause holds its destructive steps.
func (f *Flags) Run(cmd *cobra.Command, r operation.Request) (operation.Result, error) {
	if err := f.Complete(cmd); err != nil {
		return operation.Result{}, err
	}
	gate := safeguard.ForCommand(f.API, f.Own, cmd.Name())
	f.Gate = gate
	result, err := operation.Run(cmd.Context(), f.Options, r)
	if unrecorded := gate.Flush(cmd.Context()); unrecorded != nil {
		cmd.PrintErrf("Warning: %s.\n", terminal.Printable(unrecorded.Error()))
	}
	return result, err
}
