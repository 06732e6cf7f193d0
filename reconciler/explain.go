package reconciler

import (
	"context"

	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/explain"
)

// Explain says why an object's volumes are where they are. It only reads, and needs no running Moorage. Own is Moorage's namespace.
func Explain(ctx context.Context, config *rest.Config, own string, subject diagnosis.Object) (diagnosis.Report, error) {
	known, err := load(ctx, config, own, subject.Namespace, subject)
	if err != nil {
		return diagnosis.Report{}, err
	}
	report, err := explain.New(known).Explain(subject)
	explain.CompleteReport(&report)
	return report, err
}

// Status says, in the same way, who does each duty, and what is stuck in a namespace or, with "", in the cluster.
func Status(ctx context.Context, config *rest.Config, own, namespace string) (diagnosis.Status, error) {
	known, err := load(ctx, config, own, namespace)
	if err != nil {
		return diagnosis.Status{}, err
	}
	status := explain.New(known).Status(namespace)
	explain.CompleteStatus(&status)
	return status, nil
}

func load(ctx context.Context, config *rest.Config, own, namespace string, subjects ...diagnosis.Object) (*facts.Facts, error) {
	if known := facts.FromContext(ctx); known != nil {
		return known, nil
	}
	api, err := state.Connect(config, own)
	if err != nil {
		return nil, err
	}
	return facts.Load(ctx, api, own, namespace, subjects...)
}
