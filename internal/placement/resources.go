package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelpers "k8s.io/component-helpers/resource"
)

// amounts holds CPU in thousandths and other resources in units, rounded up as the scheduler rounds them.
type amounts map[corev1.ResourceName]int64

func amountOf(name corev1.ResourceName, quantity resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

func formatAmount(name corev1.ResourceName, amount int64) string {
	if name == corev1.ResourceCPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	}
	return resource.NewQuantity(amount, resource.BinarySI).String()
}

// requestsOf returns what a pod takes from a node, including its place in the node's pod count. A placed pod that is
// being resized takes the larger of its old and new sizes.
func requestsOf(pod *corev1.Pod, placed bool) amounts {
	all := amounts{corev1.ResourcePods: 1}
	for name, quantity := range resourcehelpers.PodRequests(withDefaultRequests(pod), resourcehelpers.PodResourcesOptions{
		UseStatusResources: placed, InPlacePodLevelResourcesVerticalScalingEnabled: placed,
		UseDRANodeAllocatableResourceClaimStatus: placed,
	}) {
		if amount := amountOf(name, quantity); amount > 0 {
			all[name] = amount
		}
	}
	return all
}

// isStored reports whether a pod comes from the API server, and so has its defaults. A pod from a template does not.
func isStored(pod *corev1.Pod) bool { return !pod.CreationTimestamp.IsZero() }

// withDefaultRequests uses each limit that has no request as the request, as the API server does for a new pod.
func withDefaultRequests(pod *corev1.Pod) *corev1.Pod {
	if isStored(pod) {
		return pod
	}
	pod = pod.DeepCopy()
	fill := func(r *corev1.ResourceRequirements, except corev1.ResourceList) {
		requests := corev1.ResourceList{}
		maps.Copy(requests, r.Limits)
		for name := range except {
			delete(requests, name)
		}
		maps.Copy(requests, r.Requests)
		r.Requests = requests
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			fill(&containers[i].Resources, nil)
		}
	}
	if pod.Spec.Resources != nil {
		fill(pod.Spec.Resources, resourcehelpers.AggregateContainerRequests(pod, resourcehelpers.PodResourcesOptions{}))
	}
	return pod
}

func (q *question) checkResources(node *corev1.Node) finding {
	result := met
	for _, name := range slices.Sorted(maps.Keys(q.requests)) {
		free := amountOf(name, node.Status.Allocatable[name])
		var mayBeFreed int64
		for other := range q.podsOn(node) {
			free -= other.requests[name]
			if q.mayLeave(other, node) {
				mayBeFreed += other.requests[name]
			}
		}
		wanted := q.requests[name]
		if wanted <= free {
			continue
		}
		f := refusef("node %q has too little free %s (the pod requests %s, and %s is free)",
			node.Name, name, formatAmount(name, wanted), formatAmount(name, max(0, free)))
		f.Lacks = formatAmount(name, wanted-free) + " of " + string(name)
		if name == corev1.ResourceCPU {
			f.Lacks = formatAmount(name, wanted-free) + " CPU"
		}
		if name == corev1.ResourcePods {
			f = refusef("node %q has reached its limit of %d pods", node.Name, node.Status.Allocatable.Pods().Value())
		}
		if wanted <= free+mayBeFreed {
			f = doubtf("%s%s", f.why, unlessPodsLeave)
		}
		result = worst(result, f)
	}
	return result
}
