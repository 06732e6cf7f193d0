// Package resize implements "moorage resize", which grows claims, or all of a StatefulSet's, while their pods run.
package resize

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/cmd/moorage/cli/internal/connection"
	"moorage.dev/moorage/cmd/moorage/cli/internal/locate"
	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/safeguard"
)

// request is what the user has asked for. It has either claims or a StatefulSet.
type request struct {
	namespace     string
	claims        []string
	set, template string
	size          int64

	dryRun, noWait bool
	timeout        time.Duration
}

// Command returns the "moorage resize" command.
func Command() *cobra.Command {
	var (
		r    request
		size string
	)
	cluster := connection.New()
	cmd := &cobra.Command{
		Use:   "resize (pvc/NAME... | sts/NAME) --size SIZE",
		Short: "Grow claims, or all of a StatefulSet's, without restarting a pod",
		Long: `Grow claims, or all of a StatefulSet's, without restarting a pod.

It checks all the claims first, raises their requests, and waits until the filesystems have grown. A disk cannot shrink
again. For a StatefulSet it also sets the annotation ` + growth.AnnSize + `, so that new replicas start at the new size.
After an interruption, run the command again.`,
		Example: `  moorage resize sts/db -n shop --size 200Gi --dry-run
  moorage resize sts/db -n shop --size 200Gi
  moorage resize pvc/uploads pvc/cache -n shop --size 50Gi

  # A StatefulSet that has several claim templates:
  moorage resize sts/db -n shop --template logs --size 20Gi`,
		ValidArgsFunction: cluster.CompleteObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := r.parse(args, size); err != nil {
				return err
			}
			return run(cmd, cluster, r)
		},
	}
	flags := cmd.Flags()
	cluster.AddFlags(flags)
	flags.StringVar(&size, "size", "", "the new size of each claim, such as 200Gi")
	flags.StringVar(&r.template, "template", "", "the claim template to resize, if the StatefulSet has several")
	flags.BoolVar(&r.dryRun, "dry-run", false, "make every check, show the plan, and change nothing")
	flags.BoolVar(&r.noWait, "no-wait", false, "raise the requests, and do not wait for the filesystems to grow")
	flags.DurationVar(&r.timeout, "timeout", 10*time.Minute, "how long to wait for the filesystems to grow")
	return cmd
}

func (r *request) parse(args []string, size string) (err error) {
	for typed, object := range names.ParseClaimsOrObjects(args) {
		switch {
		case object.Kind == diagnosis.StatefulSet && r.set != "" && r.set != object.Name:
			return errors.New("resize one StatefulSet at a time")
		case object.Kind == diagnosis.StatefulSet:
			r.set = object.Name
		case object.Kind != diagnosis.Claim:
			return fmt.Errorf("%.100q does not name a claim or a StatefulSet: write pvc/NAME or sts/NAME, "+
				"and give a namespace with -n", typed)
		case !slices.Contains(r.claims, object.Name):
			r.claims = append(r.claims, object.Name)
		}
	}
	r.template = names.Clean(r.template)
	switch {
	case r.set == "" && len(r.claims) == 0:
		return errors.New("say what to resize: pvc/NAME or sts/NAME")
	case r.set != "" && len(r.claims) > 0:
		return errors.New("name claims or a StatefulSet, but not both")
	case r.set == "" && r.template != "":
		return errors.New("--template is only for a StatefulSet: write sts/NAME, or remove --template")
	case r.timeout <= 0:
		return errors.New("--timeout must be more than 0. To skip the wait for the filesystems, pass --no-wait")
	case strings.TrimSpace(size) == "":
		return errors.New("give the new size, as in --size 200Gi")
	}
	r.size, err = growth.ParseSize(size)
	if err != nil {
		return fmt.Errorf("--size: %w", err)
	}
	return nil
}

// command returns the command line that makes the request.
func (r request) command() string {
	objects := "sts/" + r.set
	if r.set == "" {
		objects = "pvc/" + strings.Join(r.claims, " pvc/")
	}
	if r.template != "" {
		objects += " --template " + terminal.ShellWord(r.template)
	}
	return fmt.Sprintf("moorage resize %s -n %s --size %s",
		objects, terminal.ShellWord(r.namespace), growth.Quantity(r.size))
}

func run(cmd *cobra.Command, cluster *connection.Flags, r request) (err error) {
	r.namespace, err = cluster.Namespace()
	if err != nil {
		return err
	}
	own, err := cluster.FindMoorage(cmd, locate.Borrow)
	if err != nil {
		return err
	}
	restConfig, err := cluster.RESTConfig()
	if err != nil {
		return err
	}
	restConfig.WarningHandler = rest.NoWarnings{} // The webhook would warn about the claim of a dry run.
	api, err := cache.Connect(restConfig, own)
	if err != nil {
		return err
	}
	gate := safeguard.ForCommand(api, own, cmd.Name())
	err = (&resizer{request: r, api: api, gate: gate, own: own, out: output.Folding(cmd.OutOrStdout())}).run(cmd.Context())
	if unrecorded := gate.Flush(cmd.Context()); unrecorded != nil {
		cmd.PrintErrf("Warning: %s.\n", terminal.Printable(unrecorded.Error()))
	}
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot ") { // RBAC says "User ... cannot get ...".
		return fmt.Errorf(
			"%w\nThis needs the rights of the ClusterRole moorage-operate, which the chart's value operators gives", err)
	}
	return err
}
