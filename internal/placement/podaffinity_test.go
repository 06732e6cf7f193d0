package placement_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
)

type podTerm = corev1.PodAffinityTerm

const byHost, byZone = corev1.LabelHostname, corev1.LabelTopologyZone

func matching(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

// term selects the pods with the label app=db.
func term(key string, changes ...func(*podTerm)) podTerm {
	t := podTerm{TopologyKey: key, LabelSelector: matching("app", "db")}
	for _, change := range changes {
		change(&t)
	}
	return t
}

func attractedBy(terms ...podTerm) func(*pod) {
	return func(p *pod) {
		p.Spec.Affinity = &corev1.Affinity{
			PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
		}
	}
}

func repelledBy(terms ...podTerm) func(*pod) {
	return func(p *pod) {
		p.Spec.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms},
		}
	}
}

func ofBlueTeam(t *podTerm) { t.NamespaceSelector = matching("team", "blue") }

func TestPodAffinityRule(t *testing.T) {
	db, web := pt.Objects{peer("a1", "db-1")}, label("app", "web")
	cached := term(byZone, func(t *podTerm) { t.LabelSelector = matching("cache", "yes") })
	checkRule(t, placement.RulePodAffinity, ruleCases{
		"the same node": {db, app(attractedBy(term(byHost))), "yes no no", `node "a2" has no pod that`},
		"the same zone": {db, app(attractedBy(term(byZone))), "yes yes no",
			`node "b1" is in topology.kubernetes.io/zone=us-east-1b, which has no pod that`},
		"the first pod of its group":  {nil, app(attractedBy(term(byZone))), "yes yes yes", ""},
		"the only pod of its group":   {pt.Objects{peer("a1", "app")}, app(attractedBy(term(byZone))), "yes yes yes", ""},
		"the first pod needs the key": {nil, app(attractedBy(term("rack"))), "no no no", "no label rack"},
		"not in its own group":        {nil, app(web, attractedBy(term(byZone))), "no no no", "has no pod"},
		"the group is terminating": {
			pt.Objects{peer("a1", "db-1", terminating)}, app(attractedBy(term(byZone))), "yes yes unknown", "terminated",
		},
		"one pod must match all terms": {
			append(db, peer("a1", "cache", web, label("cache", "yes"))), app(attractedBy(term(byZone), cached)),
			"no no no", "has no pod",
		},
		"a namespace whose labels are not known": {
			pt.Objects{peer("a1", "db-1", inNamespace("hidden"))}, app(attractedBy(term(byZone, ofBlueTeam))),
			"unknown unknown unknown", `namespace "hidden"`,
		},
	})
}

func TestPodAntiAffinityRule(t *testing.T) {
	db := pt.Objects{peer("a1", "db-1", label("revision", "1")), peer("b1", "db-2", inNamespace("mail"))}
	apart := func(changes ...func(*podTerm)) func(*pod) { return repelledBy(term(byHost, changes...)) }
	sameRevision := apart(func(t *podTerm) { t.MatchLabelKeys = []string{"revision"} })
	otherRevision := apart(func(t *podTerm) { t.MismatchLabelKeys = []string{"revision"} })
	stored := func(p *pod) { p.CreationTimestamp = metav1.NewTime(now) }
	checkRule(t, placement.RulePodAntiAffinity, ruleCases{
		"the same node": {db, app(apart()), "no yes yes",
			`node "a1" has pod "shop/db-1", which the pod's required anti-affinity excludes`},
		"the same zone":         {db, app(repelledBy(term(byZone))), "no no yes", "shop/db-1"},
		"a key that nodes lack": {db, app(repelledBy(term("rack"))), "yes yes yes", ""},
		"itself":                {pt.Objects{peer("a1", "app", apart())}, app(apart()), "yes yes yes", ""},
		"a finished pod":        {pt.Objects{peer("a1", "job", succeeded)}, app(apart()), "yes yes yes", ""},
		"the other pod's rule": {pt.Objects{peer("a2", "loner", repelledBy(term(byZone)))}, app(), "no no yes",
			`us-east-1a, which has pod "shop/loner", whose required anti-affinity excludes the pod`},
		"the other pod's own namespace": {
			pt.Objects{peer("a1", "loner", inNamespace("mail"), apart())}, app(), "yes yes yes", "",
		},
		"named namespaces":    {db, app(apart(func(t *podTerm) { t.Namespaces = []string{"mail"} })), "yes yes no", "db-2"},
		"a namespaceSelector": {db, app(apart(ofBlueTeam)), "yes yes no", "mail/db-2"},
		"all namespaces": {
			db, app(apart(func(t *podTerm) { t.NamespaceSelector = &metav1.LabelSelector{} })), "no yes no", "db-1",
		},
		"a namespace whose labels are not known": {
			pt.Objects{peer("a1", "db-1", inNamespace("hidden"))}, app(apart(ofBlueTeam)), "unknown unknown unknown", "hidden",
		},
		"matchLabelKeys":                  {db, app(label("revision", "2"), sameRevision), "yes yes yes", ""},
		"mismatchLabelKeys":               {db, app(label("revision", "1"), otherRevision), "yes yes yes", ""},
		"a label that a stored pod gains": {db, app(label("revision", "2"), sameRevision, stored), "no yes yes", "db-1"},
		"a selector that is not valid": {
			nil, app(apart(func(t *podTerm) { t.LabelSelector = matching("app", "d b") })), "unknown unknown unknown", "valid",
		},
		"preemption only on the same node": {db, app(repelledBy(term(byZone)), important), "unknown no yes", "preempt"},
	})
}

func TestTopologySpreadRule(t *testing.T) {
	type constraint = corev1.TopologySpreadConstraint
	over := func(key string, changes ...func(*constraint)) func(*pod) {
		c := constraint{
			TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: matching("app", "db"),
		}
		for _, change := range changes {
			change(&c)
		}
		return func(p *pod) { p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, c) }
	}
	inA, inBoth := pt.Objects{peer("a1", "db-1")}, pt.Objects{peer("a1", "db-1"), peer("b1", "db-2")}
	checkRule(t, placement.RuleTopologySpread, ruleCases{
		"the fuller zone": {inA, app(over(byZone)), "no no yes", "already has 1 of the pods that the pod's topology " +
			"spread counts, so the skew would be 2 and maxSkew is 1"},
		"even zones":       {inBoth, app(over(byZone)), "yes yes yes", ""},
		"a larger maxSkew": {inA, app(over(byZone, func(c *constraint) { c.MaxSkew = 2 })), "yes yes yes", ""},
		"a soft constraint": {
			inA, app(over(byZone, func(c *constraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway })), "yes yes yes", "",
		},
		"a pod that is not selected": {inA, app(over(byZone), label("app", "web")), "yes yes yes", ""},
		"minDomains": {
			inBoth, app(over(byZone, func(c *constraint) { c.MinDomains = new(int32(3)) })), "no no no", "skew",
		},
		"a node without the key": {pt.Objects{host("b1", "")}, app(over(byZone)), "yes yes no", "has no label"},
		"a node without another constraint's key": {
			pt.Objects{host("b1", ""), peer("a1", "db-1"), peer("a2", "db-2")}, app(over(byHost), over(byZone)),
			"yes yes no", "has no label",
		},
		"itself, terminating pods and other namespaces": {
			pt.Objects{peer("a1", "app"), peer("a1", "old", terminating), peer("a1", "db-1", inNamespace("mail"))},
			app(over(byZone)), "yes yes yes", "",
		},
		"matchLabelKeys": {inA, app(label("revision", "2"), over(byZone, func(c *constraint) {
			c.MatchLabelKeys = []string{"revision"}
		})), "yes yes yes", ""},
		"preemption only on the same node": {inA, app(over(byZone), important), "unknown no yes", "lower priority"},
	})

	honor, ignore := new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore)
	taintedB := append(inA, host("b1", pt.ZoneB, tainted("gpu", corev1.TaintEffectNoSchedule)))
	t.Run("nodeAffinityPolicy", func(t *testing.T) {
		onlyA := selecting(byZone, pt.ZoneA)
		set(inA...).expect(t, app(onlyA, over(byZone)), "yes yes no")
		set(inA...).expect(t, app(onlyA, over(byZone, func(c *constraint) { c.NodeAffinityPolicy = ignore })), "no no no")
	})
	t.Run("nodeTaintsPolicy", func(t *testing.T) {
		set(taintedB...).expect(t, app(over(byZone)), "no no no")
		set(taintedB...).expect(t, app(over(byZone, func(c *constraint) { c.NodeTaintsPolicy = honor })), "yes yes no")
	})
}
