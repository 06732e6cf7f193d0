// Package volumes implements "moorage volumes", which lists every claim, healthy or not. Its JSON names must not
// change.
package volumes

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/diagnose/claimusers"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// List is the command's output.
type List struct {
	At time.Time `json:"at"`
	// Namespace is "" for the whole cluster.
	Namespace string   `json:"namespace,omitempty"`
	Items     []Item   `json:"items"`
	Notes     []string `json:"notes,omitempty"`
}

// Item is one claim.
type Item struct {
	Namespace string             `json:"namespace"`
	Name      string             `json:"name"`
	Workloads []diagnosis.Object `json:"workloads"`
	// Bytes is the claim's capacity, or its request until it is bound.
	Bytes  int64  `json:"bytes"`
	Class  string `json:"class,omitempty"`
	Volume string `json:"volume,omitempty"`
	// Zones are those in which the volume can be used. The list is empty if the volume is not tied to a zone.
	Zones []cloud.Zone `json:"zones"`
	// Nodes are those of the pods that use the claim.
	Nodes        []string        `json:"nodes"`
	State        diagnosis.State `json:"state"`
	Reason       string          `json:"reason,omitempty"`
	LastSnapshot *Snapshot       `json:"lastSnapshot,omitempty"`
	Undelete     Undelete        `json:"undelete"`
	// Usage is nil if it is unknown, or if the claim has no filesystem.
	Usage *diagnosis.Usage `json:"usage,omitempty"`
	// Unknown names the fields that may be empty only because something could not be read.
	Unknown []Field `json:"unknown,omitempty"`
}

// Field is the JSON name of a field of an Item.
type Field string

// The fields that can be unknown.
const (
	WorkloadsField    Field = "workloads"
	ZonesField        Field = "zones"
	LastSnapshotField Field = "lastSnapshot"
	UsageField        Field = "usage"
)

// Snapshot is a VolumeSnapshot that is ready to use.
type Snapshot struct {
	Name  string    `json:"name"`
	Taken time.Time `json:"taken"`
}

// lister holds the indexes that are built once for all claims of a namespace.
type lister struct {
	*facts.Facts
	explainer *diagnose.Explainer
	users     claimusers.Index
	snapshots map[types.NamespacedName]*Snapshot
}

// listClaims lists the claims of a namespace, or with "" of the cluster.
func listClaims(f *facts.Facts, namespace string, selector labels.Selector) List {
	// Read each kind in one request, so that the loop does not read it for each namespace.
	f.Workloads.Known(namespace)
	f.Snapshots.Known(namespace)
	f.Details = nil // They cost requests, and change only the text of a finding, which is not printed.
	explainer, listers := diagnose.New(f), map[string]*lister{}
	list := List{At: f.Now, Namespace: namespace, Items: []Item{}}
	claims := slices.DeleteFunc(f.Claims.List(), func(claim *corev1.PersistentVolumeClaim) bool {
		// A holding claim stands for a deleted claim, which moorage undelete lists.
		return namespace != "" && claim.Namespace != namespace || holding.Is(f.Own, claim) ||
			!selector.Matches(labels.Set(claim.Labels))
	})
	f.AskKubelets(claims)
	for _, claim := range claims {
		if listers[claim.Namespace] == nil {
			listers[claim.Namespace] = &lister{
				f, explainer, claimusers.New(f.Workloads.In(claim.Namespace)), newestSnapshots(f, claim.Namespace),
			}
		}
		list.Items = append(list.Items, listers[claim.Namespace].describe(claim))
	}
	list.Notes = f.Notes // Read these last, because each read that fails adds a note.
	return list
}

func (l *lister) describe(claim *corev1.PersistentVolumeClaim) Item {
	verdict := l.explainer.Verdict(diagnosis.ObjectOf(diagnosis.Claim, claim))
	pods := slices.DeleteFunc(slices.Clone(l.PodsNaming(claim.Namespace, claim.Name)), volume.Ended)
	item := Item{
		Namespace: claim.Namespace, Name: claim.Name, Workloads: l.users.Users(claim, pods),
		Bytes: cmp.Or(claim.Status.Capacity.Storage().Value(), claim.Spec.Resources.Requests.Storage().Value()),
		Class: volume.ClassOf(claim), Volume: claim.Spec.VolumeName, Zones: []cloud.Zone{}, Nodes: nodesOf(pods),
		State: verdict.State, Reason: verdict.Reason, Undelete: protectionOf(l.Facts, claim),
		Usage: l.explainer.Usage(claim),
	}
	if len(item.Workloads) == 0 && !l.Workloads.Known(claim.Namespace) {
		item.Unknown = append(item.Unknown, WorkloadsField)
	}
	if pv := l.Volumes.Get("", claim.Spec.VolumeName); pv != nil {
		item.Zones = append(item.Zones, l.Settings.ZoneMap.Zones(pv)...)
	} else if l.Limited && claim.Spec.VolumeName != "" {
		item.Unknown = append(item.Unknown, ZonesField)
	}
	// A snapshot names its claim without a UID. One from before this claim has the data of an earlier claim.
	newest := l.snapshots[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}]
	if newest != nil && !newest.Taken.Before(claim.CreationTimestamp.Time) {
		item.LastSnapshot = newest
	} else if !l.Snapshots.Known(claim.Namespace) {
		item.Unknown = append(item.Unknown, LastSnapshotField)
	}
	if item.Usage == nil && facts.HasFilesystem(claim) {
		item.Unknown = append(item.Unknown, UsageField)
	}
	return item
}

func nodesOf(pods []*corev1.Pod) []string {
	nodes := []string{}
	for _, pod := range pods {
		if pod.Spec.NodeName != "" {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// newestSnapshots returns, by claim, the newest snapshot from which a claim could be restored.
func newestSnapshots(f *facts.Facts, namespace string) map[types.NamespacedName]*Snapshot {
	newest := map[types.NamespacedName]*Snapshot{}
	for _, s := range f.Snapshots.In(namespace) {
		if s.Status == nil || !ptr.Deref(s.Status.ReadyToUse, false) || s.DeletionTimestamp != nil {
			continue
		}
		claim := types.NamespacedName{Namespace: s.Namespace, Name: ptr.Deref(s.Spec.Source.PersistentVolumeClaimName, "")}
		taken := ptr.Deref(s.Status.CreationTime, s.CreationTimestamp).Time
		if newest[claim] == nil || taken.After(newest[claim].Taken) {
			newest[claim] = &Snapshot{Name: s.Name, Taken: taken}
		}
	}
	return newest
}

// Objects returns the claims.
func (l List) Objects() (claims []diagnosis.Object) {
	for _, item := range l.Items {
		claims = append(claims, diagnosis.Object{Kind: diagnosis.Claim, Namespace: item.Namespace, Name: item.Name})
	}
	return claims
}
