// Package drift is the stored report of where the cloud and the cluster disagree.
package drift

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records"
)

// The report is stored in Moorage's namespace, under this key of this ConfigMap.
const (
	ConfigMapName = "moorage-drift"
	Key           = "report.json"
)

const (
	// Version changes when a reader of the old form would misread the new one.
	Version = 1
	// MaxListed bounds each list, which keeps a report well within a ConfigMap's 1 MiB.
	MaxListed = 200
)

var format = records.Format[Report]{Version: Version}

// Report is the result of comparing the cloud with the cluster. It has no timestamp of the last comparison, so that it
// changes only when the results do.
type Report struct {
	Version int `json:"version"`
	// Repairs says whether Moorage was performing the attach duty. Without that duty, drift is reported but not repaired.
	Repairs bool `json:"repairs"`
	// Incomplete is the kind of error that kept part of the cloud from being read. Earlier findings for that part are
	// kept.
	Incomplete cloud.Kind `json:"incomplete,omitempty"`

	// Each list holds its oldest MaxListed entries. The totals also count the entries that are not listed.
	Findings      []Finding `json:"findings"`
	TotalFindings int       `json:"totalFindings"`
	Orphans       []Orphan  `json:"orphans"`
	TotalOrphans  int       `json:"totalOrphans"`
	OrphanGiB     int64     `json:"orphanGiB"`
}

// Kind is a way in which a disk's state in the cloud differs from its state in the cluster.
type Kind string

// The kinds of finding.
const (
	// Detached means that a VolumeAttachment says attached, and the machine does not have the disk.
	Detached Kind = "Detached"
	// Vanished means that the cloud does not list the disk.
	Vanished Kind = "Vanished"
	// HeldOutside means that a machine has the disk with no VolumeAttachment.
	HeldOutside Kind = "HeldOutside"
)

// Kinds are all the kinds.
var Kinds = []Kind{Detached, Vanished, HeldOutside}

// Finding is one disagreement about one disk.
type Finding struct {
	Kind Kind         `json:"kind"`
	Disk cloud.DiskID `json:"disk"`
	// Volume is the PV's name, or "" for an inline disk in a pod's spec.
	Volume   string           `json:"volume,omitempty"`
	Node     string           `json:"node,omitempty"`
	Instance cloud.InstanceID `json:"instance,omitempty"`
	Since    time.Time        `json:"since"`
	Message  string           `json:"message"`
	// Fix is the end of Message that says what to do. A report of an earlier release has none.
	Fix string `json:"fix,omitempty"`
}

var codes = map[Kind]reason.Code{
	Detached: reason.DiskDetachedOutside, Vanished: reason.DiskVanished, HeldOutside: reason.DiskHeldOutside,
}

// Why returns the finding as the reason for an event. known is false for a kind that a later release has added.
func (f Finding) Why() (why reason.Reason, known bool) {
	code, known := codes[f.Kind]
	return reason.Reason{Code: code, Message: f.Message, Fix: f.Fix}, known
}

// Orphan is a disk that has this cluster's tags and no PV. It may be a backup's copy, so it is never deleted (P7).
type Orphan struct {
	Disk cloud.DiskID `json:"disk"`
	// Name is the PV name that the disk was created for. It comes from a tag, which anybody in the account can write.
	Name    string     `json:"name,omitempty"`
	Zone    cloud.Zone `json:"zone"`
	SizeGiB int32      `json:"sizeGiB"`
	Created time.Time  `json:"created"`
	// The rest is empty in an older report. The claim that the disk was created for comes from tags too.
	ClaimNamespace string `json:"claimNamespace,omitempty"`
	ClaimName      string `json:"claimName,omitempty"`
	Type           string `json:"type,omitempty"`
	IOPS           int32  `json:"iops,omitempty"`
}

// New returns the report of these findings and orphans.
func New(findings []Finding, orphans []Orphan) Report {
	r := Report{Version: Version, TotalFindings: len(findings), TotalOrphans: len(orphans)}
	for _, orphan := range orphans {
		r.OrphanGiB += int64(orphan.SizeGiB)
	}
	r.Findings = oldest(findings, func(a, b Finding) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Disk, b.Disk), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Instance, b.Instance))
	})
	r.Orphans = oldest(orphans, func(a, b Orphan) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Disk, b.Disk))
	})
	return r
}

// DropOrphans removes each disk for which taken returns true from the list of orphans and from the totals.
func (r *Report) DropOrphans(taken func(cloud.DiskID) bool) {
	r.Orphans = slices.DeleteFunc(r.Orphans, func(orphan Orphan) bool {
		if !taken(orphan.Disk) {
			return false
		}
		r.TotalOrphans, r.OrphanGiB = r.TotalOrphans-1, r.OrphanGiB-int64(orphan.SizeGiB)
		return true
	})
}

func oldest[T any](all []T, order func(a, b T) int) []T {
	sorted := append([]T{}, all...)
	slices.SortFunc(sorted, order)
	return sorted[:min(len(sorted), MaxListed)]
}

// Encode returns the text for the ConfigMap.
func (r Report) Encode() (string, error) {
	text, err := json.MarshalIndent(r, "", "  ")
	return string(text), err
}

// Decode reads the text of the ConfigMap.
func Decode(text string) (Report, error) {
	var r Report
	if err := format.Decode("ConfigMap "+ConfigMapName, text, &r); err != nil {
		return Report{}, err
	}
	return r, nil
}
