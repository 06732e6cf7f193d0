package diagnose

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Status sums up a namespace, or with "" the cluster.
func (e *Explainer) Status(namespace string) diagnosis.Status {
	if namespace == "" {
		e.Workloads.Known("")
		e.Snapshots.Known("")
	}
	s := diagnosis.Status{
		At: e.Now, Namespace: namespace, Stuck: e.stuck(namespace), Drift: e.Drift,
		SettingsUnread: e.SettingsUnread && !e.Installed, Duties: []diagnosis.Holder{},
	}
	s.Causes = diagnosis.ByCause(s.Stuck)
	s.Usage, s.UsageUnknown = e.usageInUse(namespace)
	if e.Installed {
		s.Mode, s.Cloud = e.Settings.Mode, e.Settings.Cloud
		s.Leader = e.leader()
	}
	for _, duty := range config.Duties {
		if s.SettingsUnread {
			s.Duties = append(s.Duties, diagnosis.Holder{Duty: duty, Holder: "unknown"})
		} else {
			s.Duties = append(s.Duties, e.holderOf(duty))
		}
	}
	claims := e.Claims.List()
	if namespace != "" {
		claims = e.ClaimsIn(namespace)
	}
	s.Notes = append(e.clusterNotes(), e.leftoverNote(claims)...)
	if stored := e.Pause(); stored.Holds(e.Now) {
		s.Pause = &stored
	}
	return s
}

// stuck returns each broken link once, with all that it holds up.
func (e *Explainer) stuck(namespace string) []diagnosis.Problem {
	problems, index := []diagnosis.Problem{}, map[diagnosis.Object]int{}
	add := func(f diagnosis.Finding, subject diagnosis.Object) {
		if f.State != diagnosis.Stuck {
			return
		}
		if _, known := index[f.Object]; !known {
			index[f.Object], problems = len(problems), append(problems, diagnosis.Problem{Finding: f})
		}
		p := &problems[index[f.Object]]
		p.Affects = append(p.Affects, subject)
	}
	for _, subject := range e.subjects(namespace) {
		if e.Selected == nil || e.Selected[subject] {
			add(e.Verdict(subject), subject)
		}
	}
	for _, f := range append(e.check.Vacancies(config.Provision, config.Attach), e.check.ForgottenPause()...) {
		if _, known := index[f.Object]; !known && e.Selected == nil {
			add(f, f.Object)
		}
	}
	slices.SortStableFunc(problems, func(a, b diagnosis.Problem) int { return a.Since.Compare(b.Since) })
	return problems
}

// subjects come in the order of a chain, so that a problem is first known by its pod.
func (e *Explainer) subjects(namespace string) []diagnosis.Object {
	var all []diagnosis.Object
	within := func(other string) bool { return namespace == "" || namespace == other }
	for _, pod := range e.Pods.List() {
		if within(pod.Namespace) && len(pod.Spec.Volumes) > 0 {
			all = append(all, diagnosis.ObjectOf(diagnosis.Pod, pod))
		}
	}
	for _, workload := range e.Workloads.In(namespace) {
		if workload.HasVolumes && workload.LacksPods() {
			all = append(all, workload.Object)
		}
	}
	for _, snapshot := range e.Snapshots.In(namespace) {
		all = append(all, diagnosis.ObjectOf(diagnosis.Snapshot, &snapshot))
	}
	for _, claim := range e.Claims.List() {
		if within(claim.Namespace) {
			all = append(all, diagnosis.ObjectOf(diagnosis.Claim, claim))
		}
	}
	for _, pv := range e.Volumes.List() {
		if within(ptr.Deref(pv.Spec.ClaimRef, corev1.ObjectReference{}).Namespace) || pv.Name == volume.ProbeName {
			all = append(all, diagnosis.ObjectOf(diagnosis.Volume, pv))
		}
	}
	for _, va := range e.Attachments.List() {
		if within("") {
			all = append(all, diagnosis.Object{Kind: diagnosis.Node, Name: va.Spec.NodeName})
		}
	}
	all = append(all, e.blockedByMoorage(within)...)
	order := []diagnosis.Kind{
		diagnosis.Pod, diagnosis.StatefulSet, diagnosis.Deployment, diagnosis.Job, diagnosis.Claim, diagnosis.Snapshot,
		diagnosis.Volume, diagnosis.Node, diagnosis.ConfigMap, diagnosis.Namespace,
	}
	slices.SortFunc(all, func(a, b diagnosis.Object) int {
		return cmp.Or(slices.Index(order, a.Kind)-slices.Index(order, b.Kind), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(all)
}
