package placement_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

func cordoned(n *node) { n.Spec.Unschedulable = true }

func tainted(key string, effect corev1.TaintEffect) func(*node) {
	return func(n *node) { n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: effect}) }
}

func tolerating(key string) func(*pod) {
	return func(p *pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
	}
}

func selecting(key, value string) func(*pod) {
	return func(p *pod) { p.Spec.NodeSelector = map[string]string{key: value} }
}

func requesting(entries ...string) func(*pod) {
	return func(p *pod) {
		p.Spec.Containers = append(p.Spec.Containers,
			corev1.Container{Name: "main", Resources: corev1.ResourceRequirements{Requests: quantities(entries...)}})
	}
}

func listening(port int32, changes ...func(*corev1.ContainerPort)) func(*pod) {
	return func(p *pod) {
		ports := []corev1.ContainerPort{{ContainerPort: port, HostPort: port}}
		for _, change := range changes {
			change(&ports[0])
		}
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Ports: ports})
	}
}

// asInit turns the pod's last container into an init container, and asSidecar into a sidecar.
func asInit(p *pod) {
	last := len(p.Spec.Containers) - 1
	p.Spec.InitContainers = append(p.Spec.InitContainers, p.Spec.Containers[last])
	p.Spec.Containers = p.Spec.Containers[:last]
}

func asSidecar(p *pod) {
	p.Spec.Containers[len(p.Spec.Containers)-1].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	asInit(p)
}

func TestNodeAffinityRule(t *testing.T) {
	checkRule(t, placement.RuleNodeAffinity, ruleCases{
		"nodeSelector": {nil, app(selecting(corev1.LabelTopologyZone, pt.ZoneB)), "no no yes", "nodeSelector"},
		"required affinity": {nil, app(func(p *pod) {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: pt.Selector(pt.In(corev1.LabelHostname, "a2")),
			}}
		}), "no yes no", "required node affinity"},
		"nodeName is ignored": {nil, peer("a1", "app"), "yes yes yes", ""},
	})
}

func TestTaintRule(t *testing.T) {
	nodes := pt.Objects{
		host("a1", pt.ZoneA, tainted("gpu", corev1.TaintEffectNoSchedule)),
		host("a2", pt.ZoneA, tainted("old", corev1.TaintEffectNoExecute)),
		host("b1", pt.ZoneB, tainted("spot", corev1.TaintEffectPreferNoSchedule)),
	}
	checkRule(t, placement.RuleTaints, ruleCases{
		"not tolerated": {nodes, app(), "no no yes", "taint gpu:NoSchedule"},
		"one tolerated": {nodes, app(tolerating("gpu")), "yes no yes", "taint old:NoExecute"},
	})
}

func TestCordonRule(t *testing.T) {
	nodes := pt.Objects{
		host("a1", pt.ZoneA, cordoned),
		host("a2", pt.ZoneA, cordoned, tainted(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule)),
	}
	checkRule(t, placement.RuleCordon, ruleCases{
		"with and without its taint": {nodes, app(), "no no yes", `node "a1" is cordoned`},
		"tolerated":                  {nodes, app(tolerating(corev1.TaintNodeUnschedulable)), "yes yes yes", ""},
	})
}

func TestResourceRule(t *testing.T) {
	one := requesting("cpu=1")
	busy := pt.Objects{peer("a1", "other", one)}
	checkRule(t, placement.RuleResources, ruleCases{
		"an exact fit": {busy, app(one), "yes yes yes", ""},
		"too much": {busy, app(requesting("cpu=1001m")), "no yes yes",
			`node "a1" has too little free cpu (the pod requests 1001m, and 1 is free)`},
		"memory":                       {nil, app(requesting("memory=3Gi")), "no no no", "requests 3Gi, and 2Gi is free"},
		"an init container runs alone": {busy, app(one, one, asInit), "yes yes yes", ""},
		"a large init container":       {busy, app(requesting("cpu=2"), asInit), "no yes yes", "cpu"},
		"a sidecar adds up":            {busy, app(one, one, asSidecar), "no yes yes", "cpu"},
		"overhead": {
			busy, app(one, func(p *pod) { p.Spec.Overhead = quantities("cpu=1m") }), "no yes yes", "cpu",
		},
		"pod-level requests": {busy, app(one, func(p *pod) {
			p.Spec.Resources = &corev1.ResourceRequirements{Requests: quantities("cpu=2")}
		}), "no yes yes", "cpu"},
		"a template's limit is its request": {busy, app(func(p *pod) {
			p.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: quantities("cpu=2")}}}
		}), "no yes yes", "cpu"},
		"an extended resource": {
			pt.Objects{host("b1", pt.ZoneB, func(n *node) { n.Status.Allocatable = quantities("pods=1", "a.b/gpu=1") })},
			app(requesting("a.b/gpu=1")), "no no yes", "a.b/gpu",
		},
		"the pod count": {
			append(busy, host("a1", pt.ZoneA, func(n *node) { n.Status.Allocatable = quantities("pods=1") })),
			app(), "no yes yes", "limit of 1 pods",
		},
		"a pod that has yet to shrink": {pt.Objects{peer("a1", "other", one, func(p *pod) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{
				Name: "main", Resources: &corev1.ResourceRequirements{Requests: quantities("cpu=2")},
			}}
		})}, app(one), "no yes yes", "cpu"},
		"an overcommitted resource that is not requested": {
			pt.Objects{peer("a1", "other", requesting("cpu=3"))}, app(requesting("cpu=0")), "yes yes yes", "",
		},
		"itself, a finished pod and a terminating pod": {
			pt.Objects{peer("a1", "app", one), peer("a2", "job", one, succeeded), peer("b1", "old", one, terminating)},
			app(one, one), "yes yes unknown", "unless pods that are terminating",
		},
		"preemption": {
			append(busy, peer("a2", "equal", one, important)), app(one, one, important), "unknown no yes", "lower priority",
		},
		"no preemption": {busy, app(one, one, important, func(p *pod) {
			p.Spec.PreemptionPolicy = new(corev1.PreemptNever)
		}), "no yes yes", "cpu"},
	})
}

func TestHostPortRule(t *testing.T) {
	on := func(ip string) func(*corev1.ContainerPort) { return func(p *corev1.ContainerPort) { p.HostIP = ip } }
	udp := func(p *corev1.ContainerPort) { p.Protocol = corev1.ProtocolUDP }
	unpublished := func(p *corev1.ContainerPort) { p.HostPort = 0 }
	web := pt.Objects{peer("a1", "web", listening(80)), peer("a2", "local", listening(80, on("192.0.2.1")))}
	checkRule(t, placement.RuleHostPorts, ruleCases{
		"the same port":     {web, app(listening(80)), "no no yes", `pod "shop/web", which already uses host port 80/TCP`},
		"another port":      {web, app(listening(81)), "yes yes yes", ""},
		"another protocol":  {web, app(listening(80, udp)), "yes yes yes", ""},
		"another address":   {web, app(listening(80, on("192.0.2.2"))), "no yes yes", "80/TCP"},
		"no host port":      {web, app(listening(80, unpublished)), "yes yes yes", ""},
		"a sidecar":         {web, app(listening(80), asSidecar), "no no yes", "80/TCP"},
		"an init container": {web, app(listening(80), asInit), "yes yes yes", ""},
		"preemption":        {web, app(listening(80), important), "unknown unknown yes", `may preempt pod "shop/web"`},
		"the host's network": {
			web, app(listening(80, unpublished), func(p *pod) { p.Spec.HostNetwork = true }), "no no yes", "80/TCP",
		},
	})
}

func TestWhatIsNotModelled(t *testing.T) {
	const nowhere = "unknown unknown unknown"
	scheduledBy := func(name string) func(*pod) { return func(p *pod) { p.Spec.SchedulerName = name } }
	nominated := pt.Objects{peer("", "next", func(p *pod) { p.Status.NominatedNodeName = "a1" })}
	checkRule(t, placement.RuleNotModelled, ruleCases{
		"another scheduler":   {pt.Objects{host("a1", pt.ZoneA, cordoned)}, app(scheduledBy("volcano")), nowhere, "volcano"},
		"Moorage's scheduler": {nil, app(scheduledBy("moorage-scheduler")), "yes yes yes", ""},
		"a gate": {nil, app(func(p *pod) {
			p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}}
		}), nowhere, `gate "quota"`},
		"a resource claim": {nil, app(func(p *pod) {
			p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}}
		}), nowhere, "resource claims"},
		"a group": {nil, app(func(p *pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{} }), nowhere, "group"},
		"a kubelet feature": {nil, app(func(p *pod) {
			p.Spec.HostNetwork, p.Spec.HostUsers = true, new(false)
		}), nowhere, "kubelet feature"},
		"a node that is not Ready": {pt.Objects{host("a1", pt.ZoneA, func(n *node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}}
		})}, app(), "unknown yes yes", "not Ready"},
		"a nominated pod":                     {nominated, app(), "unknown yes yes", `pod "shop/next"`},
		"a nominated pod of a lower priority": {nominated, app(important), "yes yes yes", ""},
	})
	t.Run("no scheduler can use a disk in another zone", func(t *testing.T) {
		set(data(inZones(pt.ZoneB))...).expect(t, app(using("data"), scheduledBy("volcano")), "no no unknown")
	})
}
