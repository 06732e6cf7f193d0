// Package operation plans and runs an undelete or a move of whole workloads.
//
// It selects the claims, groups them, and makes every check before the first write. It then records the operation on
// all PVs, and runs each group through rebind.Next, in turns.
package operation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/rebind"
)

// Options are what a command gives an operation, apart from its Request.
type Options struct {
	// API must cache the ConfigMaps of Own, which is Moorage's namespace. It needs no watch.
	API *cache.API
	Own string
	// Gate holds and records the destructive steps. It may be nil.
	Gate engine.Gate
	// Out gets the plan, and then the progress.
	Out io.Writer

	rebind.Permissions
	DryRun bool
	// ExpectNode says that an autoscaler adds a node wherever a pod needs one.
	ExpectNode bool
	// NoWait skips the check that the pods can run afterwards, and the wait for the last of them.
	NoWait bool
	// Timeout is how long pods may take to become Ready, and a disruption budget to allow the next replica's eviction.
	Timeout time.Duration

	// NewID, if set, replaces the source of random IDs. Only the simulation sets it.
	NewID func() string
}

// Selection says which claims an operation is for. A claim is selected if any field but Namespace matches it.
type Selection struct {
	// Namespace is "" only for all namespaces, with Goal.FromZone.
	Namespace                         string
	Claims, StatefulSets, Deployments []string
	Labels                            labels.Selector
	All                               bool
}

// Request says what to do.
type Request struct {
	Kind moving.Kind
	Selection
	// To is another name for the one selected claim.
	To   types.NamespacedName
	Goal moving.Goal
	// Volumes choose among deleted claims that had the same name.
	Volumes []string
	// KeepFinished limits an undo to the claims whose move has not finished.
	KeepFinished bool
	// UndeleteOnly limits an undo to an undelete that has not finished.
	UndeleteOnly bool
}

// Result describes what an operation has finished, even if another part of it has failed.
type Result struct {
	Settings *config.Run
	// Renamed lists the PVs whose disk was created for a claim of another name.
	Renamed []*corev1.PersistentVolume
}

// Run checks an operation and carries it out, or carries on with one that was interrupted.
func Run(ctx context.Context, o Options, r Request) (Result, error) {
	p := newPlanner(ctx, o, r)
	err := p.makePlan()
	switch {
	case err != nil:
		return Result{}, err
	case len(p.workloads) == 0:
	case o.DryRun:
		p.showPlan()
		p.say("This was a dry run. Nothing was changed.")
	default:
		p.showPlan()
		err = newRunner(p).carryOut()
	}
	return Result{Settings: p.settings, Renamed: p.renamed}, errors.Join(append(p.leftOut, err)...)
}

func (o Options) say(format string, args ...any) {
	fmt.Fprintln(o.Out, terminal.Printable(fmt.Sprintf(format, args...)))
}

func (o Options) newID() string {
	if o.NewID != nil {
		return o.NewID()
	}
	return rand.String(8)
}

// narrows reports whether the selection leaves out any claim of its namespace.
func (s Selection) narrows() bool {
	return len(s.Claims)+len(s.StatefulSets)+len(s.Deployments) > 0 || s.Labels != nil
}

// objects returns the arguments that select the claims.
func (r Request) objects() string {
	var words []string
	for kind, names := range map[string][]string{"pvc/": r.Claims, "sts/": r.StatefulSets, "deploy/": r.Deployments} {
		for _, name := range names {
			words = append(words, kind+name)
		}
	}
	slices.Sort(words)
	if r.All {
		words = append(words, "--all")
	}
	if r.Labels != nil {
		words = append(words, "-l", terminal.ShellWord(r.Labels.String()))
	}
	if r.Goal.FromZone != "" {
		words = append(words, "--from-zone", terminal.ShellWord(string(r.Goal.FromZone)))
	}
	if r.Namespace != "" {
		words = append(words, "-n", r.Namespace)
	}
	return strings.Join(words, " ")
}

// command returns the command line for a request, with these further flags.
func (o Options) command(r Request, more ...string) string {
	verb := "move"
	if r.Kind == moving.Undelete || r.UndeleteOnly {
		verb = "undelete"
	}
	words := []string{"moorage", verb, r.objects()}
	add := func(flag, value string) {
		if value != "" {
			words = append(words, flag, terminal.ShellWord(value))
		}
	}
	add("--to-zone", string(r.Goal.Zone))
	add("--to-class", r.Goal.Class)
	add("--snapshot-class", r.Goal.SnapshotClass)
	if r.To.Name != "" {
		add("--to", r.To.String())
	}
	for _, name := range r.Volumes {
		add("--volume", name)
	}
	for _, flag := range []struct {
		name string
		set  bool
	}{
		{"--to-csi", r.Goal.CSI}, {"--undo", r.Kind == moving.Undo && !r.KeepFinished}, {"--abandon", r.KeepFinished},
		{flagReplace, o.Replace}, {flagEvict, o.Evict}, {flagDisableEviction, o.DisableEviction},
		{flagExpectNode, o.ExpectNode}, {flagNoWait, o.NoWait},
	} {
		if flag.set || slices.Contains(more, flag.name) {
			words = append(words, flag.name)
		}
	}
	return strings.Join(words, " ")
}

// The flags that a refusal can ask for.
const (
	flagReplace         = "--replace"
	flagEvict           = "--evict"
	flagDisableEviction = "--disable-eviction"
	flagExpectNode      = "--expect-node"
	flagNoWait          = "--no-wait"
)
