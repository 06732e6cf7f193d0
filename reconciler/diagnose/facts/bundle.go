package facts

import (
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// ReadBundle returns the facts as they were when the bundle was written.
func ReadBundle(path string) (*Facts, error) {
	c, err := bundle.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%s is not a usable bundle: %w", path, err)
	}
	f := Of(cache.New(slices.Concat(objects(c.Pods), objects(c.Claims), objects(c.Volumes), objects(c.Nodes),
		objects(c.Attachments),
		objects(c.Classes), objects(c.CSINodes), objects(c.Drivers), objects(c.ConfigMaps))...), Extent(c.Extent))
	f.Samples = c.Samples
	restore(&f.Events, "", c.Events)
	restore(&f.Workloads, c.Namespace, workloadsIn(c))
	restore(&f.Snapshots, c.Namespace, c.Snapshots)
	restore(&f.SnapshotClasses, "", c.SnapshotClasses)
	for _, namespace := range c.Namespaces {
		f.Namespaces.Set(namespace.Name, []corev1.Namespace{namespace})
	}
	for _, held := range c.Leases {
		key := types.NamespacedName{Namespace: held.Namespace, Name: held.Name}
		f.Leases[key] = nil
		if held.Spec != nil {
			f.Leases[key] = &coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: *held.Spec,
			}
		}
	}
	note := "this is a bundle, written at " + c.Now.UTC().Format(time.RFC3339)
	if c.Namespace != "" {
		note += fmt.Sprintf(", of namespace %q alone", c.Namespace)
	}
	f.Notes = append(f.Notes, note)
	return f, nil
}

func objects[T cache.Pointer](items []T) (all []cache.Object) {
	var null T
	for _, item := range items {
		if item != null {
			all = append(all, item)
		}
	}
	return all
}

func restore[T any](lazy *Lazy[T], namespace string, items []T) {
	if items != nil {
		lazy.Set(namespace, items)
	}
}

// workloadsIn returns nil if the workloads could not be read.
func workloadsIn(c bundle.Content) []Workload {
	if c.Workloads == nil {
		return nil
	}
	workloads := make([]Workload, len(c.Workloads))
	for i, w := range c.Workloads {
		workloads[i] = Workload{
			diagnosis.Object{Kind: diagnosis.Kind(w.Kind), Namespace: w.Namespace, Name: w.Name}, w.WorkloadState,
		}
	}
	return workloads
}
