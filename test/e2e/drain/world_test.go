package drain_test

import (
	"fmt"
	"math/rand/v2"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement/placementtest"
)

const (
	// worldLabel keeps the worlds of one control plane apart. Each pod selects the nodes of its own world.
	worldLabel   = "example.com/world"
	poolLabel    = "example.com/pool"
	appLabel     = "app"
	highPriority = "high"
	driver       = string(cloud.EBS)
)

// world is a small cluster. Its name is also its namespace, and the prefix of its nodes, zones and volumes.
type world struct {
	name    string
	nodes   []*corev1.Node
	volumes []*corev1.PersistentVolume
	// objects are created after the nodes and volumes, in this order.
	objects []client.Object
	// cordoned are cordoned once the pods run.
	cordoned []string
	// target is the arguments of check-drain, and drained the nodes that they stand for.
	target, drained []string
}

func (w *world) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.name, Name: name, Labels: map[string]string{worldLabel: w.name}}
}

// addNode adds a node with room for this many disks. With 0, the node lacks the driver.
func (w *world) addNode(name, zone, cpu string, slots int32) *corev1.Node {
	node := placementtest.BareNode(name, zone)
	node.UID, node.Labels[worldLabel] = "", w.name
	node.Status.Allocatable = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse("8Gi"),
		corev1.ResourcePods: resource.MustParse("110"),
	}
	node.Status.Capacity = node.Status.Allocatable
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: w.meta("").Labels}}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{}
	if slots > 0 {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{
			Name: driver, NodeID: name, Allocatable: &storagev1.VolumeNodeResources{Count: &slots},
		})
	}
	w.nodes, w.objects = append(w.nodes, node), append(w.objects, csiNode)
	return node
}

// addDisk adds an EBS volume that is bound to a claim of this name.
func (w *world) addDisk(claim, zone string) *corev1.PersistentVolume {
	pv := placementtest.Volume(w.name+"-"+claim, zone)
	pv.UID, pv.Labels, pv.Spec.StorageClassName = "", w.meta("").Labels, className
	pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: w.name, Name: claim}
	w.volumes = append(w.volumes, pv)
	return pv
}

func (w *world) template(app, cpu string, claims ...string) corev1.PodTemplateSpec {
	t := corev1.PodTemplateSpec{Spec: placementtest.Pod("", claims...).Spec}
	t.Labels, t.Spec.NodeSelector = map[string]string{appLabel: app}, map[string]string{worldLabel: w.name}
	t.Spec.Containers = []corev1.Container{{
		Name: "app", Image: "app",
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
	}}
	return t
}

func selectorOf(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{appLabel: app}}
}

// addStatefulSet needs a volume for each claim TEMPLATE-APP-ORDINAL.
func (w *world) addStatefulSet(t corev1.PodTemplateSpec, replicas int, templates ...string) *appsv1.StatefulSet {
	app := t.Labels[appLabel]
	set := &appsv1.StatefulSet{ObjectMeta: w.meta(app)}
	set.Spec = appsv1.StatefulSetSpec{Replicas: new(int32(replicas)), Selector: selectorOf(app), Template: t}
	for _, name := range templates {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *newClaim("", name))
	}
	w.objects = append(w.objects, set)
	return set
}

func newClaim(namespace, name string) *corev1.PersistentVolumeClaim {
	claim := placementtest.Claim(name, className)
	claim.Namespace, claim.UID = namespace, ""
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	return claim
}

func (w *world) addDeployment(t corev1.PodTemplateSpec, replicas int) {
	app := t.Labels[appLabel]
	w.objects = append(w.objects, &appsv1.Deployment{
		ObjectMeta: w.meta(app),
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(replicas)), Selector: selectorOf(app), Template: t},
	})
}

func (w *world) addBudget(name, app string, maxUnavailable int) {
	w.objects = append(w.objects, &policyv1.PodDisruptionBudget{
		ObjectMeta: w.meta(name),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: selectorOf(app), MaxUnavailable: new(intstr.FromInt(maxUnavailable)),
		},
	})
}

// generator draws a world. Its nodes are small, so that pods often compete, and each other hazard is rare.
type generator struct {
	*rand.Rand
	world
	apps []string
	// crowded makes every pod prefer one node. The scheduler then packs pods, where by default it spreads them.
	crowded bool
}

var dedicated = corev1.Taint{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}

func generate(seed uint64) *world {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), world: world{name: fmt.Sprintf("w%d", seed)}}
	g.crowded = g.chance(50)
	for _, zone := range []string{"a", "b", "c"}[:pick(g, 1, 2, 2, 2, 3)] {
		for i := range pick(g, 2, 2, 2, 3) {
			g.addRandomNode(fmt.Sprintf("%s-%s%d", g.name, zone, i), g.name+"-"+zone)
		}
	}
	for range len(g.nodes)/2 + pick(g, 1, 2) {
		app := fmt.Sprintf("app%d", len(g.apps))
		g.addWorkload(app)
		g.apps = append(g.apps, app)
	}
	return &g.world
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) pickZone() string { return pick(g, g.nodes...).Labels[corev1.LabelTopologyZone] }

func (g *generator) addRandomNode(name, zone string) {
	slots := pick[int32](g, 2, 3, 4, 25, 25)
	if g.chance(3) {
		slots = 0
	}
	node := g.addNode(name, zone, pick(g, "2", "3", "4", "4"), slots)
	node.Labels[poolLabel] = pick(g, "old", "new", "new")
	if g.chance(5) {
		node.Spec.Taints = []corev1.Taint{dedicated}
	}
	if g.chance(5) {
		g.cordoned = append(g.cordoned, name)
	}
}

func (g *generator) addWorkload(app string) {
	t, replicas := g.randomTemplate(app), pick(g, 1, 2, 2, 3)
	switch kind := g.IntN(100); {
	case kind < 45:
		templates := pick(g, []string{"data"}, []string{"data"}, []string{"data", "wal"})
		g.addReplicaVolumes(app, replicas, templates)
		set := g.addStatefulSet(t, replicas, templates...)
		set.Spec.PodManagementPolicy = pick(g, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	case kind < 57:
		g.addDisk(app, g.pickZone())
		t.Spec.Volumes, replicas = placementtest.Pod("", app).Spec.Volumes, pick(g, 1, 1, 2)
		g.addDeployment(t, replicas)
	case kind < 90:
		g.addDeployment(t, replicas)
	case kind < 94:
		t = g.template(app, "100m")
		g.objects = append(g.objects,
			&appsv1.DaemonSet{ObjectMeta: g.meta(app), Spec: appsv1.DaemonSetSpec{Selector: selectorOf(app), Template: t}})
		return
	case kind < 98:
		t.Spec.RestartPolicy = corev1.RestartPolicyNever
		g.objects = append(g.objects,
			&batchv1.Job{ObjectMeta: g.meta(app), Spec: batchv1.JobSpec{Template: t, BackoffLimit: new(pick[int32](g, 0, 6))}})
		return
	default:
		t.Namespace, t.Name = g.name, app
		g.objects = append(g.objects, &corev1.Pod{ObjectMeta: t.ObjectMeta, Spec: t.Spec})
		return
	}
	if g.chance(30) {
		g.addBudget(app, app, pick(g, 0, 1, 1, 1))
		if g.chance(8) {
			g.addBudget(app+"-too", app, 1)
		}
	}
}

func (g *generator) addReplicaVolumes(app string, replicas int, templates []string) {
	local := g.chance(6)
	for i := range replicas {
		home := pick(g, g.nodes...)
		for _, template := range templates {
			pv := g.addDisk(fmt.Sprintf("%s-%s-%d", template, app, i), home.Labels[corev1.LabelTopologyZone])
			if local {
				pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}}
				pv.Spec.NodeAffinity.Required = placementtest.Selector(placementtest.In(corev1.LabelHostname, home.Name))
			}
		}
	}
}

func (g *generator) randomTemplate(app string) corev1.PodTemplateSpec {
	t := g.template(app, pick(g, "250m", "500m", "500m", "1", "1", "1500m"))
	spec, affinity := &t.Spec, &corev1.Affinity{}
	spec.Affinity = affinity
	spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse(pick(g, "1Gi", "1Gi", "2Gi", "3Gi"))
	term := func(app string) []corev1.PodAffinityTerm {
		key := pick(g, corev1.LabelHostname, corev1.LabelHostname, corev1.LabelTopologyZone)
		return []corev1.PodAffinityTerm{{LabelSelector: selectorOf(app), TopologyKey: key}}
	}
	anyApp := pick(g, append(g.apps, app)...)
	switch rule := g.IntN(100); {
	case rule < 18:
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: term(pick(g, app, app, anyApp)),
		}
	case rule < 24:
		affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term(anyApp)}
	case rule < 38:
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: term(app)[0].TopologyKey, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector:    selectorOf(app),
			NodeTaintsPolicy: new(pick(g, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)),
		}}
	case rule < 44:
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	case rule < 50:
		spec.NodeSelector[poolLabel] = pick(g, g.nodes...).Labels[poolLabel]
	}
	if g.chance(20) {
		spec.Tolerations = []corev1.Toleration{{Key: dedicated.Key, Operator: corev1.TolerationOpExists}}
	}
	if g.chance(5) {
		spec.PriorityClassName = highPriority
	}
	if g.crowded {
		favourite := placementtest.Selector(placementtest.In(corev1.LabelHostname, pick(g, g.nodes...).Name))
		affinity.NodeAffinity = &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
				{Weight: 100, Preference: favourite.NodeSelectorTerms[0]},
			},
		}
	}
	return t
}

// chooseTarget picks the nodes to drain. At least one of them has a pod, if any node has.
func (w *world) chooseTarget(seed uint64, pods []corev1.Pod) {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 1))}
	busy := slices.DeleteFunc(slices.Clone(w.nodes), func(node *corev1.Node) bool {
		return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
	})
	first, second := w.nodes[0], pick(g, w.nodes...)
	if len(busy) > 0 {
		first = pick(g, busy...)
	}
	chosen := func(node *corev1.Node) bool { return node == first }
	w.target = []string{first.Name}
	switch kind, zone, pool := g.IntN(100), first.Labels[corev1.LabelTopologyZone], first.Labels[poolLabel]; {
	case kind < 6:
		chosen = func(node *corev1.Node) bool { return node.Labels[corev1.LabelTopologyZone] == zone }
		w.target = []string{"--zone", zone}
	case kind < 12:
		chosen = func(node *corev1.Node) bool { return node.Labels[poolLabel] == pool }
		w.target = []string{"-l", fmt.Sprintf("%s=%s,%s=%s", worldLabel, w.name, poolLabel, pool)}
	case kind < 28:
		chosen = func(node *corev1.Node) bool { return node == first || node == second }
		w.target = append(w.target, second.Name)
	}
	for _, node := range w.nodes {
		if chosen(node) {
			w.drained = append(w.drained, node.Name)
		}
	}
}
