package operation

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// Keeper is what keeps a deleted claim's data.
type Keeper string

// The keepers.
const (
	// Window is a holding claim, until the end of the undelete window.
	Window Keeper = "window"
	// Policy is the reclaim policy Retain.
	Policy Keeper = "retain"
	// Pods means that the claim is still Terminating. Unless the duty undelete keeps it, its data goes with its last pod.
	Pods Keeper = "terminating"
	// Unfinished is the record of an undelete that has not finished.
	Unfinished Keeper = "unfinished"
)

// Deleted is a deleted claim that can be restored.
type Deleted struct {
	moving.Owner
	Volume *corev1.PersistentVolume
	KeptBy Keeper
	At     time.Time
	// Until is the end of the Window.
	Until time.Time

	holdingClaim *corev1.PersistentVolumeClaim
	// saved says that Owner has the claim's own labels, and was not derived from the PV.
	saved bool
	// setAside says that a move or an undelete took the PV from its claim. It is restored only if it is named.
	setAside bool
}

// ListDeleted returns the deleted claims of a namespace, or of all namespaces if that is "", the oldest first.
func ListDeleted(ctx context.Context, api *cache.API, own, namespace string) ([]Deleted, error) {
	err := api.Read(ctx, cache.Live{}, cache.Ref{Kind: cache.Volume}, cache.Ref{Kind: cache.Claim, Namespace: namespace})
	if err == nil {
		err = api.Read(ctx, cache.Live{}, remainingReads(api.Cluster, own, namespace)...)
	}
	return slices.DeleteFunc(findDeleted(api.Cluster, own, namespace), func(d Deleted) bool { return d.setAside }), err
}

// remainingReads returns what findDeleted needs after a list of the PVs, and then of the namespace's claims. A claim
// may have gone between those two lists, after its PV had passed to a holding claim.
func remainingReads(c *cache.Cluster, own, namespace string) (reads []cache.Ref) {
	for _, pv := range slices.SortedFunc(slices.Values(c.Volumes.List()), byName) {
		ref := rebind.ClaimRefOf(pv)
		claim := c.Claims.Get(ref.Namespace, ref.Name)
		isGone := ref.UID != "" && (claim == nil || claim.UID != ref.UID)
		if isGone && !volume.Released(pv) && ref.Namespace != own && cmp.Or(namespace, ref.Namespace) == ref.Namespace {
			reads = append(reads, cache.RefOf(pv))
		}
	}
	return append(reads, cache.Ref{Kind: cache.Claim, Namespace: own})
}

func findDeleted(c *cache.Cluster, own, namespace string) (all []Deleted) {
	for _, pv := range c.Volumes.List() {
		d, found := deletedOn(c, own, pv)
		if found && d.Claim.Namespace != own && (namespace == "" || d.Claim.Namespace == namespace) {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(a, b Deleted) int { return cmp.Or(a.At.Compare(b.At), byName(a.Volume, b.Volume)) })
	return all
}

// deletedOn returns the deleted claim whose data a PV has. It trusts only the PV, and claims that the PV names by UID.
func deletedOn(c *cache.Cluster, own string, pv *corev1.PersistentVolume) (Deleted, bool) {
	ref, d := rebind.ClaimRefOf(pv), Deleted{Volume: pv, saved: true}
	claim := c.Claims.Get(ref.Namespace, ref.Name)
	switch record, _ := moving.Of(pv); {
	case record != nil:
		d.Owner, d.KeptBy, d.At = record.From, Unfinished, record.Began.Time
		return d, record.Kind == moving.Undelete && record.Role == moving.Gives
	case volume.Paired(claim, pv) && holding.Is(own, claim):
		held, err := holding.Of(claim)
		d.Owner, d.holdingClaim = moving.OwnerOf(held.Claim, held.UID, pv), claim
		if last := moving.LastClaimOf(pv); last != nil {
			d.Owner = last.Owner
		}
		d.KeptBy, d.At, d.Until = Window, claim.CreationTimestamp.Time, held.Until()
		if volume.Retained(pv) { // It outlasts its window, as after an abandoned undelete.
			d.KeptBy, d.Until = Policy, time.Time{}
			d.markIfSetAside()
		}
		return d, err == nil && (holding.Holds(claim) || volume.Retained(pv))
	case volume.Paired(claim, pv) && claim.DeletionTimestamp != nil:
		d.Owner, d.KeptBy, d.At = rebind.OwnerOf(claim, pv), Pods, claim.DeletionTimestamp.Time
		if last := moving.LastClaimOf(pv); last != nil && volume.Retained(pv) {
			d.Policy, d.Reclaim = last.Owner.Policy, last.Owner.Reclaim // From before an undelete that was undone.
		}
		owner := metav1.GetControllerOfNoCopy(claim)
		isEphemeral := owner != nil && owner.Kind == "Pod" && strings.HasPrefix(claim.Name, owner.Name+"-")
		return d, !isEphemeral && !rebind.BeingErased(pv)
	case ref.UID == "" || claim != nil && claim.UID == ref.UID || !volume.Retained(pv) || pv.DeletionTimestamp != nil:
		return d, false
	}
	d.KeptBy, d.At = Policy, time.Now() // A binder may not have noticed the deletion yet.
	if volume.Released(pv) {
		d.At = ptr.Deref(pv.Status.LastPhaseTransitionTime, pv.CreationTimestamp).Time
	}
	switch last := moving.LastClaimOf(pv); {
	case last != nil:
		d.Owner = last.Owner
		if last.Owner.Policy == corev1.PersistentVolumeReclaimRetain {
			d.Owner = moving.OwnerOf(last.Owner.Claim, last.Owner.UID, pv)
		}
	default:
		saved := savedclaim.Of(volume.ClaimFor(pv, ref.Namespace, ref.Name))
		d.Owner, d.saved = moving.OwnerOf(saved, ref.UID, pv), false
	}
	d.markIfSetAside()
	return d, true
}

func (d *Deleted) markIfSetAside() {
	uid := rebind.ClaimRefOf(d.Volume).UID
	if left, _ := moving.LeftOn(d.Volume); left != nil && left.Successor != d.Volume.Name &&
		cmp.Or(left.LastClaim, uid) == uid {
		d.Owner, d.saved, d.setAside = left.Owner, true, true
	}
}
