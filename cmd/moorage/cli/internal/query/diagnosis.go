package query

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Diagnosis has the flags that explain and status share.
type Diagnosis struct {
	*Source
	Selector   string
	StuckAfter time.Duration
	format     output.Format
	watch      bool
}

// AddFlags declares the shared flags, including those of the Source.
func (d *Diagnosis) AddFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	d.Source.AddFlags(flags)
	d.AddBundleFlag(flags)
	d.format.AddFlagWithNames(flags)
	flags.StringVarP(&d.Selector, "selector", "l", "", "only the objects with these labels, such as app=db")
	flags.BoolVarP(&d.watch, "watch", "w", false, "keep looking, and print the answer again whenever it changes")
	config.DurationVar(flags, &d.StuckAfter, "stuck-after", config.DefaultStuckAfter,
		"how long a routine wait may last before it counts as stuck")
	cmd.MarkFlagsMutuallyExclusive("bundle", "selector")
	cmd.MarkFlagsMutuallyExclusive("bundle", "watch")
}

// ListSelected lists the objects that the selector matches. If there are several kinds, it skips those that the user is
// not permitted to list.
func (d *Diagnosis) ListSelected(ctx context.Context, kinds ...diagnosis.Kind) (all []diagnosis.Object, _ error) {
	selector, err := labels.Parse(d.Selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	namespace, err := d.Scope()
	if err != nil {
		return nil, err
	}
	api, err := d.Connect("")
	if err != nil {
		return nil, err
	}
	for _, kind := range kinds {
		found, err := facts.Names(ctx, api.Client, kind, namespace, selector)
		if err != nil && (len(kinds) == 1 || !apierrors.IsForbidden(err)) {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// Result is one diagnosis.
type Result struct {
	Answer output.Answer
	Stuck  bool
	// Summary has the parts of the answer that do not change with time alone. --watch prints the answer again
	// when Summary changes.
	Summary string
	// Missing has the errors of the named objects that could not be explained, if the user named several objects.
	Missing error
}

// Summarize returns a finding's part of a Summary.
func Summarize(f diagnosis.Finding) string {
	return fmt.Sprintln(f.Object, f.State, f.Reason, f.Cause, f.Next)
}

// Run prints one diagnosis. With --watch, it goes on to print each change until it is interrupted.
func (d *Diagnosis) Run(cmd *cobra.Command, diagnose func() (Result, error)) error {
	began := time.Now()
	result, err := diagnose()
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if !d.watch {
		return cmp.Or(d.format.PrintVerdict(out, result.Answer, result.Stuck && result.Missing == nil), result.Missing)
	}
	if err := d.format.Print(out, result.Answer); err != nil {
		return err
	}
	for printed := result.Summary; ; {
		select {
		case <-time.After(min(max(shortestInterval, slowdown*time.Since(began)), longestInterval)):
		case <-cmd.Context().Done():
			return nil
		}
		began = time.Now()
		result, err := diagnose()
		switch {
		case cmd.Context().Err() != nil: // The command was interrupted, and ends at the select above.
		case err != nil && err.Error() != printed:
			printed = err.Error()
			cmd.PrintErrln("moorage:", terminal.Printable(printed))
		case err == nil && result.Summary != printed:
			printed = result.Summary
			fmt.Fprint(out, d.format.Separator())
			if err := d.format.Print(out, result.Answer); err != nil {
				return err
			}
		}
	}
}

// To limit the load on the API server, --watch waits between diagnoses. It waits slowdown times as long as the last
// diagnosis took, but at least shortestInterval and at most longestInterval.
const (
	shortestInterval = 2 * time.Second
	longestInterval  = time.Minute
	slowdown         = 5
)
