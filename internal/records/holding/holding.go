// Package holding is the stored form of a deleted claim: a holding claim in Moorage's namespace, which keeps its
// volume.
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
	// Finalizer is the finalizer that keeps a deleted claim until a holding claim has its volume.
	Finalizer = volume.Prefix + "undelete"
	// KeptFinalizer is the finalizer that keeps a holding claim, and so its volume, when Moorage's namespace is deleted.
	KeptFinalizer = volume.Prefix + "kept-volume"
	// AnnWindow is on a StorageClass, and overrides --undelete-window. With 0, its claims are not kept.
	AnnWindow = volume.Prefix + "undelete-window"
	// annRecord, on a holding claim, has the deleted claim and its window.
	annRecord = volume.Prefix + "deleted-claim"
	// annPeers, on a holding claim, is the most protected claims that the namespace is known to have had at once.
	annPeers = volume.Prefix + "claims-at-deletion"

	// annDescription is the key that Kubernetes has for a note to people.
	annDescription = "kubernetes.io/description"

	version = 1
)

var format = records.Format[Record]{Version: version}

// Record is what a holding claim says of the deleted one.
type Record struct {
	Version int              `json:"version"`
	Claim   savedclaim.Claim `json:"claim"`
	UID     types.UID        `json:"uid"`
	// Window is stored, so that no change of a setting cuts short what an event has promised.
	Window metav1.Duration `json:"window"`
}

// Deleted is a deleted claim, and its holding claim.
type Deleted struct {
	Record
	Holding *corev1.PersistentVolumeClaim
}

// Name is that of the holding claim for a claim's UID.
func Name(uid types.UID) string { return "deleted-" + string(uid) }

// New returns the holding claim for a claim's volume.
func New(
	own string, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, window time.Duration, peers int,
) *corev1.PersistentVolumeClaim {
	// Plain data.
	text, _ := json.Marshal(Record{
		Version: version, Claim: savedclaim.Of(claim), UID: claim.UID, Window: metav1.Duration{Duration: window},
	})
	holding := volume.ClaimFor(pv, own, Name(claim.UID))
	holding.Labels = map[string]string{volume.LabelDeletedFrom: claim.Namespace}
	holding.Annotations = map[string]string{annRecord: string(text), annPeers: strconv.Itoa(peers)}
	Protect(holding)
	return holding
}

// Protect makes a holding claim outlast a deletion. No Moorage is left to raise an event once its namespace is deleted,
// so the claim itself says how to end the hold.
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

// Until is the end of the window.
func (d Deleted) Until() time.Time { return d.Holding.CreationTimestamp.Add(d.Window.Duration) }

// Command brings the claim back. Kubernetes' names need no quoting.
func (d Deleted) Command() string {
	return fmt.Sprintf("moorage undelete pvc/%s -n %s", d.Claim.Name, d.Claim.Namespace)
}

// PurgeCommand ends the window now. It names the volume, so that it can never erase a later claim of the same name.
func (d Deleted) PurgeCommand() string {
	return fmt.Sprintf("moorage purge pvc/%s -n %s --volume %s",
		d.Claim.Name, d.Claim.Namespace, d.Holding.Spec.VolumeName)
}

// Keeping returns the holding claims that have a volume of a namespace, or with "" of any, the oldest first.
func Keeping(c *cache.Cluster, own, namespace string) []*corev1.PersistentVolumeClaim {
	claims := c.ClaimsDeletedFrom(namespace)
	if namespace == "" {
		claims = c.ClaimsIn(own)
	}
	claims = slices.DeleteFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool {
		return !Is(own, claim) || !Holds(claim) || !volume.Paired(claim, c.Volumes.Get("", claim.Spec.VolumeName))
	})
	slices.SortStableFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return claims
}

// List is Keeping, read. With a name, it has only the deleted claims of that name.
func List(c *cache.Cluster, own, namespace, name string) (all []Deleted) {
	for _, claim := range Keeping(c, own, namespace) {
		if d, err := Of(claim); err == nil && (name == "" || d.Claim.Name == name) {
			all = append(all, d)
		}
	}
	return all
}

// Redact takes the deleted claim's own annotations out of a holding claim's record, for a bug report.
func Redact(holding *corev1.PersistentVolumeClaim) {
	d, err := Of(holding)
	delete(holding.Annotations, annRecord)
	if err == nil {
		d.Claim.Annotations = nil
		text, _ := json.Marshal(d.Record) // Plain data.
		holding.Annotations[annRecord] = string(text)
	}
}
