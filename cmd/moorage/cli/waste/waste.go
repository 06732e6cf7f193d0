// Package waste implements "moorage waste", which lists storage that costs money and that nothing uses.
package waste

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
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
	Bytes  int64            `json:"bytes"`
	// Since is when a PV was released, or when any other object was created. Nothing records when a claim was last used.
	Since time.Time `json:"since"`
	Why   string    `json:"why"`
}

// List is the command's output, sorted with the largest Item first.
type List struct {
	At         time.Time `json:"at"`
	Items      []Item    `json:"items"`
	TotalBytes int64     `json:"totalBytes"`
	Notes      []string  `json:"notes,omitempty"`
}

// findWaste lists the unused storage of a namespace. If namespace is "", it covers the whole cluster and its cloud.
func findWaste(f *facts.Facts, namespace string) List {
	l := List{At: f.Now, Items: []Item{}}
	// Fetch the workloads in one request, so that the loop does not fetch them for each namespace.
	f.Workloads.Known(namespace)
	for _, claim := range f.Claims.List() {
		inUse := slices.ContainsFunc(f.PodsNaming(claim.Namespace, claim.Name),
			func(pod *corev1.Pod) bool { return !volume.Ended(pod) })
		if (namespace == "" || namespace == claim.Namespace) && claim.Status.Phase == corev1.ClaimBound && !inUse &&
			claim.Labels[volume.LabelScrub] == "" && !holding.Is(f.Own, claim) && !isInMove(f, claim.Spec.VolumeName) {
			l.Items = append(l.Items, describeUnusedClaim(claim, f.Workloads.In(claim.Namespace)))
		}
	}
	for _, d := range holding.List(f.Cluster, f.Own, namespace, "") {
		if isInMove(f, d.Holding.Spec.VolumeName) {
			continue
		}
		l.Items = append(l.Items, Item{
			Deleted, diagnosis.Object{Kind: diagnosis.Claim, Namespace: d.Claim.Namespace, Name: d.Claim.Name},
			d.Holding.Spec.Resources.Requests.Storage().Value(),
			d.Holding.CreationTimestamp.Time,
			fmt.Sprintf("it can be undeleted until %s, unless moorage purge ends that", d.Until().UTC().Format(time.RFC3339)),
		})
	}
	for _, pv := range f.Volumes.List() {
		if pv.Spec.ClaimRef == nil || !isReleasedAndUnused(f, pv) || isInMove(f, pv.Name) {
			continue
		}
		if claim, why := describeReleased(f.Own, pv); namespace == "" || namespace == claim.Namespace {
			l.Items = append(l.Items, Item{
				Released, diagnosis.Object{Kind: diagnosis.Volume, Name: pv.Name}, pv.Spec.Capacity.Storage().Value(),
				cmp.Or(pv.Status.LastPhaseTransitionTime, &pv.CreationTimestamp).Time, why,
			})
		}
	}
	l.Notes = slices.Clone(f.Notes)
	if namespace == "" {
		l.addOrphans(f.Drift)
	}
	slices.SortFunc(l.Items, func(a, b Item) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Object.InFull(), b.Object.InFull()))
	})
	for _, item := range l.Items {
		l.TotalBytes += item.Bytes
	}
	return l
}

// isReleasedAndUnused reports whether a PV is Released, and every other PV for the same disk is Released too. A disk
// can have a second PV after a change of driver.
func isReleasedAndUnused(f *facts.Facts, pv *corev1.PersistentVolume) bool {
	return volume.Released(pv) && pv.Name != volume.ProbeName &&
		!slices.ContainsFunc(f.TwinsOf(pv), func(twin *corev1.PersistentVolume) bool { return !volume.Released(twin) })
}

func describeUnusedClaim(claim *corev1.PersistentVolumeClaim, workloads []facts.Workload) Item {
	item := Item{
		Unused, diagnosis.Object{Kind: diagnosis.Claim, Namespace: claim.Namespace, Name: claim.Name},
		claim.Status.Capacity.Storage().Value(), claim.CreationTimestamp.Time, "no pod uses it",
	}
	for _, w := range workloads {
		if slices.Contains(w.Claims, claim.Name) {
			item.Why = fmt.Sprintf("no pod uses it now, but %s names it", w.Object)
		}
		for _, template := range w.ClaimTemplates {
			switch ordinal, isReplica := volume.ReplicaOrdinal(claim.Name, template, w.Name); {
			case !isReplica:
			case ordinal < w.FirstOrdinal || ordinal-w.FirstOrdinal >= w.Wanted:
				item.Kind = Leftover
				item.Why = fmt.Sprintf("%s was scaled down to %d, and takes it again if it grows", w.Object, w.Wanted)
			default:
				item.Why = fmt.Sprintf("no pod uses it now, but %s is to make one", w.Object)
			}
		}
	}
	return item
}

func (l *List) addOrphans(report *drift.Report) {
	if report == nil {
		l.Notes = append(l.Notes, "orphan disks are not known: that takes a Moorage that runs with --cloud")
		return
	}
	for _, o := range report.Orphans {
		l.Items = append(l.Items, Item{
			Orphan, diagnosis.Object{Kind: diagnosis.Disk, Name: string(o.Disk)}, int64(o.SizeGiB) * class.GiB, o.Created,
			fmt.Sprintf("it was made as %q, and no volume names it. It may be a backup's copy", o.Name),
		})
	}
	if report.TotalOrphans > len(report.Orphans) {
		l.Notes = append(l.Notes, fmt.Sprintf("these are the oldest of %d orphan disks, which hold %dGi in all",
			report.TotalOrphans, report.OrphanGiB))
	}
}

func formatGiB(bytes int64) string {
	return strconv.FormatFloat(math.Ceil(float64(bytes)/class.GiB*10)/10, 'f', -1, 64) + "Gi"
}

// Text is a table.
func (l List) Text(style terminal.Style) string {
	var out strings.Builder
	rows := [][]string{{"SIZE", "AGE", "KIND", "NAMESPACE", "OBJECT", "WHY"}}
	for _, item := range l.Items {
		rows = append(rows, []string{
			formatGiB(item.Bytes), terminal.Age(item.Since, l.At), string(item.Kind), cmp.Or(item.Object.Namespace, "-"),
			item.Object.String(), item.Why,
		})
	}
	if len(l.Items) == 0 {
		out.WriteString("Nothing is wasted.\n")
	} else {
		terminal.WriteTable(&out, rows)
		fmt.Fprintf(&out, "\n%s in all. Each may hold data, so look before you delete it.\n", formatGiB(l.TotalBytes))
	}
	style.WriteNotes(&out, l.Notes)
	return out.String()
}

// Objects returns the object of each item.
func (l List) Objects() (objects []diagnosis.Object) {
	for _, item := range l.Items {
		objects = append(objects, item.Object)
	}
	return objects
}
