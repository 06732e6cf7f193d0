package operation

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// findPods lists the pods that a workload stops, and those that must run afterwards.
func (p *planner) findPods(w *workload) {
	stopping, returning := sets.New[*corev1.Pod](), sets.New[string]()
	for _, g := range w.groups {
		changes := false
		for _, e := range g.entries {
			for _, claim := range p.leaversOf(e) {
				changes = true
				w.begun = w.begun || e.Seen != nil && claim.DeletionTimestamp != nil
				for _, pod := range p.podsOf(keyOf(claim)) {
					if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !stopping.Has(pod) {
						w.stopping = append(w.stopping, pod)
						stopping.Insert(pod)
					}
				}
			}
			if e.gives() {
				claim := p.claim(e.Record.To.Claim.Key())
				recreated := claim == nil || claim.UID != e.Record.To.UID
				changes = changes || recreated
				w.begun = w.begun || e.Seen != nil && recreated && len(p.leaversOf(e)) == 0
			}
		}
		for _, e := range g.entries {
			if !e.gives() || !changes || e.isErased() {
				continue
			}
			to := e.Record.To.Claim.Key()
			pods := p.podsThatReturn(to)
			if p.replicaOf(to).set != nil {
				e.Record.Pods = 0
			}
			e.Record.Pods = max(e.Record.Pods, len(pods)) // An earlier run may have evicted some.
			for _, pod := range pods {
				if !returning.Has(keyOf(pod).String()) {
					w.returning = append(w.returning, pod)
					returning.Insert(keyOf(pod).String())
				}
			}
		}
	}
}

// podsThatReturn returns the pods that are expected to run on a claim afterwards.
func (p *planner) podsThatReturn(claim types.NamespacedName) []*corev1.Pod {
	if r := p.replicaOf(claim); r.set != nil {
		if !r.wanted() {
			return nil
		}
		return []*corev1.Pod{p.podOfReplica(r)}
	}
	lasting := slices.DeleteFunc(slices.Clone(p.podsOf(claim)), func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return volume.Ended(pod) || pod.DeletionTimestamp != nil || len(pod.Spec.SchedulingGates) > 0 ||
			owner != nil && owner.Kind == "Job"
	})
	placed := slices.DeleteFunc(slices.Clone(lasting), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
	if len(placed) == 0 {
		return lasting[:min(len(lasting), 1)] // More may be waiting than could ever run at once.
	}
	return placed
}

// podOfReplica returns a replica's pod as its StatefulSet would create it next. An existing pod also has what admission
// has added, so it is preferred unless the template has changed.
func (p *planner) podOfReplica(r replica) *corev1.Pod {
	set, revision := r.set, r.set.Status.UpdateRevision
	pod := p.in(set.Namespace).pod(r.podName())
	if pod != nil &&
		(revision == "" || pod.Labels[appsv1.StatefulSetRevisionLabel] == revision || pod.Spec.NodeName == "") {
		return pod
	}
	return rebind.ReplicaPod(set, r.ordinal)
}

// checkPods says why a workload's pods cannot be stopped, or would not come back.
func (p *planner) checkPods(w *workload) {
	for _, pod := range w.stopping {
		switch owner := metav1.GetControllerOfNoCopy(pod); {
		case volume.Ended(pod):
		case owner == nil:
			w.refusals = append(w.refusals, p.whyBarePodStays(pod))
			continue
		case p.bypassesScheduler(pod.Namespace, owner):
			w.refuse("the template of %s %q has a nodeName, so its pods would come straight back to the claim: "+
				"use a nodeSelector", owner.Kind, owner.Name)
		}
		p.checkOtherVolumes(w, pod)
		if !p.Evict {
			w.require(flagEvict, "pod %q uses a claim that must be replaced. With --evict it is evicted, "+
				"and does not run until its claims are back", keyOf(pod))
		}
	}
}

// whyBarePodStays does not advise deleting a pod that is all that keeps a deleted claim's data.
func (p *planner) whyBarePodStays(pod *corev1.Pod) error {
	for _, name := range volume.ClaimNames(pod) {
		claim := p.claim(types.NamespacedName{Namespace: pod.Namespace, Name: name})
		if claim != nil && claim.DeletionTimestamp != nil && p.records[claim.Spec.VolumeName] == nil {
			return fmt.Errorf("claim %q is still being deleted, because pod %q uses it. "+
				"That pod has no controller, so nothing would recreate it. %s",
				keyOf(claim), pod.Name, volume.HowToReserve(claim.Spec.VolumeName))
		}
	}
	return fmt.Errorf("pod %q has no controller, so nothing would recreate it. Delete it yourself first", keyOf(pod))
}

// checkOtherVolumes looks for data that lasts only as long as a pod which is about to be evicted.
func (p *planner) checkOtherVolumes(w *workload, pod *corev1.Pod) {
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		p.note("The data on the ephemeral volumes of pod %q is erased when that pod is evicted.", keyOf(pod))
	}
	for _, name := range volume.ClaimNames(pod) {
		other := p.claim(types.NamespacedName{Namespace: pod.Namespace, Name: name})
		pv := p.volumeOf(other)
		if pv == nil || other.DeletionTimestamp == nil || p.planned[pv.Name] != nil || isEphemeral(other) ||
			slices.Contains(other.Finalizers, moving.Finalizer) || len(p.busy[keyOf(other)]) > 0 {
			continue
		}
		if e := w.entries()[0]; e.Seen != nil {
			w.refuse("%s", rebind.WhyNotEvicted(e.Record, e.names()[0].Name, other))
			continue
		}
		harm := "erase the data of"
		if volume.Retained(pv) || rebind.IsProtected(other) {
			harm = "leave it with an empty volume in place of"
		}
		w.refuse("evicting pod %q would %s claim %q, which has been deleted and lasts only as long as that pod. "+
			"To restore that claim first, run: moorage undelete pvc/%s -n %s --evict",
			keyOf(pod), harm, name, name, pod.Namespace)
	}
}

// bypassesScheduler reports whether a workload's template has a nodeName. Nothing is known of other groups' kinds.
func (p *planner) bypassesScheduler(namespace string, owner *metav1.OwnerReference) bool {
	var (
		replicaSet appsv1.ReplicaSet
		job        batchv1.Job
		found      client.Object
	)
	switch owner.APIVersion + "/" + owner.Kind {
	case "apps/v1/StatefulSet":
		set := p.in(namespace).set(owner.Name)
		return set != nil && set.Spec.Template.Spec.NodeName != ""
	case "apps/v1/ReplicaSet":
		found = &replicaSet
	case "batch/v1/Job":
		found = &job
	}
	if found != nil && p.err == nil {
		p.err = client.IgnoreNotFound(
			p.API.Client.Get(p.ctx, client.ObjectKey{Namespace: namespace, Name: owner.Name}, found))
	}
	return replicaSet.Spec.Template.Spec.NodeName != "" || job.Spec.Template.Spec.NodeName != ""
}
