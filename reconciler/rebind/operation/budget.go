package operation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// checkBudgets compares each disruption budget with the number of pods that are stopped at the same time. An eviction
// knows only its own pod, so the first would succeed, and the second would wait for ever.
func (p *planner) checkBudgets() {
	turns := map[int][]*workload{}
	for _, w := range p.workloads {
		if len(w.refusals) == 0 {
			turns[w.turn] = append(turns[w.turn], w)
		}
	}
	for _, turn := range slices.Sorted(maps.Keys(turns)) {
		stopped := map[*policyv1.PodDisruptionBudget]int32{}
		for _, w := range turns[turn] {
			// The pods of the first turn are down now, and are Ready again before a later turn begins.
			recovers := turn > 0 && slices.ContainsFunc(turns[0], func(down *workload) bool { return down.owner == w.owner })
			if why := p.whyNotEvictable(w, stopped, recovers); why != "" {
				w.require(flagDisableEviction, "%s. With --disable-eviction the pods are deleted regardless", why)
			}
		}
	}
}

// whyNotEvictable adds a workload's pods to those that are stopped, and says which budget forbids that.
func (p *planner) whyNotEvictable(w *workload, stopped map[*policyv1.PodDisruptionBudget]int32, recovers bool) string {
	var tooTight *policyv1.PodDisruptionBudget
	for _, pod := range w.stopping {
		for _, budget := range p.budgetsOf(pod) {
			allowed := budget.Status.DisruptionsAllowed
			if recovers {
				allowed = budget.Status.ExpectedPods - budget.Status.DesiredHealthy
			}
			if rebind.IsReady(pod) && !volume.Ended(pod) && !p.DisableEviction {
				stopped[budget]++
			}
			if stopped[budget] > max(allowed, 0) {
				tooTight = budget
			}
		}
	}
	if tooTight != nil {
		status := tooTight.Status
		why := fmt.Sprintf("the pods of %s cannot be evicted: %d Ready pod(s) must stop at the same time, "+
			"and PodDisruptionBudget %q allows %d now", w.name, stopped[tooTight], keyOf(tooTight), status.DisruptionsAllowed)
		if stopped[tooTight] <= status.ExpectedPods-status.DesiredHealthy {
			why += fmt.Sprintf(". Only %d of its %d pods are healthy, and it would allow this once all are",
				status.CurrentHealthy, status.ExpectedPods)
		}
		return why
	}
	for _, pod := range w.stopping {
		switch err := p.tryToStop(pod); {
		case err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		case apierrors.IsTooManyRequests(err) && recovers:
		case apierrors.IsTooManyRequests(err) || len(p.budgetsOf(pod)) > 1 && !p.DisableEviction:
			return fmt.Sprintf("pod %q cannot be evicted: %s", keyOf(pod), strings.TrimSuffix(err.Error(), "."))
		case engine.IsRefusal(err):
			w.refuse("the API server would refuse to stop pod %q: %w", keyOf(pod), err)
		default:
			p.err = err
		}
	}
	return ""
}

func (p *planner) budgetsOf(pod *corev1.Pod) (budgets []*policyv1.PodDisruptionBudget) {
	n := p.in(pod.Namespace)
	for i := range n.budgets {
		selector, err := metav1.LabelSelectorAsSelector(n.budgets[i].Spec.Selector)
		if err == nil && selector.Matches(labels.Set(pod.Labels)) {
			budgets = append(budgets, &n.budgets[i])
		}
	}
	return budgets
}

// tryToStop evicts or deletes a pod in a dry run.
func (p *planner) tryToStop(pod *corev1.Pod) error {
	switch {
	case p.err != nil:
		return p.err
	case p.DisableEviction:
		return p.API.Client.Delete(p.ctx, pod.DeepCopy(), client.DryRunAll)
	}
	options := &metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &pod.UID}, DryRun: []string{metav1.DryRunAll},
	}
	return p.API.Client.SubResource("eviction").Create(p.ctx, pod.DeepCopy(), &policyv1.Eviction{DeleteOptions: options})
}

// recheck repeats the checks of a workload's pods just before its claims are deleted, as hours may have passed. It
// returns the workload as it is now, and why it must wait for a budget, or why it cannot go on.
func (p *planner) recheck(planned *workload) (w *workload, wait string, err error) {
	for _, e := range planned.entries() {
		for _, name := range e.names() {
			delete(p.namespaces, name.Namespace)
		}
	}
	w = &workload{name: planned.name, groups: planned.groups}
	seen := sets.New[*corev1.Pod]()
	for _, e := range planned.entries() {
		for _, claim := range p.leaversOf(e) {
			for _, pod := range p.podsOf(keyOf(claim)) {
				if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !seen.Has(pod) {
					w.stopping = append(w.stopping, pod)
					seen.Insert(pod)
				}
			}
		}
	}
	p.checkPods(w)
	wait = p.whyNotEvictable(w, map[*policyv1.PodDisruptionBudget]int32{}, false)
	err, p.err = p.err, nil
	if len(w.missing) > 0 {
		w.refuse("%s", w.missing[0])
	}
	return w, wait, cmp.Or(err, errors.Join(w.refusals...))
}
