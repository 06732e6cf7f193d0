// Command flux reconciles one set of manifests with Flux's own library, in the steps that kustomize-controller takes.
// Its arguments are a kubeconfig and the name of the set.
//
// It reads revisions of the set from standard input, each a JSON array of objects. It applies each revision, prunes the
// objects that only the previous revision had, and prints a line of JSON with the result.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"slices"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/cli-utils/pkg/object"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	ownNamespace = "flux-system"
	group        = "kustomize.toolkit.fluxcd.io"
)

type result struct {
	// Changes has a line for each object that was created, configured or deleted.
	Changes []string
	Error   string
}

type reconciler struct {
	manager *ssa.ResourceManager
	name    string
	// inventory is the last revision that was applied.
	inventory []*unstructured.Unstructured
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: flux KUBECONFIG NAME")
	}
	if err := serve(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, kubeconfig, name string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	c, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	owner := ssa.Owner{Field: "kustomize-controller", Group: group}
	poller := polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{})
	r := reconciler{manager: ssa.NewResourceManager(c, poller, owner), name: name}

	revisions, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var revision []*unstructured.Unstructured
		if err := revisions.Decode(&revision); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var answer result
		entries, err := r.reconcile(ctx, revision)
		if err != nil {
			answer.Error = err.Error()
		}
		for _, entry := range entries {
			if entry.Action != ssa.UnchangedAction {
				answer.Changes = append(answer.Changes, entry.String())
			}
		}
		if err := results.Encode(answer); err != nil {
			return err
		}
	}
}

func (r *reconciler) reconcile(
	ctx context.Context, revision []*unstructured.Unstructured,
) ([]ssa.ChangeSetEntry, error) {
	if err := normalize.UnstructuredList(revision); err != nil {
		return nil, err
	}
	r.manager.SetOwnerLabels(revision, r.name, ownNamespace)
	options := ssa.DefaultApplyOptions()
	options.ExclusionSelector = map[string]string{group + "/reconcile": "disabled", group + "/ssa": "Ignore"}
	options.IfNotPresentSelector = map[string]string{group + "/ssa": "IfNotPresent"}
	options.ForceSelector = map[string]string{group + "/force": "enabled"}
	// Flux takes over the fields that somebody has set with kubectl, and so removes them.
	options.Cleanup.FieldManagers = []ssa.FieldManager{
		{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationApply},
		{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationUpdate},
		{Name: "before-first-apply", OperationType: metav1.ManagedFieldsOperationUpdate},
	}
	applied, err := r.manager.ApplyAllStaged(ctx, revision, options)
	if err != nil {
		return nil, err
	}

	wanted := applied.ToObjMetadataSet()
	stale := slices.DeleteFunc(slices.Clone(r.inventory),
		func(obj *unstructured.Unstructured) bool {
			return wanted.Contains(object.UnstructuredToObjMetadata(obj))
		})
	pruned, err := r.manager.DeleteAll(ctx, stale, ssa.DeleteOptions{
		PropagationPolicy: metav1.DeletePropagationBackground, Inclusions: r.manager.GetOwnerLabels(r.name, ownNamespace),
		Exclusions: map[string]string{group + "/prune": "disabled"},
	})
	if err != nil {
		return applied.Entries, err
	}
	r.inventory = revision
	return append(applied.Entries, pruned.Entries...), nil
}
