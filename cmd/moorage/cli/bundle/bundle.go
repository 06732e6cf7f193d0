// Package bundle implements "moorage bundle". It collects the facts behind a diagnosis, and removes secrets from them.
package bundle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/cmd/moorage/cli/internal/buildinfo"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func writeBundle(path string, f *facts.Facts, namespace string) error {
	mask := func(text []byte) []byte { return maskJSON(text, false) }
	return bundle.Write(path, collectContent(f, namespace), mask)
}

func collectContent(f *facts.Facts, namespace string) bundle.Content {
	c := bundle.Content{
		Moorage:     buildinfo.Version(),
		Namespace:   namespace,
		Pods:        listCleaned(f.Pods),
		Claims:      listCleaned(f.Claims),
		Volumes:     listCleaned(f.Volumes),
		Nodes:       listCleaned(f.Nodes),
		Attachments: listCleaned(f.Attachments),
		Classes:     listCleaned(f.Classes),
		CSINodes:    listCleaned(f.CSINodes),
		Drivers:     listCleaned(f.Drivers),
		ConfigMaps:  slices.DeleteFunc(listCleaned(f.ConfigMaps), isForeign),
		Workloads:   storedWorkloads(listIfReadable(&f.Workloads, namespace)),
		Snapshots:   listIfReadable(&f.Snapshots, namespace),
		Events:      listIfReadable(&f.Events, namespace),
	}
	// The checks read the other kinds when they need them, so run the checks, and store what they have read.
	f.Details = nil
	explainer := diagnose.New(f)
	f.AskKubelets(explainer.ClaimsOfStatus(namespace))
	explainer.Status(namespace)
	c.Samples = f.Samples
	c.SnapshotClasses, c.Namespaces = f.SnapshotClasses.Loaded(), f.Namespaces.Loaded()
	if namespace != "" && namespace != metav1.NamespaceDefault && !f.Limited {
		// Events about PVs and nodes are stored in the default namespace.
		isNamespaced := func(e corev1.Event) bool { return e.InvolvedObject.Namespace != "" }
		c.Events = append(c.Events, slices.DeleteFunc(f.Events.In(metav1.NamespaceDefault), isNamespaced)...)
	}
	cleanEventsAndSnapshots(&c)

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

// listIfReadable returns nil if the objects could not be read, and an empty slice if there are none.
func listIfReadable[T any](lazy *facts.Lazy[T], namespace string) []T {
	if !lazy.Known(namespace) {
		return nil
	}
	return append([]T{}, lazy.In(namespace)...)
}

// storedWorkloads converts workloads to the bundle's format. It preserves nil, which means that the
// workloads could not be read.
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
