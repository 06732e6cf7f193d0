package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/internal/cli/bundle"
	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/cli/locate"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/internal/state"
)

// exitStuck tells something that is stuck apart from an error of the command, which is 1.
const exitStuck exitStatus = 2

type format string

const (
	asText format = "text"
	asWide format = "wide"
	asJSON format = "json"
	asYAML format = "yaml"
)

// queryFlags is the flags of a command that looks at a cluster and prints what it finds.
type queryFlags struct {
	connection
	// ownFlag is --moorage-namespace, and own is Moorage's namespace once findMoorage has run.
	ownFlag, own string
	format       format
}

func (q *queryFlags) addFlags(flags *pflag.FlagSet) {
	q.connection.addFlags(flags)
	q.addOwnNamespace(flags)
	flags.VarP(config.OneOf(&q.format, asText, asWide, asJSON, asYAML), "output", "o", "the form of the answer")
}

type answer interface{ Text(diagnosis.Style) string }

func (q *queryFlags) print(cmd *cobra.Command, found answer, stuck bool) (err error) {
	var text []byte
	switch out := cmd.OutOrStdout(); q.format {
	case asJSON:
		text, err = json.MarshalIndent(found, "", "  ")
		text = append(text, '\n')
	case asYAML:
		text, err = yaml.Marshal(found)
	default:
		file, isFile := out.(*os.File)
		colour := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		text = []byte(found.Text(diagnosis.Style{Colour: colour, Wide: q.format == asWide}))
	}
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	if err == nil && stuck {
		return exitStuck
	}
	return err
}

// factFlags is the flags of a command that answers from facts, which may come from a bundle.
type factFlags struct {
	queryFlags
	bundle string
	all    bool
}

func (q *factFlags) addFlags(flags *pflag.FlagSet) {
	q.queryFlags.addFlags(flags)
	flags.StringVar(&q.bundle, "bundle", "", "read this archive of moorage bundle, and no cluster")
}

func (q *factFlags) addAllNamespaces(flags *pflag.FlagSet) {
	flags.BoolVarP(&q.all, "all-namespaces", "A", false, "look at the whole cluster")
}

// scope is the namespace to look at, or "" for all. A bundle is read with no kubeconfig.
func (q *factFlags) scope() (string, error) {
	switch {
	case q.all:
		return "", nil
	case q.bundle != "":
		return cmp.Or(q.overrides.Context.Namespace, metav1.NamespaceDefault), nil
	default:
		return q.namespace()
	}
}

// load puts the subjects in the namespace too.
func (q *factFlags) load(ctx context.Context, namespace string, subjects ...diagnosis.Object) (*facts.Facts, error) {
	for i := range subjects {
		if subjects[i].Kind.Namespaced() {
			subjects[i].Namespace = cmp.Or(subjects[i].Namespace, namespace)
		}
	}
	if q.bundle != "" {
		known, err := bundle.Read(q.bundle)
		if needed := len(subjects) == 0 || subjects[0].Kind.Namespaced(); err == nil && needed && namespace != "" && !known.Sees(namespace) {
			return nil, fmt.Errorf("%s has nothing of namespace %q: name one of %q with -n", q.bundle, namespace, known.Only)
		}
		return known, err
	}
	if q.own == "" { // --watch looks for it only once.
		if err := q.findMoorage(ctx, locate.Read); err != nil {
			return nil, err
		}
	}
	restConfig, err := q.restConfig()
	if err != nil {
		return nil, err
	}
	api, err := state.Connect(restConfig, q.own)
	if err != nil {
		return nil, err
	}
	return facts.Load(ctx, api, q.own, namespace, subjects...)
}

// diagnosisFlags is the flags that explain and status share.
type diagnosisFlags struct {
	factFlags
	selector   string
	watch      bool
	stuckAfter time.Duration
}

func (q *diagnosisFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	q.factFlags.addFlags(flags)
	flags.StringVarP(&q.selector, "selector", "l", "", "only the objects with these labels, such as app=db")
	flags.BoolVarP(&q.watch, "watch", "w", false, "keep looking, and print the answer again whenever it changes")
	config.DurationVar(flags, &q.stuckAfter, "stuck-after", config.DefaultStuckAfter, "how long a routine wait may last before it counts as stuck")
	cmd.MarkFlagsMutuallyExclusive("bundle", "selector")
	cmd.MarkFlagsMutuallyExclusive("bundle", "watch")
}

// matching lists what the selector picks. A kind that the user may not list is left out, unless it is the only one.
func (q *diagnosisFlags) matching(ctx context.Context, namespace string, kinds ...diagnosis.Kind) (all []diagnosis.Object, _ error) {
	selector, err := labels.Parse(q.selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	api, err := q.api()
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

// look is one answer. Gist is all of it that does not change with time alone.
type look struct {
	answer
	stuck bool
	gist  string
	// missing is about those of several names that have no answer.
	missing error
}

func gistOf(f diagnosis.Finding) string {
	return fmt.Sprintln(f.Object, f.State, f.Reason, f.Cause, f.Next)
}

// leastPause is that between two looks of a watch. A slow look is followed by five times its length, to spare the API server.
const leastPause = 2 * time.Second

// run prints one look, or under --watch each that differs from the last, until it is interrupted.
func (q *diagnosisFlags) run(cmd *cobra.Command, take func(context.Context) (look, error)) error {
	ctx, last := cmd.Context(), ""
	for first := true; ; first = false {
		began := time.Now()
		found, err := take(ctx)
		switch {
		case !first && ctx.Err() != nil: // It was interrupted, and ends below.
		case err != nil && first:
			return err
		case !q.watch:
			return cmp.Or(q.print(cmd, found.answer, found.stuck && found.missing == nil), found.missing)
		case err != nil && err.Error() != last:
			last = err.Error()
			cmd.PrintErrln("moorage:", diagnosis.Printable(last))
		case err == nil && (first || found.gist != last):
			if last = found.gist; !first && q.format != asJSON {
				fmt.Fprintln(cmd.OutOrStdout(), "---")
			}
			if err := q.print(cmd, found.answer, false); err != nil {
				return err
			}
		}
		select {
		case <-time.After(max(leastPause, 5*time.Since(began))):
		case <-ctx.Done():
			return nil
		}
	}
}
