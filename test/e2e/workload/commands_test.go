package workload_test

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

const unchanged = "Nothing was changed"

func (s tenant) arguments(line, kubeconfig string) []string {
	if !strings.Contains(line, " -n ") {
		line += " -n " + s.Namespace
	}
	return append(strings.Fields(line), kubeconfig)
}

func (s tenant) run(code int, line string, texts ...string) bed.Result {
	s.T().Helper()
	result := s.Expect(code, s.arguments(line, s.kubeconfig), texts...)
	s.T().Logf("$ moorage %s\n%s%s", line, result.Stdout, result.Stderr)
	return result
}

// proxy returns a proxy of its own for one command, and the flag that sends the command through it.
func (s tenant) proxy() (proxy *apiproxy.Proxy, kubeconfig string) {
	s.T().Helper()
	proxy, err := apiproxy.Start(s.Cluster.Config)
	s.Must(err)
	s.T().Cleanup(proxy.Stop)
	return proxy, s.Kubeconfig(proxy.Route(s.operator))
}

// changesCluster is false for a dry run, which a deletion and an eviction ask for in their body.
func changesCluster(r apiproxy.Request) bool {
	options, _ := r.Object.(*metav1.DeleteOptions)
	if eviction, is := r.Object.(*policyv1.Eviction); is {
		options = eviction.DeleteOptions
	}
	return r.IsWrite() && !r.DryRun && (options == nil || len(options.DryRun) == 0) &&
		!strings.HasSuffix(r.Resource, "reviews")
}

// refused fails the test unless a command and its dry run both fail with these texts, and write nothing.
func (s tenant) refused(line string, texts ...string) (result bed.Result) {
	s.T().Helper()
	proxy, kubeconfig := s.proxy()
	for _, flag := range []string{" --dry-run", ""} {
		result = s.Expect(1, s.arguments(line+flag, kubeconfig), texts...)
	}
	s.T().Logf("$ moorage %s\n%s%s", line, result.Stdout, result.Stderr)
	if writes := proxy.Writes(apiproxy.Match{When: changesCluster}); len(writes) > 0 {
		s.T().Fatalf("moorage %s was refused, and yet wrote: %v", line, writes)
	}
	return result
}

// printed returns the command that follows a phrase in the output, without the word moorage.
func (s tenant) printed(result bed.Result, phrase string) string {
	s.T().Helper()
	pattern := regexp.MustCompile(`(?m)` + regexp.QuoteMeta(phrase) + `.*?moorage (.*?)(\. |\.?$)`)
	found := pattern.FindStringSubmatch(result.Stdout + result.Stderr)
	if found == nil {
		s.T().Fatalf("no command follows %q in:\n%s%s", phrase, result.Stdout, result.Stderr)
	}
	return found[1]
}

// runUntil runs a command that loses the API server at the first write for which cut returns true.
func (s tenant) runUntil(line string, cut func(apiproxy.Request) bool) (result bed.Result, wasCut bool) {
	s.T().Helper()
	proxy, kubeconfig := s.proxy()
	var lost bool // The proxy calls When under its lock.
	rule := proxy.Fail(apiproxy.Match{When: func(r apiproxy.Request) bool {
		lost = lost || changesCluster(r) && cut(r)
		return lost
	}}, http.StatusInternalServerError)
	return s.Command(s.arguments(line, kubeconfig)...), rule.Reached()
}

// nthWrite matches the nth request that changes the cluster.
func nthWrite(n int) func(apiproxy.Request) bool {
	return func(r apiproxy.Request) bool {
		if !changesCluster(r) {
			return false
		}
		n--
		return n == 0
	}
}

// expectListed fails the test unless moorage undelete lists exactly these deleted claims.
func (s tenant) expectListed(keptBy string, deleted pairs) {
	s.T().Helper()
	type item struct{ Name, Volume, KeptBy string }
	var list struct{ Items []item }
	s.Must(json.Unmarshal([]byte(s.Expect(0, s.arguments("undelete -o json", s.kubeconfig)).Stdout), &list))
	for name, p := range deleted {
		if want := (item{name, p.pv.Name, keptBy}); !slices.Contains(list.Items, want) {
			s.T().Fatalf("the list %+v lacks %+v", list.Items, want)
		}
	}
	if len(list.Items) != len(deleted) {
		s.T().Fatalf("the list is %+v, want %d claims", list.Items, len(deleted))
	}
}

// heldCommand is a command that waits before one of its writes.
type heldCommand struct {
	hold   *apiproxy.Rule
	ended  chan struct{}
	result bed.Result
}

// startUntilWrite returns once a command waits before its nth write, or has ended.
func (s tenant) startUntilWrite(line string, n int) *heldCommand {
	proxy, kubeconfig := s.proxy()
	c := &heldCommand{hold: proxy.Hold(apiproxy.Match{When: nthWrite(n)}), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		c.result = s.Command(s.arguments(line, kubeconfig)...)
	}()
	s.Until("the command's write", func() bool {
		select {
		case <-c.ended:
			return true
		default:
			return c.hold.Reached()
		}
	})
	return c
}

func (c *heldCommand) finish() bed.Result {
	c.hold.Lift()
	<-c.ended
	return c.result
}
