package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/placement"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/state"
	"moorage.dev/moorage/reconciler/internal/attachdetach"
)

// podFinding is what stands in a pod's way besides the links below it, of which below is the worst.
func (w *Explainer) podFinding(pod *corev1.Pod, uses []state.Use, below diagnosis.Finding) diagnosis.Finding {
	about, since := named(diagnosis.Pod, pod), lastLifecycleChange(pod)
	switch {
	case len(uses) == 0:
		return idle(about, "it has no persistent volume")
	case pod.Status.Phase != corev1.PodPending:
		return fine(about, "it has its volumes")
	}
	plan := placement.Prepare(w.Cluster, pod, placement.Options{ZoneMap: w.settings.ZoneMap, Now: w.Now})
	for _, check := range []func() (reason.Reason, bool){plan.Conflict, plan.Excluded} {
		if why, hopeless := check(); hopeless {
			return w.because(about, why, since)
		}
	}
	if pod.Spec.NodeName == "" {
		return w.unscheduled(pod, plan, below)
	}
	// Stock attaches what Moorage does not, so in beside mode only an unreadable ID is hopeless.
	unreadable := slices.ContainsFunc(uses, func(use state.Use) bool { return use.Malformed != nil })
	if step := attachdetach.DecidePod(w.attacher.Pod(state.RefOf(pod), reconcile.Pass{}), w.Now); step.Why.Trouble && (unreadable || w.replaces()) {
		return w.because(about, step.Why, since)
	}
	if why, failed := w.reported(pod, since, "FailedMount", "FailedMapVolume"); failed && !below.State.Worse(diagnosis.Idle) {
		return w.because(about, why.Withf("its volumes are in place, but the kubelet says: %s", why.Message), since)
	}
	return fine(about, "its volumes are in place for the kubelet to mount")
}

func (w *Explainer) unscheduled(pod *corev1.Pod, plan *placement.Plan, below diagnosis.Finding) diagnosis.Finding {
	about, since := named(diagnosis.Pod, pod), lastLifecycleChange(pod)
	refusals, fit := map[string]int{}, 0
	for _, nodeInfo := range w.nodeInfos() {
		if why := plan.Check(nodeInfo); why != nil {
			refusals[why.Message]++
		} else {
			fit++
		}
	}
	if fit == 0 && len(refusals) > 0 {
		var counts []string
		for _, message := range slices.Sorted(maps.Keys(refusals)) {
			counts = append(counts, fmt.Sprintf("%d %s", refusals[message], message))
		}
		return w.because(about, reason.NoNodeFits.Withf("no node can take the volumes of pod %q: %s", pod.Name, strings.Join(counts, "; ")), since)
	}

	said := "no scheduler has looked at it yet"
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled {
			said = "the scheduler says: " + c.Message
		}
	}
	f := w.because(about, reason.WaitForPodScheduled.Withf("its volumes could be used on %d of %d nodes, and %s", fit, len(w.nodeInfos()), said), since)
	if text := strings.ToLower(said); (strings.Contains(text, "volume") || strings.Contains(text, "disk")) && w.Now.Sub(since) > patience && below.State != diagnosis.Stuck {
		f.State = diagnosis.Stuck // The nodes that its volumes allow lack something else.
	}
	return f
}

func (w *Explainer) missingClaim(use state.Use) diagnosis.Finding {
	about := diagnosis.Object{Kind: diagnosis.Claim, Namespace: use.Pod.Namespace, Name: use.ClaimName}
	why := reason.ClaimNotThere.Withf("pod %q names claim %q, which does not exist. Create it, or correct the name", use.Pod.Name, use.ClaimName)
	switch {
	case use.Source.Ephemeral == nil:
		why.Trouble = true
	case w.Claims.Get(about.Namespace, about.Name) != nil:
		why = reason.VolumeTaken.Withf("pod %q needs the name %q for its ephemeral volume, and a claim that is not the pod's has it", use.Pod.Name, use.ClaimName)
	default:
		why.Message = fmt.Sprintf("kube-controller-manager has yet to create the claim of ephemeral volume %q", use.Source.Name)
	}
	f := w.because(about, why, lastLifecycleChange(use.Pod))
	f.Next = "kubectl get pvc -n " + about.Namespace
	return f
}
