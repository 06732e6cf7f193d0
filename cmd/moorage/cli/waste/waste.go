// Package waste implements "moorage waste", which lists storage that costs money and that nothing uses.
package waste

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/claimusers"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Kind says why storage is unused. Its values and the JSON names in this file must not change.
type Kind string

// The kinds.
const (
	Orphan   Kind = "OrphanDisk"
	Released Kind = "ReleasedVolume"
	Unused   Kind = "UnusedClaim"
	Leftover Kind = "StatefulSetLeftover"
	Deleted  Kind = "DeletedClaim"
)

// Item is one unused claim, PV or disk.
type Item struct {
	Kind   Kind             `json:"kind"`
	Object diagnosis.Object `json:"object"`
	// Claim is the claim whose data this is, or for which an orphan disk was created, if that is known.
	Claim diagnosis.Object `json:"claim,omitzero"`
	Bytes int64            `json:"bytes"`
	Disk
	// Since is when a PV was released or a claim was deleted, or when any other object was created.
	Since time.Time `json:"since"`
	// IdleSince is a time since which no pod has used the storage. It is zero if nothing records that.
	IdleSince time.Time `json:"idleSince,omitzero"`
	Why       string    `json:"why"`
}

// Total is the sum of the items whose claims are in one namespace.
type Total struct {
	// Namespace is "" for the orphan disks whose claim is not known.
	Namespace string `json:"namespace"`
	Items     int    `json:"items"`
	Bytes     int64  `json:"bytes"`
}

// List is the command's output. Items and Namespaces have the largest first.
type List struct {
	At         time.Time `json:"at"`
	Items      []Item    `json:"items"`
	Namespaces []Total   `json:"namespaces"`
	TotalBytes int64     `json:"totalBytes"`
	// Oversized has disks that are in use. They are not among the Items, and count toward no total but their own.
	Oversized            []Oversized `json:"oversized"`
	OversizedSavingBytes int64       `json:"oversizedSavingBytes"`
	Notes                []string    `json:"notes,omitempty"`
}

// findWaste lists the unused storage of a namespace. If namespace is "", it covers the whole cluster and its cloud.
func findWaste(f *facts.Facts, namespace string) List {
	l := List{At: f.Now, Items: []Item{}, Oversized: []Oversized{}}
	l.addUnusedClaims(f, namespace)
	l.addDeletedClaims(f, namespace)
	l.addReleasedVolumes(f, namespace)
	l.addOversized(f, namespace)
	l.Notes = slices.Clone(f.Notes)
	if namespace == "" {
		l.addOrphans(f)
	}
	slices.SortFunc(l.Items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Object.InFull(), b.Object.InFull()))
	})
	l.addTotals()
	return l
}

func (l *List) addUnusedClaims(f *facts.Facts, namespace string) {
	// Fetch the workloads in one request, so that the loop does not fetch them for each namespace.
	f.Workloads.Known(namespace)
	users := map[string]*claimusers.Index{}
	for _, claim := range f.Claims.List() {
		inUse := isInUse(f, claim)
		if namespace != "" && namespace != claim.Namespace || claim.Status.Phase != corev1.ClaimBound || inUse ||
			claim.Labels[volume.LabelScrub] != "" || holding.Is(f.Own, claim) || isInMove(f, claim.Spec.VolumeName) {
			continue
		}
		if users[claim.Namespace] == nil {
			users[claim.Namespace] = new(claimusers.New(f.Workloads.In(claim.Namespace)))
		}
		object := claimObject(types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name})
		kind, why := describeUnusedClaim(claim, users[claim.Namespace])
		l.Items = append(l.Items, Item{
			Kind: kind, Object: object, Claim: object, Bytes: claim.Status.Capacity.Storage().Value(),
			Disk: diskOf(f, f.Volumes.Get("", claim.Spec.VolumeName)), Since: claim.CreationTimestamp.Time,
			IdleSince: unusedSince(claim), Why: why,
		})
	}
}

func isInUse(f *facts.Facts, claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(f.PodsNaming(claim.Namespace, claim.Name),
		func(pod *corev1.Pod) bool { return !volume.Ended(pod) })
}

func (l *List) addDeletedClaims(f *facts.Facts, namespace string) {
	for _, d := range holding.List(f.Cluster, f.Own, namespace, "") {
		if isInMove(f, d.Holding.Spec.VolumeName) {
			continue
		}
		object, deleted := claimObject(d.Claim.Key()), d.Holding.CreationTimestamp.Time
		l.Items = append(l.Items, Item{
			Kind: Deleted, Object: object, Claim: object, Bytes: d.Holding.Spec.Resources.Requests.Storage().Value(),
			Disk: diskOf(f, f.Volumes.Get("", d.Holding.Spec.VolumeName)), Since: deleted, IdleSince: deleted,
			Why: fmt.Sprintf("it can be undeleted until %s, unless moorage purge erases it earlier",
				d.Until().UTC().Format(time.RFC3339)),
		})
	}
}

func (l *List) addReleasedVolumes(f *facts.Facts, namespace string) {
	for _, pv := range f.Volumes.List() {
		if pv.Spec.ClaimRef == nil || !isReleasedAndUnused(f, pv) || isInMove(f, pv.Name) {
			continue
		}
		claim, why := describeReleased(f.Own, pv)
		if namespace != "" && namespace != claim.Namespace {
			continue
		}
		item := Item{
			Kind: Released, Object: diagnosis.Object{Kind: diagnosis.Volume, Name: pv.Name}, Claim: claimObject(claim),
			Bytes: pv.Spec.Capacity.Storage().Value(), Disk: diskOf(f, pv), Since: pv.CreationTimestamp.Time, Why: why,
		}
		if released := pv.Status.LastPhaseTransitionTime; released != nil {
			item.Since, item.IdleSince = released.Time, released.Time
		}
		l.Items = append(l.Items, item)
	}
}

func (l *List) addTotals() {
	totals := map[string]Total{}
	for _, item := range l.Items {
		namespace := item.Claim.Namespace
		totals[namespace] = Total{namespace, totals[namespace].Items + 1, totals[namespace].Bytes + item.Bytes}
		l.TotalBytes += item.Bytes
	}
	l.Namespaces = slices.AppendSeq([]Total{}, maps.Values(totals))
	slices.SortFunc(l.Namespaces, func(a, b Total) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Namespace, b.Namespace))
	})
}

// claimObject returns the zero Object for a claim that is not known.
func claimObject(claim types.NamespacedName) diagnosis.Object {
	if claim.Name == "" {
		return diagnosis.Object{}
	}
	return diagnosis.Object{Kind: diagnosis.Claim, Namespace: claim.Namespace, Name: claim.Name}
}

// unusedSince reads the condition that kube-controller-manager sets from Kubernetes 1.37 on.
func unusedSince(claim *corev1.PersistentVolumeClaim) time.Time {
	for _, c := range claim.Status.Conditions {
		if c.Type == corev1.PersistentVolumeClaimUnused && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// isReleasedAndUnused reports whether a PV is Released, and every other PV for the same disk is Released too. A disk
// can have a second PV after a change of driver.
func isReleasedAndUnused(f *facts.Facts, pv *corev1.PersistentVolume) bool {
	return volume.Released(pv) && pv.Name != volume.ProbeName &&
		!slices.ContainsFunc(f.TwinsOf(pv), func(twin *corev1.PersistentVolume) bool { return !volume.Released(twin) })
}

func describeUnusedClaim(claim *corev1.PersistentVolumeClaim, users *claimusers.Index) (_ Kind, why string) {
	replicas, naming := users.Replicas(claim), users.Naming(claim)
	switch wanted := slices.IndexFunc(replicas, claimusers.Replica.IsWanted); {
	case wanted >= 0:
		return Unused, fmt.Sprintf("no pod uses it now, but %s should create a pod for it", replicas[wanted].Set.Object)
	case len(replicas) > 0:
		return Leftover, fmt.Sprintf("%s was scaled down to %d, and uses the claim again if it is scaled up",
			replicas[0].Set.Object, replicas[0].Set.Wanted)
	case len(naming) > 0:
		return Unused, fmt.Sprintf("no pod uses it now, but %s names it", naming[0].Object)
	default:
		return Unused, "no pod uses it"
	}
}

// Objects returns the object of each item. It leaves out the oversized disks, because a script may delete these names.
func (l List) Objects() (objects []diagnosis.Object) {
	for _, item := range l.Items {
		objects = append(objects, item.Object)
	}
	return objects
}
