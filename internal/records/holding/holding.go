// Package holding is the stored form of a deleted claim. That form is a holding claim: a claim in Moorage's namespace
// that keeps the deleted claim's volume.
package holding

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

const (
	// Finalizer is the finalizer that keeps a deleted claim until its volume has passed to a holding claim.
	Finalizer = volume.UndeleteFinalizer
	// KeptFinalizer is the finalizer that keeps a holding claim, and so its volume, when Moorage's namespace is deleted.
	KeptFinalizer = volume.Prefix + "kept-volume"
	// AnnWindow is on a StorageClass, and overrides --undelete-window. With the value 0, the volumes of that class's
	// deleted claims are not kept.
	AnnWindow = volume.Prefix + "undelete-window"
	// AnnPurged is on a PV whose window moorage purge has ended, and holds the name of the holding claim.
	AnnPurged = volume.Prefix + "purged"
	// annRecord, on a holding claim, holds the saved form of the deleted claim and its undelete window.
	annRecord = volume.Prefix + "deleted-claim"
	// annPeers, on a holding claim, is the largest number of protected claims that the deleted claim's namespace is known
	// to have had at one time.
	annPeers = volume.Prefix + "claims-at-deletion"

	// annDescription is the standard Kubernetes annotation for a human-readable description.
	annDescription = "kubernetes.io/description"

	version = 1
)

var format = records.Format[Record]{Version: version}

// Record is what a holding claim stores about the deleted claim.
type Record struct {
	Version int              `json:"version"`
	Claim   savedclaim.Claim `json:"claim"`
	UID     types.UID        `json:"uid"`
	// Window is stored so that a later change of settings cannot shorten the window that an event has announced.
	Window metav1.Duration `json:"window"`
}

// Deleted is a deleted claim, and its holding claim.
type Deleted struct {
	Record
	Holding *corev1.PersistentVolumeClaim
}

// Name returns the name of the holding claim for a deleted claim's UID.
func Name(uid types.UID) string { return "deleted-" + string(uid) }

// New returns the holding claim for a claim's volume.
func New(
	own string, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, window time.Duration, peers int,
) *corev1.PersistentVolumeClaim {
	// Plain data always marshals.
	text, _ := json.Marshal(Record{
		Version: version, Claim: savedclaim.Of(claim), UID: claim.UID, Window: metav1.Duration{Duration: window},
	})
	holding := volume.ClaimFor(pv, own, Name(claim.UID))
	holding.Labels = map[string]string{volume.LabelDeletedFrom: claim.Namespace}
	holding.Annotations = map[string]string{annRecord: string(text), annPeers: strconv.Itoa(peers)}
	Protect(holding)
	return holding
}

// Protect adds the finalizer that lets a holding claim survive deletion. It also adds a description of how to release
// the volume, because Moorage cannot raise an event once its own namespace is deleted.
func Protect(holding *corev1.PersistentVolumeClaim) {
	controllerutil.AddFinalizer(holding, KeptFinalizer)
	metav1.SetMetaDataAnnotation(&holding.ObjectMeta, annDescription, "This claim keeps the volume of a deleted claim. "+
		"Run moorage undelete -A to list such claims, moorage undelete to restore one, or moorage purge to erase one. "+
		"Removing the finalizer "+KeptFinalizer+" from a deleted holding claim also erases the data.")
}

// Holds reports whether a holding claim is going to stay until its window ends.
func Holds(holding *corev1.PersistentVolumeClaim) bool {
	return holding.DeletionTimestamp == nil || controllerutil.ContainsFinalizer(holding, KeptFinalizer)
}

// Is reports whether a claim is a holding claim. Outside Moorage's namespace, anybody can write the label.
func Is(own string, claim *corev1.PersistentVolumeClaim) bool {
	return claim.Namespace == own && claim.Labels[volume.LabelDeletedFrom] != ""
}

// Of reads a holding claim.
func Of(holding *corev1.PersistentVolumeClaim) (Deleted, error) {
	d := Deleted{Holding: holding}
	if err := format.Decode("its annotation "+annRecord, holding.Annotations[annRecord], &d.Record); err != nil {
		return d, err
	}
	if Name(d.UID) != holding.Name || d.Window.Duration <= 0 {
		return d, errors.New("its annotation " + annRecord + " is another claim's, or has no window")
	}
	return d, nil
}

// Until returns the end of the undelete window.
func (d Deleted) Until() time.Time { return d.Holding.CreationTimestamp.Add(d.Window.Duration) }

// Command returns the command that restores the claim. Kubernetes names need no shell quoting.
func (d Deleted) Command() string {
	return fmt.Sprintf("moorage undelete pvc/%s -n %s", d.Claim.Name, d.Claim.Namespace)
}

// PurgeCommand returns the command that ends the undelete window now. The command names the volume, so that it can
// never erase a later claim of the same name.
func (d Deleted) PurgeCommand() string {
	return fmt.Sprintf("moorage purge pvc/%s -n %s --volume %s",
		d.Claim.Name, d.Claim.Namespace, d.Holding.Spec.VolumeName)
}

// ActiveClaims returns the holding claims that keep volumes deleted from a namespace, oldest first. The namespace ""
// means all namespaces. own is Moorage's namespace.
func ActiveClaims(c *cache.Cluster, own, namespace string) []*corev1.PersistentVolumeClaim {
	claims := c.ClaimsDeletedFrom(namespace)
	if namespace == "" {
		claims = c.ClaimsIn(own)
	}
	claims = slices.DeleteFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return !isActive(c, own, claim) })
	slices.SortStableFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return claims
}

func isActive(c *cache.Cluster, own string, claim *corev1.PersistentVolumeClaim) bool {
	return Is(own, claim) && Holds(claim) && volume.Paired(claim, c.Volumes.Get("", claim.Spec.VolumeName))
}

// List returns the decoded records of the holding claims that ActiveClaims returns. If name is not "", it returns only
// the deleted claims of that name.
func List(c *cache.Cluster, own, namespace, name string) (all []Deleted) {
	for _, claim := range ActiveClaims(c, own, namespace) {
		if d, err := Of(claim); err == nil && (name == "" || d.Claim.Name == name) {
			all = append(all, d)
		}
	}
	return all
}

// Redact removes the deleted claim's annotations from a holding claim's record, for a bug report.
func Redact(holding *corev1.PersistentVolumeClaim) {
	d, err := Of(holding)
	delete(holding.Annotations, annRecord)
	if err == nil {
		d.Claim.Annotations = nil
		text, _ := json.Marshal(d.Record) // Plain data always marshals.
		holding.Annotations[annRecord] = string(text)
	}
}
