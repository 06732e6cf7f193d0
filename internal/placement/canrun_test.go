package placement_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

type node = corev1.Node

// host is a node with 2 CPUs, 2Gi of memory and room for 10 pods.
func host(name, zone string, changes ...func(*node)) *node {
	n := pt.BareNode(name, zone)
	n.Status.Allocatable = quantities("cpu=2", "memory=2Gi", "pods=10")
	for _, change := range changes {
		change(n)
	}
	return n
}

func quantities(entries ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, entry := range entries {
		name, amount, _ := strings.Cut(entry, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// app is the pod that is asked about. It and each peer have the label app=db.
func app(changes ...func(*pod)) *pod { return peer("", "app", changes...) }

func peer(node, name string, changes ...func(*pod)) *pod {
	p := pt.PodOn(node, name)
	p.Labels = map[string]string{"app": "db"}
	for _, change := range changes {
		change(p)
	}
	return p
}

func using(claims ...string) func(*pod) {
	return func(p *pod) { p.Spec.Volumes = pt.Pod("", claims...).Spec.Volumes }
}

func label(key, value string) func(*pod) { return func(p *pod) { p.Labels[key] = value } }
func inNamespace(name string) func(*pod) { return func(p *pod) { p.Namespace = name } }
func terminating(p *pod)                 { pt.Deleted(p) }
func succeeded(p *pod)                   { p.Status.Phase = corev1.PodSucceeded }
func important(p *pod)                   { p.Spec.Priority = new(int32(100)) }

// setting is the nodes a1, a2 and b1 with two slots each, and the namespaces shop and mail. The objects replace those.
type setting struct {
	cluster *cache.Cluster
	nodes   []*node
	*placement.Scene
}

func set(objects ...cache.Object) setting {
	s := setting{cluster: cache.New(pt.CSINode("a1", 2), pt.CSINode("a2", 2), pt.CSINode("b1", 2))}
	s.nodes = []*node{host("a1", pt.ZoneA), host("a2", pt.ZoneA), host("b1", pt.ZoneB)}
	var pods []*pod
	for _, obj := range objects {
		s.cluster.Put(obj)
		switch obj := obj.(type) {
		case *pod:
			pods = append(pods, obj)
		case *node:
			s.nodes[slices.IndexFunc(s.nodes, func(n *node) bool { return n.Name == obj.Name })] = obj
		}
	}
	s.Scene = placement.NewScene(s.cluster, s.nodes, pods, []*corev1.Namespace{
		{ObjectMeta: metav1.ObjectMeta{Name: "shop"}},
		{ObjectMeta: metav1.ObjectMeta{Name: "mail", Labels: map[string]string{"team": "blue"}}},
	}, placement.Options{Now: now})
	return s
}

// expect compares the answers for a1, a2 and b1 with want, such as "yes no unknown", and returns the other verdicts.
func (s setting) expect(t *testing.T, p *pod, want string) (notYes []placement.Verdict) {
	t.Helper()
	var answers []string
	for _, n := range s.nodes {
		verdict := s.CanRun(p, n)
		answers = append(answers, string(verdict.Answer))
		if verdict.Answer != placement.Yes {
			notYes = append(notYes, verdict)
		}
	}
	if got := strings.Join(answers, " "); got != want {
		t.Fatalf("got %q, want %q: %+v", got, want, notYes)
	}
	return notYes
}

// ruleCases are the cases of one rule. says is in the first answer that is not Yes.
type ruleCases map[string]struct {
	objects    pt.Objects
	pod        *pod
	want, says string
}

func checkRule(t *testing.T, rule placement.Rule, cases ruleCases) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			for i, verdict := range set(c.objects...).expect(t, c.pod, c.want) {
				if verdict.Rule != rule || verdict.Why == "" || i == 0 && !strings.Contains(verdict.Why, c.says) {
					t.Errorf("got %+v, want rule %q and %q", verdict, rule, c.says)
				}
			}
		})
	}
}

func TestFirstRefusalWins(t *testing.T) {
	gated := func(p *pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "quota"}} }
	s := set(host("a1", pt.ZoneA, cordoned), peer("a2", "old", requesting("cpu=2"), terminating),
		peer("a2", "web", listening(80)), peer("a1", "big", requesting("cpu=2")))
	var got []placement.Rule
	for _, verdict := range s.expect(t, app(requesting("cpu=1"), listening(80), gated), "no no unknown") {
		got = append(got, verdict.Rule)
	}
	want := []placement.Rule{placement.RuleCordon, placement.RuleHostPorts, placement.RuleNotModelled}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFindNode(t *testing.T) {
	inTheWay := placement.Obstacle{InTheWay: types.NamespacedName{Namespace: "shop", Name: "db-1"}}
	apart := repelledBy(term(corev1.LabelHostname))
	for name, c := range map[string]struct {
		objects pt.Objects
		pod     *pod
		want    placement.Verdict
	}{
		"the first node by name": {nil, app(), placement.Verdict{Answer: placement.Yes, Node: "a1"}},
		"Yes before Unknown": {
			pt.Objects{peer("a1", "db-1"), peer("a2", "db-2", terminating)}, app(apart),
			placement.Verdict{Answer: placement.Yes, Node: "b1"},
		},
		"Unknown before No": {
			pt.Objects{peer("a1", "db-1"), peer("a2", "db-2", terminating), peer("b1", "db-3")}, app(apart),
			placement.Verdict{
				Answer: placement.Unknown, Rule: placement.RulePodAntiAffinity, Node: "a2",
				Why: `node "a2" has pod "shop/db-2", which the pod's required anti-affinity excludes, ` +
					`but pod "shop/db-2" is terminating`,
			},
		},
		"only the nodes that the volumes allow": {
			append(data(inZones(pt.ZoneB)), peer("b1", "db-1")), app(using("data"), apart),
			placement.Verdict{
				Answer: placement.No, Rule: placement.RulePodAntiAffinity, Node: "b1", Obstacle: inTheWay,
				Why: `node "b1" has pod "shop/db-1", which the pod's required anti-affinity excludes`,
			},
		},
		"the node that passed the most rules leads": {
			append(data(inZones(pt.ZoneA)), host("a1", pt.ZoneA, cordoned), peer("a2", "db-1")), app(using("data"), apart),
			placement.Verdict{
				Answer: placement.No, Rule: placement.RulePodAntiAffinity, Node: "a2", Obstacle: inTheWay,
				Why: `node "a2" has pod "shop/db-1", which the pod's required anti-affinity excludes; node "a1" is cordoned`,
			},
		},
		"a zone without nodes": {
			data(inZones("us-east-1c")), app(using("data")),
			placement.Verdict{
				Answer: placement.No, Rule: placement.RuleVolumes,
				Why: "no node is in us-east-1c, where the pod's volumes can be used",
			},
		},
		"a local volume of a node that is gone": {
			data(nfs, requiring(corev1.LabelHostname, "gone")), app(using("data")),
			placement.Verdict{
				Answer: placement.No, Rule: placement.RuleVolumes,
				Why: `no node can use the pod's volumes. For example, node "a1" does not match the node affinity of ` +
					`volume "data", which claim "data" is bound to`,
			},
		},
		"the zone's node lacks the driver": {
			append(data(inZones(pt.ZoneB)), withoutDrivers("b1")), app(using("data")),
			placement.Verdict{
				Answer: placement.No, Rule: placement.RuleVolumes, Node: "b1",
				Why: `node "b1" has not registered the CSI driver ebs.csi.aws.com`,
			},
		},
		"a cause that is the same for all nodes": {
			nil, app(using("data")),
			placement.Verdict{Answer: placement.No, Rule: placement.RuleVolumes, Why: `claim "data" does not exist`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := set(c.objects...).FindNode(c.pod); got != c.want {
				t.Errorf("got %+v\nwant %+v", got, c.want)
			}
		})
	}
}

func TestFindNodeNamesFewNodes(t *testing.T) {
	s := set()
	s.AddNode(s.nodes[0], pt.ZoneA)
	s.AddNode(s.nodes[0], pt.ZoneA)
	why := s.FindNode(app(requesting("cpu=3"))).Why
	if strings.Count(why, "too little free cpu") != 3 || !strings.HasSuffix(why, "; 2 more nodes are refused too") {
		t.Error(why)
	}
	empty := placement.NewScene(cache.New(), nil, nil, nil, placement.Options{})
	if got := empty.FindNode(app()); got.Answer != placement.No {
		t.Errorf("with no nodes: %+v", got)
	}
}
