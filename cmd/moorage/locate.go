package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/cli/locate"
)

func (q *queryFlags) addOwnNamespace(flags *pflag.FlagSet) {
	flags.StringVar(&q.ownFlag, "moorage-namespace", "",
		"the namespace that Moorage runs in (default: found in the cluster, or else "+locate.Default+")")
}

// findMoorage sets q.own, for a command whose -n is the namespace of the user's objects.
func (q *queryFlags) findMoorage(ctx context.Context, purpose locate.Purpose) error {
	_, err := q.locate(ctx, locate.Request{Purpose: purpose, Flag: q.ownFlag})
	return err
}

// findMoorageWithHint sets q.own, for a command that names no object, so that -n can only mean Moorage's namespace.
func (q *queryFlags) findMoorageWithHint(ctx context.Context, request locate.Request) (locate.Result, error) {
	request.Flag, request.Hint = q.ownFlag, q.overrides.Context.Namespace
	return q.locate(ctx, request)
}

func (q *queryFlags) locate(ctx context.Context, request locate.Request) (locate.Result, error) {
	restConfig, err := q.restConfig()
	if err != nil {
		return locate.Result{}, err
	}
	found, err := locate.Find(ctx, restConfig, request)
	if found.Warning != "" {
		fmt.Fprintf(os.Stderr, "Warning: %s.\n", found.Warning)
	}
	q.own = found.Namespace
	return found, err
}
