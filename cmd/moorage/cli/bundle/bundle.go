// Package bundle is moorage bundle. It collects the facts behind a diagnosis, and removes secrets from them.
package bundle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func writeBundle(path string, f *facts.Facts, namespace string) error {
	mask := func(text []byte) []byte { return maskJSON(text, false) }
	return bundle.Write(path, collect(f, namespace), mask)
}

func collect(f *facts.Facts, namespace string) bundle.Content {
	c := bundle.Content{
		Moorage: buildinfo.Version(), Namespace: namespace,
		Pods: cleaned(f.Pods), Claims: cleaned(f.Claims), Volumes: cleaned(f.Volumes), Nodes: cleaned(f.Nodes),
		Attachments: cleaned(f.Attachments),
		Classes:     cleaned(f.Classes), CSINodes: cleaned(f.CSINodes), Drivers: cleaned(f.Drivers),
		ConfigMaps: slices.DeleteFunc(cleaned(f.ConfigMaps), isForeign),
		Workloads:  storedWorkloads(listed(&f.Workloads, namespace)), Snapshots: listed(&f.Snapshots, namespace),
		Events: listed(&f.Events, namespace),
	}
	if len(c.Snapshots) > 0 && !f.Limited {
		c.SnapshotClasses = listed(&f.SnapshotClasses, "")
	}
	if namespace != "" && namespace != metav1.NamespaceDefault && !f.Limited {
		// The events of volumes and nodes are there.
		c.Events = append(c.Events, slices.DeleteFunc(f.Events.In(metav1.NamespaceDefault),
			func(e corev1.Event) bool { return e.InvolvedObject.Namespace != "" })...)
	}
	cleanLists(&c)

	keys := []types.NamespacedName{f.LeaderLease()}
	for _, driver := range f.CloudDrivers() {
		for _, duty := range []config.Duty{config.Provision, config.Attach} {
			keys = append(keys, f.Settings.SidecarLease(duty, driver))
			if rival := f.RivalLease(duty, driver); rival != nil {
				keys = append(keys, types.NamespacedName{Namespace: rival.Namespace, Name: rival.Name})
			}
		}
	}
	for _, key := range keys {
		if held, known := f.Lease(key); held != nil {
			c.Leases = append(c.Leases, bundle.Lease{Namespace: key.Namespace, Name: key.Name, Spec: &held.Spec})
		} else if known {
			c.Leases = append(c.Leases, bundle.Lease{Namespace: key.Namespace, Name: key.Name, Spec: nil})
		}
	}
	c.Extent = bundle.Extent(f.Extent)
	return c
}

func listed[T any](lazy *facts.Lazy[T], namespace string) []T {
	if !lazy.Known(namespace) {
		return nil
	}
	return append([]T{}, lazy.In(namespace)...)
}

// storedWorkloads keeps nil, which says that the workloads could not be read.
func storedWorkloads(workloads []facts.Workload) []bundle.Workload {
	if workloads == nil {
		return nil
	}
	stored := make([]bundle.Workload, len(workloads))
	for i, w := range workloads {
		stored[i] = bundle.Workload{
			Kind: string(w.Kind), Namespace: w.Namespace, Name: w.Name, WorkloadState: w.WorkloadState,
		}
	}
	return stored
}
