package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func refuse(pod *corev1.Pod, message string) *corev1.Pod {
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable", Message: message},
	}
	return pod
}

// unscheduled replaces the scene's pod with pod app, which the scheduler refuses. Only node n1 is left in its zone.
func (s *scene) unscheduled() *corev1.Pod {
	s.unused()
	s.remove(s.nodes[1], s.csiNodes[1])
	s.hasDetails = true
	pod := refuse(s.newPod("app", "", "data"), "0/2 nodes are available")
	pod.Labels, pod.Spec.Containers = map[string]string{"app": "shop"}, []corev1.Container{{Name: "app"}}
	return pod
}

// neighbour adds a pod of the same application on node n1.
func (s *scene) neighbour() *corev1.Pod {
	pod := s.newPod("neighbour", "n1")
	pod.Labels, pod.Status.Phase = map[string]string{"app": "shop"}, corev1.PodRunning
	return pod
}

// stranded leaves no node in the volume's zone.
func (s *scene) stranded() *corev1.Pod {
	s.remove(s.nodes[0], s.csiNodes[0])
	return s.unscheduled()
}

func (s *scene) pinTo(node string) {
	s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/a"}}
	s.pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}}
}

func requestCPU(pod *corev1.Pod, amount string) {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func onHostWith(app string) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{LabelSelector: selecting(app), TopologyKey: corev1.LabelHostname}}
}

const refusedByNodes, fitsNoNode = "pod: refused by each node", "pod: no node takes its volumes"

var schedulingCases = []testCase{
	{"a driver publishes no capacity", "pod/app", "pod: driver reports no capacity", stuck, func(s *scene) {
		refuse(s.unscheduled(), "1 node(s) did not have enough free storage").Spec.Volumes[0].
			PersistentVolumeClaim.ClaimName = s.newClaim("new").Name
		s.class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
		s.add(&storagev1.CSIDriver{
			ObjectMeta: meta("", s.class.Provisioner), Spec: storagev1.CSIDriverSpec{StorageCapacity: new(true)},
		})
	}},
	{"two zones", "pod/both", "pod: volumes in different zones", stuck, func(s *scene) {
		s.unused()
		s.pair("logs", "vol-0e", zoneB)
		s.newPod("both", "", "data", "logs")
	}},
	{"a nodeSelector for another zone", "pod/app", "pod: excludes its volumes' zone", stuck, func(s *scene) {
		s.unscheduled().Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zoneB}
	}},
	{"a scheduling gate", "pod/app", "pod: scheduling gate", waits, func(s *scene) {
		s.unscheduled().Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/quota"}}
	}},
	{"its claim is being provisioned", "pod/app", "pod: unscheduled for its claims", waits, func(s *scene) {
		s.provisioned().CreationTimestamp = *ago(10 * time.Second)
		s.newPod("app", "", "new")
	}},
	{"a local volume's node is gone", "pod/app", "pod: its volume's node is gone", stuck, func(s *scene) {
		s.unscheduled()
		s.pinTo("n9")
	}},
	{"a local volume's node has lost its label", "pod/app", "pod: its volume's node is gone", stuck, func(s *scene) {
		s.unscheduled()
		s.pinTo("n1")
		delete(s.nodes[0].Labels, corev1.LabelHostname)
	}},
	{"a rollout that is not scheduled", "pod/web-new-1", "pod: rollout waits for itself", stuck, func(s *scene) {
		refuse(s.rollout(""), "0/3 nodes are available")
	}},
	{"ReadWriteOncePod", "pod/app", "pod: ReadWriteOncePod claim in use", stuck, func(s *scene) {
		s.claim.Spec.AccessModes[0] = corev1.ReadWriteOncePod
		s.newPod("app", "", "data")
	}},
	{"a silent scheduler", "pod/app", "pod: scheduler silent", stuck, func(s *scene) {
		s.unscheduled().Status.Conditions = nil
	}},
	{"an unknown scheduler", "pod/app", "pod: scheduler silent", stuck, func(s *scene) {
		pod := s.unscheduled()
		pod.Status.Conditions, pod.Spec.SchedulerName = nil, "volcano"
	}},
	{"unscheduled, for a restricted user", "pod/app", "pod: unscheduled, nodes unknown", stuck, func(s *scene) {
		s.unscheduled()
		s.hide(facts.NeedStorage)
	}},
	{"no nodes", "pod/app", refusedByNodes, stuck, func(s *scene) { s.stranded(); s.remove(s.nodes[2]) }},

	{"no slot, and no driver", "pod/third", fitsNoNode, stuck, func(s *scene) {
		s.csiNodes[0].Spec.Drivers[0].Allocatable.Count = new(int32(1))
		s.remove(s.csiNodes[1])
		s.pair("logs", "vol-0e", zoneA)
		s.newPod("third", "", "logs")
	}},
	{"no node plugin", "pod/app", fitsNoNode, stuck, func(s *scene) { s.unscheduled(); s.remove(s.csiNodes[0]) }},
	{"another pod has the disk", "pod/app", refusedByNodes, stuck, func(s *scene) {
		refuse(s.newPod("app", "", "data"), "0/3 nodes are available")
		s.nodes[0].Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	}},
	{"a cordoned node", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.unscheduled()
		s.nodes[0].Spec.Unschedulable = true
	}},
	{"a cordoned node that is not Ready", "pod/app", fitsNoNode, stuck, func(s *scene) {
		s.unscheduled()
		s.silenceNode()
		s.nodes[0].Spec.Unschedulable = true
	}},
	{"a cordoned node that also has too little CPU", "pod/app", refusedByNodes, stuck, func(s *scene) {
		requestCPU(s.unscheduled(), "3")
		s.nodes[0].Spec.Unschedulable = true
	}},
	{"a nodeSelector that no node meets", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.unscheduled().Spec.NodeSelector = map[string]string{"disk": "fast"}
	}},
	{"a taint", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.unscheduled()
		s.nodes[0].Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}
	}},
	{"the taint of a node that is not Ready", "pod/app", fitsNoNode, stuck, func(s *scene) {
		s.unscheduled()
		s.silenceNode()
		s.nodes[0].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule}}
	}},
	{"too little CPU", "pod/app", refusedByNodes, stuck, func(s *scene) {
		requestCPU(s.unscheduled(), "3")
		s.nodes[2].Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("8")
	}},
	{"anti-affinity", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.neighbour()
		s.unscheduled().Spec.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: onHostWith("shop")},
		}
	}},
	{"pod affinity", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.unscheduled().Spec.Affinity = &corev1.Affinity{
			PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: onHostWith("cache")},
		}
	}},
	{"a host port", "pod/app", refusedByNodes, stuck, func(s *scene) {
		listens := []corev1.Container{{Name: "app", Ports: []corev1.ContainerPort{{HostPort: 80, ContainerPort: 80}}}}
		s.unscheduled().Spec.Containers, s.neighbour().Spec.Containers = listens, listens
	}},
	{"topology spread", "pod/app", refusedByNodes, stuck, func(s *scene) {
		s.neighbour()
		s.unscheduled().Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: selecting("shop"),
		}}
	}},
	{"too little storage capacity", "pod/app", refusedByNodes, stuck, func(s *scene) {
		refuse(s.unscheduled(), "0/2 nodes are available: 1 node(s) did not have enough free storage")
	}},
	{"too little CPU, in a bundle", "pod/app", refusedByNodes, stuck, func(s *scene) {
		refuse(s.unscheduled(), "0/2 nodes are available: 1 Insufficient cpu")
		s.hasDetails = false
	}},
	{"a rule that Moorage does not check", "pod/app", refusedByNodes, stuck, func(s *scene) { s.unscheduled() }},

	{"no node in the volume's zone", "pod/app", fitsNoNode, stuck, func(s *scene) { s.stranded() }},
	{"no move without a VolumeSnapshotClass", "pod/app", fitsNoNode, stuck, func(s *scene) {
		s.stranded()
		s.snapshotClasses = nil
	}},
	{"no move of an ephemeral volume", "pod/app", fitsNoNode, stuck, func(s *scene) { s.giveClaimTo(s.stranded()) }},
	{"no move of a static volume", "pod/app", fitsNoNode, stuck, func(s *scene) { s.stranded(); s.makeStatic() }},
	{"no move to a cordoned node", "pod/app", fitsNoNode, stuck, func(s *scene) {
		s.stranded()
		s.nodes[2].Spec.Unschedulable = true
	}},
	{"no move to a node with too little CPU", "pod/app", fitsNoNode, stuck, func(s *scene) {
		requestCPU(s.stranded(), "3")
	}},
	{"no move of a local volume", "pod/app", refusedByNodes, stuck, func(s *scene) {
		requestCPU(s.unscheduled(), "3")
		s.nodes[2].Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("8")
		s.pinTo("n1")
	}},
}
