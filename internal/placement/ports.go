package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const anyAddress = "0.0.0.0"

type hostPort struct {
	address  string
	protocol corev1.Protocol
	number   int32
}

func (a hostPort) conflictsWith(b hostPort) bool {
	return a.number == b.number && a.protocol == b.protocol &&
		(a.address == b.address || a.address == anyAddress || b.address == anyAddress)
}

// hostPortsOf returns the host ports of the containers that run for as long as the pod does.
func hostPortsOf(pod *corev1.Pod) []hostPort {
	var ports []hostPort
	add := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if pod.Spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.HostPort > 0 {
				ports = append(ports,
					hostPort{cmp.Or(port.HostIP, anyAddress), cmp.Or(port.Protocol, corev1.ProtocolTCP), port.HostPort})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	return ports
}

func (q *question) checkHostPorts(node *corev1.Node) finding {
	result := met
	for _, port := range q.ports {
		for other := range q.podsOn(node) {
			if slices.ContainsFunc(other.ports, port.conflictsWith) {
				result = worst(result, q.blockedBy(other, node, "node %q has pod %q, which already uses host port %d/%s",
					node.Name, nameOf(other), port.number, port.protocol))
			}
		}
	}
	return result
}
