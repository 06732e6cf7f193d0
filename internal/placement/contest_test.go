package placement_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

func spreadOver(key string) func(*pod) {
	return func(p *pod) {
		p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: matching("app", p.Labels["app"]),
		})
	}
}

func TestContest(t *testing.T) {
	cpu := func(amount string) func(*pod) { return requesting("cpu=" + amount) }
	inZoneA := selecting(corev1.LabelTopologyZone, pt.ZoneA)
	disks := slices.Concat(pt.Bound(pt.Volume("d1", pt.ZoneB)), pt.Bound(pt.Volume("d2", pt.ZoneB)),
		pt.Bound(pt.Volume("d3", pt.ZoneB)), pt.Bound(pt.Volume("d4", pt.ZoneA)), pt.Bound(pt.Volume("anywhere")))
	for name, c := range map[string]struct {
		objects  pt.Objects
		entrants [][]func(*pod)
		// want has the answer for each entrant, and why is a part of the first entrant's cause.
		want, why string
	}{
		"as many large pods as nodes": {nil, [][]func(*pod){{cpu("2")}, {cpu("2")}, {cpu("2")}}, "yes yes yes", ""},
		"a packing exists, but small pods can spread over all nodes": {
			nil, [][]func(*pod){{cpu("2"), inZoneA}, {cpu("1"), inZoneA}, {cpu("1"), inZoneA}}, "unknown yes yes",
			"only nodes a1, a2 can take the pod, and 2 other pods may use up the free cpu there first (shop/p1, shop/p2)",
		},
		"a pod without volumes can take the only node of a disk": {
			disks, [][]func(*pod){{cpu("1"), using("d1")}, {cpu("1500m")}}, "unknown yes", "only node b1",
		},
		"a pod that cannot go to that node is no rival": {
			disks, [][]func(*pod){{cpu("1"), using("d1")}, {cpu("1500m"), inZoneA}}, "yes yes", "",
		},
		"three disks for two slots": {
			disks, [][]func(*pod){{using("d1")}, {using("d2")}, {using("d3")}}, "unknown unknown unknown", "volume slots",
		},
		"one disk for two pods": {
			disks, [][]func(*pod){{using("d4")}, {using("d4")}}, "unknown unknown", `pod "shop/p1" also needs claim "d4"`,
		},
		"a node that the scheduler accepts lacks the driver": {
			append(pt.Objects{withoutDrivers("a2")}, disks...), [][]func(*pod){{using("d4")}}, "unknown",
			`may pick node "a2", but node "a2" has not registered`,
		},
		"only an attachment shows the disk's zone": {
			append(pt.Objects{pt.Attached("anywhere", "a1")}, disks...), [][]func(*pod){{using("anywhere")}}, "unknown",
			`may pick node "b1"`,
		},
		"no node is large enough": {nil, [][]func(*pod){{cpu("3")}}, "no", `node "a1" has too little free cpu`},
		"spread over zones always leaves the emptiest zone": {
			nil, slices.Repeat([][]func(*pod){{spreadOver(corev1.LabelTopologyZone)}}, 3), "yes yes yes", "",
		},
		"anti-affinity with a node for each": {
			nil, slices.Repeat([][]func(*pod){{repelledBy(term(corev1.LabelHostname))}}, 3), "yes yes yes", "",
		},
		"anti-affinity with too few nodes": {
			nil, slices.Repeat([][]func(*pod){{repelledBy(term(corev1.LabelHostname)), inZoneA}}, 3),
			"unknown unknown unknown", "anti-affinity or topology spread",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var pods []*pod
			for i, changes := range c.entrants {
				pods = append(pods, peer("", fmt.Sprint("p", i), changes...))
			}
			contest := set(c.objects...).NewContest(pods, nil)
			var answers []string
			for _, p := range pods {
				answers = append(answers, string(contest.Prospect(p).Answer))
			}
			if got, first := strings.Join(answers, " "), contest.Prospect(pods[0]); got != c.want ||
				!strings.Contains(first.Why, c.why) {
				t.Errorf("got %q and %+v, want %q and %q", got, first, c.want, c.why)
			}
		})
	}
}

// TestContestAgainstEveryOrder plays every order of the pods and every choice of a node, with CanRun as the scheduler.
func TestContestAgainstEveryOrder(t *testing.T) {
	answers, needlessDoubts := map[placement.Answer]int{}, 0
	for seed := range uint64(500) {
		s, pods := drawContest(rand.New(rand.NewPCG(seed, 0)))
		contest, prospects := s.NewContest(pods, nil), map[*pod]placement.Prospect{}
		for _, p := range pods {
			prospects[p] = contest.Prospect(p)
		}
		play := everyOrder{setting: s, seen: sets.New[string](), stranded: sets.New[*pod](), placed: sets.New[*pod]()}
		play.from(pods, make([]string, len(pods)))
		for p, prospect := range prospects {
			answers[prospect.Answer]++
			if prospect.Answer == placement.Yes && play.stranded.Has(p) ||
				prospect.Answer == placement.No && play.placed.Has(p) {
				t.Fatalf("seed %d: pod %s gets %+v, and some order contradicts that", seed, p.Name, prospect)
			}
			if prospect.Answer == placement.Unknown && !play.stranded.Has(p) {
				needlessDoubts++
			}
		}
	}
	t.Logf("%v. %d of the unknown pods find a node in every order", answers, needlessDoubts)
	if len(answers) != 3 || needlessDoubts > answers[placement.Yes]/4 {
		t.Error("want all three answers, and few needless doubts")
	}
}

func drawContest(r *rand.Rand) (s setting, entrants []*pod) {
	var objects pt.Objects
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	draw := func(node, name string) *pod {
		p := peer(node, name, label("app", pick("db", "web")),
			requesting("cpu="+pick("100m", "500m", "1", "1500m"), "memory="+pick("100Mi", "500Mi", "1Gi")))
		key := pick(corev1.LabelHostname, corev1.LabelTopologyZone)
		someApp := term(key, func(t *podTerm) { t.LabelSelector = matching("app", pick("db", "web")) })
		rules := []func(*pod){
			repelledBy(someApp), attractedBy(someApp), spreadOver(key), spreadOver(corev1.LabelTopologyZone), listening(80),
			selecting(corev1.LabelTopologyZone, pt.ZoneA),
		}
		for _, rule := range rules {
			if r.IntN(8) == 0 {
				rule(p)
			}
		}
		var claims []string
		for i := range max(0, r.IntN(5)-2) {
			claims = append(claims, fmt.Sprint(name, "-", i))
		}
		zone := pick(pt.ZoneA, pt.ZoneA, pt.ZoneB)
		for _, claim := range claims {
			objects = append(objects, pt.Bound(pt.Volume(claim, zone))...)
		}
		using(claims...)(p)
		return p
	}
	for i := range r.IntN(3) {
		resident := draw(pick("a1", "a2", "b1"), fmt.Sprint("resident", i))
		objects = append(objects, resident)
	}
	for i := range 2 + r.IntN(3) {
		entrants = append(entrants, draw("", fmt.Sprint("p", i)))
	}
	return set(objects...), entrants
}

type everyOrder struct {
	setting
	seen             sets.Set[string]
	stranded, placed sets.Set[*pod]
}

// from goes on from a state in which each pod is on a node, or on "".
func (o everyOrder) from(pods []*pod, nodes []string) {
	state := strings.Join(nodes, ",")
	if o.seen.Has(state) {
		return
	}
	o.seen.Insert(state)
	stuck := true
	for i, p := range pods {
		for _, n := range o.nodes {
			if nodes[i] != "" || o.CanRun(p, n).Answer != placement.Yes {
				continue
			}
			stuck, nodes[i] = false, n.Name
			o.placed.Insert(p)
			o.Add(p, n.Name)
			o.from(pods, nodes)
			o.Remove(p)
			nodes[i] = ""
		}
	}
	for i, p := range pods {
		if stuck && nodes[i] == "" {
			o.stranded.Insert(p)
		}
	}
}
