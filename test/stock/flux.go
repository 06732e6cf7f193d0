package stock

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

// Flux keeps one set of manifests applied, with Flux's own library. It remembers the last revision, to prune from it.
type Flux struct {
	client    client.Client
	mu        sync.Mutex
	revisions *json.Encoder
	results   *json.Decoder
}

// StartFlux starts the program for a set that is named after the bed's namespace. It ends with the test.
func StartFlux(b *bed.Bed) *Flux {
	b.T().Helper()
	program, err := tools.Flux(b.T().Context())
	b.Must(err)
	cmd := exec.Command(program, b.Cluster.Kubeconfig, b.Namespace)
	stdin, revisions, inErr := os.Pipe()
	results, stdout, outErr := os.Pipe()
	b.Must(errors.Join(inErr, outErr))
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"HOME=" + b.Cluster.Dir}, stdin, stdout, os.Stderr
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(process.Run(cmd), stdin.Close(), stdout.Close()) }()
	b.T().Cleanup(func() {
		if err := errors.Join(revisions.Close(), <-ended, results.Close()); err != nil {
			b.T().Errorf("flux: %v", err)
		}
	})
	return &Flux{client: b.Client, revisions: json.NewEncoder(revisions), results: json.NewDecoder(results)}
}

// Reconcile applies a revision, and prunes what only the last one had. It returns a line for each object that it has
// changed, such as "StatefulSet/shop/db deleted".
func (f *Flux) Reconcile(revision ...client.Object) (changes []string, err error) {
	manifests := []*unstructured.Unstructured{}
	for _, obj := range revision {
		kind, kindErr := f.client.GroupVersionKindFor(obj)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
		if err := errors.Join(kindErr, err); err != nil {
			return nil, err
		}
		delete(fields, "status")
		manifest := &unstructured.Unstructured{Object: fields}
		manifest.SetGroupVersionKind(kind)
		manifests = append(manifests, manifest)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.revisions.Encode(manifests); err != nil {
		return nil, err
	}
	var result struct {
		Changes []string
		Error   string
	}
	if err := f.results.Decode(&result); err != nil {
		return nil, err
	}
	if result.Error != "" {
		return result.Changes, fmt.Errorf("flux: %s", result.Error)
	}
	return result.Changes, nil
}
