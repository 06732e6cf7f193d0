// Package bundle is the stored form of the facts behind a diagnosis: a zip file for a bug report.
package bundle

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/records/usage"
)

const (
	version  = 1
	fileName = "facts.json"
	// maxSize limits the unpacked size of the file.
	maxSize = 512 << 20
)

var format = records.Format[Content]{Version: version}

// Content is the only file in the archive. Events and the lists after it are null if they could not be read.
type Content struct {
	Version int    `json:"version"`
	Moorage string `json:"moorage"`
	Extent
	// Namespace is the namespace that Events and the lists after it were read from, or "" for all namespaces.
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
	Leases      []Lease                         `json:"leases"`

	Events          []corev1.Event                   `json:"events"`
	Workloads       []Workload                       `json:"workloads"`
	Snapshots       []snapshotv1.VolumeSnapshot      `json:"snapshots"`
	SnapshotClasses []snapshotv1.VolumeSnapshotClass `json:"snapshotClasses"`
	// Namespaces has only those that the diagnosis needed. The others are unknown.
	Namespaces []corev1.Namespace `json:"namespaces,omitempty"`
	// Samples has the usage that kubelets reported for the claims that had no current record, by the claim's UID.
	Samples map[types.UID]usage.Figures `json:"samples,omitempty"`
}

// Lease is the result of looking up one Lease.
type Lease struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Spec is null if the Lease does not exist.
	Spec *coordinationv1.LeaseSpec `json:"spec"`
}

// Extent says when the facts were read, and what they cover.
type Extent struct {
	Now time.Time `json:"at"`
	// Own is Moorage's namespace.
	Own string `json:"moorageNamespace"`
	// Only lists the namespaces whose claims were read. It is empty if all namespaces were read.
	Only []string `json:"only,omitempty"`
	// Limited says that volumes, nodes and the kinds of storage.k8s.io could not be read.
	Limited        bool `json:"limited,omitempty"`
	SettingsUnread bool `json:"settingsUnread,omitempty"`
	// SeesDeleted says that the holding claims were read, though Moorage's namespace is not among Only.
	SeesDeleted bool `json:"seesDeleted,omitempty"`
	// Notes say what could not be read.
	Notes []string `json:"notes,omitempty"`
}

// Workload is a StatefulSet, a Deployment or a Job.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	WorkloadState
}

// WorkloadState is the part of a workload that matters for its storage.
type WorkloadState struct {
	UID types.UID `json:"uid"`
	// Changed is when the workload was last written to.
	Changed time.Time `json:"changed"`
	// Wanted is the number of pods that the workload should have now. Present counts the pods that exist, and Ready counts
	// those that are ready.
	Wanted  int32 `json:"wanted"`
	Present int32 `json:"present"`
	Ready   int32 `json:"ready"`
	// Resting says why the workload is not expected to create a pod, for example because it is paused. Failure is its
	// controller's message about a pod that could not be created.
	Resting string `json:"resting,omitempty"`
	Failure string `json:"failure,omitempty"`
	// Retrying is set for a Job that may be in its back-off, InOrder for a StatefulSet that starts one pod at a time, and
	// Surges for a Deployment that starts a new pod before it stops the old one.
	Retrying bool `json:"retrying,omitempty"`
	InOrder  bool `json:"inOrder,omitempty"`
	Surges   bool `json:"surges,omitempty"`

	HasVolumes bool `json:"hasVolumes,omitempty"`
	// Claims are the claims that every pod of the workload names. A StatefulSet also creates a claim from each of
	// ClaimTemplates for each ordinal, starting at FirstOrdinal.
	Claims         []string `json:"claims,omitempty"`
	ClaimTemplates []string `json:"claimTemplates,omitempty"`
	FirstOrdinal   int32    `json:"firstOrdinal,omitempty"`
	// BadSizes says what is wrong with a StatefulSet's annotation moorage.dev/size, if anything is.
	BadSizes string `json:"badSizes,omitempty"`
}

// Write creates a new archive that only its owner can read. mask receives the JSON and returns it without secrets.
func Write(path string, c Content, mask func([]byte) []byte) error {
	c.Version = version
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(file)
	entry, err := archive.CreateHeader(&zip.FileHeader{Name: fileName, Method: zip.Deflate, Modified: c.Now})
	if err == nil {
		_, err = entry.Write(mask(text))
	}
	err = errors.Join(err, archive.Close(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Read opens an archive.
func Read(path string) (c Content, _ error) {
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
	// With its full size from the start, the buffer is never copied. The reader fails if the entry is any larger.
	text := bytes.NewBuffer(make([]byte, 0, archive.File[i].UncompressedSize64+bytes.MinRead))
	if _, err := text.ReadFrom(file); err != nil {
		return c, err
	}
	if _, err := estimateMemory(text.Bytes()); err != nil {
		return c, err
	}
	err = format.DecodeBytes("it", text.Bytes(), &c)
	return c, err
}
