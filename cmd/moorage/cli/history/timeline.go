// Package history implements "moorage history". It joins the record of destructive steps with timestamps and events.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Moment is one entry of a Timeline. Its JSON names must not change.
type Moment struct {
	At      time.Time `json:"at"`
	Object  string    `json:"object,omitempty"`
	Reason  string    `json:"reason"`
	Message string    `json:"message,omitempty"`
	// Destructive is set for a step that cannot be undone.
	Destructive *history.Entry `json:"destructive,omitempty"`
}

// Timeline is the command's output, sorted with the oldest Moment first.
type Timeline struct {
	Moments []Moment `json:"moments"`
	Notes   []string `json:"notes,omitempty"`
}

var kinds = map[diagnosis.Kind]cache.Kind{
	diagnosis.Claim: cache.Claim, diagnosis.Volume: cache.Volume, diagnosis.Pod: cache.Pod, diagnosis.Node: cache.Node,
}

// buildTimeline returns the history of the subjects, which may have been deleted. With no subjects, it returns every
// destructive step.
func buildTimeline(f *facts.Facts, subjects []diagnosis.Object) (Timeline, error) {
	t := Timeline{Moments: []Moment{}}
	if f.SettingsUnread && len(subjects) == 0 {
		return t, fmt.Errorf("the record is in ConfigMap %s/%s: %s",
			f.Own, history.ConfigMapName, strings.Join(f.Notes, "; "))
	}
	var text string
	if stored := f.ConfigMaps.Get(f.Own, history.ConfigMapName); stored != nil {
		text = stored.Data[history.Key]
	}
	entries, err := history.Decode(text)
	if err != nil {
		return t, err
	}
	nameDeletedClaims(entries, f.Own)
	r := related{Facts: f, refs: map[cache.Ref]bool{}}
	for _, subject := range subjects {
		if kind, known := kinds[subject.Kind]; known {
			r.addObject(cache.Ref{Kind: kind, Namespace: subject.Namespace, Name: subject.Name})
		} else if subject.Kind == diagnosis.Disk {
			r.addDisk(subject.Name)
		} else {
			return t, fmt.Errorf("%s has no history: name a pvc, a pv, a pod, a node or a disk", subject)
		}
	}
	r.addVolumesIn(entries)
	for _, entry := range entries {
		if len(subjects) == 0 || r.concerns(entry) {
			t.Moments = append(t.Moments, Moment{At: entry.At, Reason: entry.Kind, Message: entry.Message, Destructive: &entry})
		}
	}
	t.Moments = slices.Concat([]Moment{}, r.collectTimestamps(), r.collectEvents(), t.Moments)
	slices.SortStableFunc(t.Moments, func(a, b Moment) int { return a.At.Compare(b.At) })
	t.Notes = slices.Clone(f.Notes)
	if len(subjects) > 0 {
		t.Notes = append(t.Notes,
			"Kubernetes keeps events for about an hour. Only Moorage's own destructive steps are kept longer")
	}
	return t, nil
}

// related collects the subjects and the pods, claims, PVs, VolumeAttachments and disks that are linked to them.
type related struct {
	*facts.Facts
	refs  map[cache.Ref]bool
	disks []string
}

func (r *related) addObject(ref cache.Ref) {
	if r.refs[ref] || ref.Name == "" {
		return
	}
	r.refs[ref] = true
	switch ref.Kind {
	case cache.Pod:
		if pod := r.Pods.Get(ref.Namespace, ref.Name); pod != nil {
			for _, name := range volume.ClaimNames(pod) {
				r.addObject(cache.Ref{Kind: cache.Claim, Namespace: ref.Namespace, Name: name})
			}
		}
	case cache.Claim:
		for _, pv := range r.VolumesNaming(ref.Namespace, ref.Name) {
			r.addObject(cache.RefOf(pv))
		}
		for _, pod := range r.PodsNaming(ref.Namespace, ref.Name) {
			r.refs[cache.RefOf(pod)] = true
		}
	case cache.Volume:
		if pv := r.Volumes.Get("", ref.Name); pv != nil {
			r.addVolume(pv)
		}
	}
}

func (r *related) addVolume(pv *corev1.PersistentVolume) {
	if ref := pv.Spec.ClaimRef; ref != nil {
		r.addObject(cache.Ref{Kind: cache.Claim, Namespace: ref.Namespace, Name: ref.Name})
	}
	if disk := volume.DiskOf(pv); !disk.IsZero() {
		r.disks = append(r.disks, disk.Canonical().Handle)
	}
	for _, va := range r.AttachmentsNaming(pv.Name) {
		r.refs[cache.RefOf(va)] = true
	}
}

func (r *related) addDisk(id string) {
	r.disks = append(r.disks, id)
	for _, pv := range r.Volumes.List() {
		if strings.EqualFold(volume.DiskOf(pv).Canonical().Handle, id) {
			r.addObject(cache.RefOf(pv))
		}
	}
}

// addVolumesIn adds the PVs whose link to a claim or a disk survives only in the history entries.
func (r *related) addVolumesIn(entries []history.Entry) {
	for _, entry := range entries {
		for _, object := range entry.Objects {
			if name, isVolume := strings.CutPrefix(object, string(cache.Volume)+" "); isVolume && r.concerns(entry) {
				r.addObject(cache.Ref{Kind: cache.Volume, Name: name})
			}
		}
	}
}

func (r *related) concerns(entry history.Entry) bool {
	for ref := range r.refs {
		if slices.Contains(entry.Objects, ref.String()) {
			return true
		}
	}
	words := strings.FieldsFunc(entry.Step+" "+entry.Message,
		func(c rune) bool { return strings.ContainsRune(` ,:;()"`, c) })
	return slices.ContainsFunc(r.disks, func(id string) bool { return slices.Contains(words, id) })
}

func (r *related) collectTimestamps() []Moment {
	moments := slices.Concat(
		lifecycleMoments(r, r.Claims), lifecycleMoments(r, r.Volumes), lifecycleMoments(r, r.Pods),
		lifecycleMoments(r, r.Attachments), lifecycleMoments(r, r.Nodes),
	)
	for _, pv := range r.Volumes.List() {
		if at := pv.Status.LastPhaseTransitionTime; at != nil && r.refs[cache.RefOf(pv)] {
			moments = append(moments, Moment{At: at.Time, Object: cache.RefOf(pv).String(), Reason: string(pv.Status.Phase)})
		}
	}
	return moments
}

func lifecycleMoments[T cache.Pointer](r *related, store *cache.Store[T]) (moments []Moment) {
	for _, obj := range store.List() {
		if ref := cache.RefOf(obj); r.refs[ref] {
			moments = append(moments, Moment{At: obj.GetCreationTimestamp().Time, Object: ref.String(), Reason: "Created"})
			if at := obj.GetDeletionTimestamp(); at != nil {
				moments = append(moments, Moment{At: at.Time, Object: ref.String(), Reason: "Terminating"})
			}
		}
	}
	return moments
}

// collectEvents matches events by object name, so it also finds the events of a deleted object.
func (r *related) collectEvents() (moments []Moment) {
	namespaces := map[string]bool{}
	for ref := range r.refs {
		namespaces[cmp.Or(ref.Namespace, metav1.NamespaceDefault)] = true
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		for _, event := range r.Events.In(namespace) {
			about := event.InvolvedObject
			if ref := (cache.Ref{Kind: cache.Kind(about.Kind), Namespace: about.Namespace, Name: about.Name}); r.refs[ref] {
				moments = append(moments,
					Moment{At: facts.RaisedAt(&event), Object: ref.String(), Reason: event.Reason, Message: event.Message})
			}
		}
	}
	return moments
}

// Text has a paragraph for each moment, and more for a destructive step.
func (t Timeline) Text(style terminal.Style) string {
	var out strings.Builder
	if len(t.Moments) == 0 {
		out.WriteString("Nothing is recorded.\n")
	}
	for _, m := range t.Moments {
		line, details := strings.TrimSuffix(fmt.Sprintf("%s  %s: %s", m.Object, m.Reason, m.Message), ": "), []string(nil)
		if step := m.Destructive; step != nil {
			line = fmt.Sprintf("DESTRUCTIVE %s: %s", step.Kind, step.Message)
			details = []string{"step: " + step.Step + ", by " + step.Controller}
			if step.User != "" {
				details[0] += ", run by " + step.User
			}
			if step.Unclear {
				details[0] += ". It got no clear answer"
			}
			for _, found := range step.Evidence {
				details = append(details, "read live: "+found)
			}
		}
		out.WriteString(style.Wrap(m.At.UTC().Format(time.RFC3339)+"  ", line))
		for _, detail := range details {
			out.WriteString(style.Wrap("    ", detail))
		}
	}
	style.WriteNotes(&out, t.Notes)
	return out.String()
}
