// Package bundle keeps the facts of a diagnosis in a zip file, for a bug report.
package bundle

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/internal/state"
)

const (
	version  = 1
	fileName = "facts.json"
	// maxSize is that of the file once it is unpacked.
	maxSize = 512 << 20
)

// content is the stored form. A list that may be null is so where it could not be read.
type content struct {
	Version int    `json:"version"`
	Moorage string `json:"moorage"`
	facts.Extent
	// Namespace is the one that the lists from Events on are of, or "" for all.
	Namespace string `json:"namespace,omitempty"`

	Pods        []*corev1.Pod                   `json:"pods"`
	Claims      []*corev1.PersistentVolumeClaim `json:"claims"`
	Volumes     []*corev1.PersistentVolume      `json:"volumes"`
	Nodes       []*corev1.Node                  `json:"nodes"`
	Attachments []*storagev1.VolumeAttachment   `json:"attachments"`
	Classes     []*storagev1.StorageClass       `json:"classes"`
	CSINodes    []*storagev1.CSINode            `json:"csiNodes"`
	Drivers     []*storagev1.CSIDriver          `json:"drivers"`
	ConfigMaps  []*corev1.ConfigMap             `json:"configMaps"`
	Leases      []storedLease                   `json:"leases"`

	Events          []corev1.Event        `json:"events"`
	Workloads       []facts.Workload      `json:"workloads"`
	Snapshots       []facts.Snapshot      `json:"snapshots"`
	SnapshotClasses []facts.SnapshotClass `json:"snapshotClasses"`
}

type storedLease struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Spec is null for one that does not exist.
	Spec *coordinationv1.LeaseSpec `json:"spec"`
}

// Write makes a new file, which only its owner can read. Moorage is the version of this program.
func Write(path string, f *facts.Facts, namespace, moorage string) (err error) {
	text, err := json.Marshal(collect(f, namespace, moorage))
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(file)
	entry, err := archive.CreateHeader(&zip.FileHeader{Name: fileName, Method: zip.Deflate, Modified: f.Now})
	if err == nil {
		_, err = entry.Write(maskJSON(text, false))
	}
	if err = errors.Join(err, archive.Close(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func collect(f *facts.Facts, namespace, moorage string) content {
	c := content{
		Version: version, Moorage: moorage, Namespace: namespace,
		Pods: cleaned(f.Pods), Claims: cleaned(f.Claims), Volumes: cleaned(f.Volumes), Nodes: cleaned(f.Nodes), Attachments: cleaned(f.Attachments),
		Classes: cleaned(f.Classes), CSINodes: cleaned(f.CSINodes), Drivers: cleaned(f.Drivers),
		ConfigMaps: slices.DeleteFunc(cleaned(f.ConfigMaps), isForeign),
		Workloads:  listed(&f.Workloads, namespace), Snapshots: listed(&f.Snapshots, namespace), Events: listed(&f.Events, namespace),
	}
	if len(c.Snapshots) > 0 && !f.Limited {
		c.SnapshotClasses = listed(&f.SnapshotClasses, "")
	}
	if namespace != "" && namespace != metav1.NamespaceDefault && !f.Limited { // The events of volumes and nodes are there.
		c.Events = append(c.Events, slices.DeleteFunc(f.Events.In(metav1.NamespaceDefault), func(e corev1.Event) bool { return e.InvolvedObject.Namespace != "" })...)
	}
	c.cleanLists()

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
			c.Leases = append(c.Leases, storedLease{key.Namespace, key.Name, &held.Spec})
		} else if known {
			c.Leases = append(c.Leases, storedLease{key.Namespace, key.Name, nil})
		}
	}
	c.Extent = f.Extent
	return c
}

func listed[T any](lazy *facts.Lazy[T], namespace string) []T {
	if !lazy.Known(namespace) {
		return nil
	}
	return append([]T{}, lazy.In(namespace)...)
}

// Read returns the facts as they were when the bundle was written.
func Read(path string) (*facts.Facts, error) {
	c, err := decode(path)
	if err != nil {
		return nil, fmt.Errorf("%s is no usable bundle: %w", path, err)
	}
	f := facts.Of(state.New(slices.Concat(objects(c.Pods), objects(c.Claims), objects(c.Volumes), objects(c.Nodes), objects(c.Attachments),
		objects(c.Classes), objects(c.CSINodes), objects(c.Drivers), objects(c.ConfigMaps))...), c.Extent)
	restore(&f.Events, "", c.Events)
	restore(&f.Workloads, c.Namespace, c.Workloads)
	restore(&f.Snapshots, c.Namespace, c.Snapshots)
	restore(&f.SnapshotClasses, "", c.SnapshotClasses)
	for _, held := range c.Leases {
		key := types.NamespacedName{Namespace: held.Namespace, Name: held.Name}
		if f.Leases[key] = nil; held.Spec != nil {
			f.Leases[key] = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Spec: *held.Spec}
		}
	}
	note := "this is a bundle, written at " + c.Now.UTC().Format(time.RFC3339)
	if c.Namespace != "" {
		note += fmt.Sprintf(", of namespace %q alone", c.Namespace)
	}
	f.Notes = append(f.Notes, note)
	return f, nil
}

func decode(path string) (c content, _ error) {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return c, err
	}
	defer archive.Close()
	i := slices.IndexFunc(archive.File, func(file *zip.File) bool { return file.Name == fileName })
	if i < 0 {
		return c, errors.New("it has no " + fileName)
	}
	if archive.File[i].UncompressedSize64 > maxSize {
		return c, fmt.Errorf("it unpacks to more than %d MiB", maxSize>>20)
	}
	file, err := archive.File[i].Open()
	if err != nil {
		return c, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil {
		return c, err
	}
	// A later format may not decode at all, so its version is what to report.
	err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &c)
	if c.Version != version && (err == nil || c.Version != 0) {
		return c, fmt.Errorf("it has format %d, and this moorage reads format %d", c.Version, version)
	}
	return c, err
}

func objects[T state.Pointer](items []T) (all []state.Object) {
	var null T
	for _, item := range items {
		if item != null {
			all = append(all, item)
		}
	}
	return all
}

func restore[T any](lazy *facts.Lazy[T], namespace string, items []T) {
	if items != nil {
		lazy.Set(namespace, items)
	}
}
