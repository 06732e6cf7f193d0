package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/undelete"
)

// clusterNotes say what could not be read, and what keeps Moorage from working.
func (e *Explainer) clusterNotes() []string {
	var notes []string
	if e.Installed && !e.MayHaveLeader() {
		notes = append(notes, "Moorage is down: no replica holds its Lease. To see its pods, run: kubectl get pods -n "+
			terminal.ShellWord(e.Own))
	} else if e.Stopped != "" {
		notes = append(notes, "Moorage has stopped all its duties. It continues by itself once this is fixed: "+e.Stopped)
	}
	if event := e.StockActive(); event != nil {
		notes = append(notes, event.Message)
	}
	notes = append(notes, e.rivalNotes()...)
	return slices.Concat(e.Notes, notes, e.pauseNotes())
}

// rivalNotes name the Leases in other namespaces that hold Moorage's duties back.
func (e *Explainer) rivalNotes() (notes []string) {
	driver := e.Settings.Cloud.Driver()
	for _, duty := range []config.Duty{config.Provision, config.Attach} {
		if !e.Settings.Does(duty) {
			continue
		}
		if rival := e.RivalLease(duty, driver); rival != nil {
			cause, fix := e.Settings.DescribeRival(duty, driver, rival)
			notes = append(notes, cause+". "+fix)
		}
	}
	return notes
}

func (e *Explainer) pauseNotes() (notes []string) {
	stored := e.Pause()
	if requested := stored.Requested(); requested.Holds(e.Now) {
		notes = append(notes,
			fmt.Sprintf("Moorage has been paused for %s, %s. To see what it holds: moorage resume --dry-run",
				terminal.Age(requested.Since, e.Now), requested.End()))
	}
	if stored.AfterRestore() {
		notes = append(notes,
			fmt.Sprintf("Moorage noticed a restore of etcd %s ago, and erases nothing until you resume it. "+
				"A stock provisioner can still delete a Released volume. To see what Moorage holds: moorage resume --dry-run",
				terminal.Age(stored.Restored, e.Now)))
	}
	return notes
}

// chainNotes are about the objects of one chain.
func (e *Explainer) chainNotes(chain diagnosis.Link) (notes []string) {
	var claims []*corev1.PersistentVolumeClaim
	for link := range chain.All() {
		claim := e.Claims.Get(link.Object.Namespace, link.Object.Name)
		if link.Object.Kind != diagnosis.Claim || claim == nil || slices.Contains(claims, claim) {
			continue
		}
		claims = append(claims, claim)
		if link.Finding != chain.Worst() || link.Reason != reason.EarlierDataKept.Name {
			notes = append(notes, e.earlierDataNote(claim)...)
		}
	}
	if chain.Object.Kind == diagnosis.Node {
		notes = append(notes, e.historyNotes(chain.Object.Name)...)
	}
	return slices.Concat(notes, e.sizesNote(chain.Object), e.leftoverNote(claims))
}

// sizesNote names a StatefulSet's malformed annotation. Its pods run regardless, so nothing is stuck.
func (e *Explainer) sizesNote(subject diagnosis.Object) []string {
	if subject.Kind != diagnosis.StatefulSet {
		return nil
	}
	if workload, _ := e.check.WorkloadsIn(subject.Namespace).Find(subject); workload.BadSizes != "" {
		return []string{workload.BadSizes +
			". Correct the annotation. Until then, new replicas get the size in the claim template"}
	}
	return nil
}

// earlierDataNote is for a claim that has the name of a deleted one.
func (e *Explainer) earlierDataNote(claim *corev1.PersistentVolumeClaim) []string {
	if kept := e.check.Kept(claim.Namespace, claim.Name); len(kept) > 0 {
		newest := kept[len(kept)-1]
		if pv := e.Volumes.Get("", claim.Spec.VolumeName); pv != nil && !e.check.Supersedes(pv, newest) {
			return []string{fmt.Sprintf("claim %q has an older volume than an earlier claim of that name had, as after a "+
				"restore. That claim's volume %q is still kept. To see until when, run: moorage undelete -n %s",
				claim.Name, newest.Holding.Spec.VolumeName, claim.Namespace)}
		}
		return []string{undelete.WhyEarlierDataKept(newest).Message}
	}
	if pv := e.check.RetainedBefore(claim); pv != nil {
		return []string{fmt.Sprintf("an earlier claim %q was deleted, and the present claim does not have its data. "+
			"Volume %q keeps that data, because its policy is Retain. To get it back: moorage undelete pvc/%s -n %s --replace",
			claim.Name, pv.Name, claim.Name, claim.Namespace)}
	}
	if !e.Has(facts.NeedDeletedClaims, claim.Namespace) &&
		e.LastWarning(claim, time.Time{}, reason.EarlierDataKept.Name) != nil {
		return []string{fmt.Sprintf("an event says that an earlier claim %q was deleted, and that its data is kept for a "+
			"limited time. Ask a cluster administrator to run: moorage explain pvc/%[1]s -n %s", claim.Name, claim.Namespace)}
	}
	return nil
}

// leftoverNote warns of finalizers that are going to block a deletion, as after a restore into a cluster without
// Moorage.
func (e *Explainer) leftoverNote(claims []*corev1.PersistentVolumeClaim) []string {
	var names []string
	for _, claim := range claims {
		if e.MoorageIsAbsent() && claim.DeletionTimestamp == nil && slices.Contains(claim.Finalizers, holding.Finalizer) {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Moorage is not installed, so these claims cannot be deleted while they have its "+
		"finalizer %s: %s. To remove it from every claim, which erases no data, run: moorage uninstall",
		holding.Finalizer, terminal.AbbreviateList(names))}
}

// stepsOn returns the destructive steps that Moorage has taken on a node, the oldest first.
func (e *Explainer) stepsOn(node string) []history.Entry {
	stored := e.ConfigMaps.Get(e.Own, history.ConfigMapName)
	if stored == nil {
		return nil
	}
	entries, _ := history.Decode(stored.Data[history.Key]) // moorage history reports a damaged record.
	name := cache.Ref{Kind: cache.Node, Name: node}.String()
	return slices.DeleteFunc(entries, func(entry history.Entry) bool { return !slices.Contains(entry.Objects, name) })
}

// historyNotes say what Moorage has done to a node.
func (e *Explainer) historyNotes(node string) (notes []string) {
	const maxSteps = 8
	steps := e.stepsOn(node)
	for _, step := range steps[max(0, len(steps)-maxSteps):] {
		note := fmt.Sprintf("%s ago, Moorage took the step %s: %s", terminal.Age(step.At, e.Now), step.Reason, step.Message)
		var claims []string
		for _, object := range step.Objects {
			if claim, isClaim := strings.CutPrefix(object, string(cache.Claim)+" "); isClaim {
				claims = append(claims, claim)
			}
		}
		if len(claims) > 0 {
			note += ". Its claims: " + terminal.AbbreviateList(claims)
		}
		notes = append(notes, note)
	}
	if len(steps) > maxSteps {
		notes = append(notes,
			"to see Moorage's earlier steps on this node, run: moorage history "+terminal.ShellWord("node/"+node))
	}
	return notes
}
