package grow_test

import (
	"io"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/test/framework/fakestats"
)

var kubeletCases = map[string]func(tenant){
	"a kubelet hangs": badKubelet(fakestats.Hang, "does not answer"),
	"a kubelet sends a page": badKubelet(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<html>")
	}, "malformed"),
	"a kubelet never ends": badKubelet(func(w http.ResponseWriter, _ *http.Request) {
		for _, err := io.WriteString(w, `{"node":"`); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("a", 4096))
		}
	}, "is over 8 MiB"),
	"a kubelet redirects": badKubelet(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}, "status 302"),

	"a kubelet reports another node's claim": func(s tenant) {
		victim, liar := s.createDisk("victim"), s.onNode("liar", fakestats.Start).createDisk("own")
		liar.kubelet.Sample(victim.pod, "victim", fakestats.Filesystem(10, 100))
		liar.fill(85)
		liar.kubelet.Sample(liar.pod, "victim", fakestats.Filesystem(10, 100))
		liar.waitRequest("13Gi")
		liar.awaitReads()
		victim.expectRequest("10Gi")
		s.Get(victim.pv)
		if usage.Of(victim.pv).Known() {
			s.T().Errorf("the lie was published: %s", victim.pv.Annotations[usage.AnnUsage])
		}
	},
	"a kubelet's token can only read statistics": func(s tenant) {
		s.createDisk("data")
		s.awaitReads()
		config := rest.AnonymousClientConfig(s.Cluster.Config)
		config.BearerToken = s.kubelet.Token()
		holder, err := client.New(config, client.Options{})
		s.Must(err)
		review := &authorizationv1.SelfSubjectRulesReview{}
		review.Spec.Namespace = "moorage-system"
		s.Must(holder.Create(s.T().Context(), review))
		for _, rule := range review.Status.ResourceRules {
			for _, resource := range rule.Resources {
				if resource != "nodes/stats" && !strings.HasPrefix(resource, "selfsubject") {
					s.T().Errorf("the token may %v %s", rule.Verbs, resource)
				}
			}
		}
	},
}

// badKubelet shows that the kubelet is reported, that another node's claim grows meanwhile, and that it can recover.
func badKubelet(answer http.HandlerFunc, says string) func(tenant) {
	return func(s tenant) {
		s.kubelet.Answer(answer)
		affected, other := s.createDisk("affected"), s.onNode("good", fakestats.Start).createDisk("other")
		affected.fill(85)
		other.fill(85)
		other.waitRequest("13Gi")
		s.WaitEvent(s.Node(s.node), "UsageUnknown", says)
		affected.expectRequest("10Gi")
		s.kubelet.Answer(nil)
		affected.waitRequest("13Gi")
	}
}
