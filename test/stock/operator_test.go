//go:build real

package stock_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/stock"
	"moorage.dev/moorage/test/tools"
)

// startSidecars starts a bed on which the stock sidecars do all that touches the cloud, beside the whole controller
// manager. Moorage has the duty undelete, and in replace mode it also binds.
func startSidecars(t *testing.T, mode string) (*bed.Bed, *stock.Stack) {
	beside := mode == "beside"
	options := threeZones(bed.Options{Beside: beside, Controllers: &cluster.Controllers{
		All: true, Binder: beside, AttachDetach: beside, Unthrottled: true,
		Args: []string{"--attach-detach-reconcile-sync-period=5s", "--resource-quota-sync-period=10s"},
	}})
	for _, action := range []string{"CreateSnapshot", "CreateTags"} {
		options.Cloud.(*ec2.Cloud).SetRateLimit(action, 1000, 1000)
	}
	shared := bed.Start(t, options)
	stack := stock.Install(shared, "{controller: {batching: false}}")
	quick := []string{"--kube-api-qps=500", "--kube-api-burst=500", "--retry-interval-max=3s"}
	stack.StartSnapshots(quick...)
	stack.Start(stock.Provisioner, quick...)
	stack.Start(stock.Attacher, quick...)
	shared.Must(shared.Moorage.Start("--cloud=none", "--duties=bind,undelete"))
	return shared, stack
}

var modes = []string{"beside", "replace"}

// operator runs commands for one namespace, with the chart's role moorage-operate.
type operator struct {
	*bed.Bed
	fake   *ec2.Cloud
	config *rest.Config
	// moveIDs has the IDs in the names of the temporary objects that the commands have created.
	moveIDs *sync.Map
}

func newOperator(b *bed.Bed) operator {
	return operator{Bed: b, fake: b.Cloud.(*ec2.Cloud), config: b.Operator(), moveIDs: &sync.Map{}}
}

// run is how a command has ended.
type run struct {
	output   string
	exitCode int
	writes   int
	wasCut   bool
}

// isLastWrite says whether a command is killed after its nth write.
type isLastWrite func(n int, write apiproxy.Request) bool

func afterWrite(last int) isLastWrite {
	return func(n int, _ apiproxy.Request) bool { return n == last }
}

func uncut(int, apiproxy.Request) bool { return false }

var temporaryName = regexp.MustCompile(`moorage-move-([a-z0-9]+)-`)

// try runs a command line, which starts with "moorage". The process is killed at its first request after its last
// write.
func (o operator) try(line string, isLast isLastWrite) (run, error) {
	ctx, cancel := context.WithTimeout(o.T().Context(), bed.CommandPatience)
	defer cancel()
	proxy, err := apiproxy.Start(o.Cluster.Config)
	if err != nil {
		return run{}, err
	}
	defer proxy.Stop()
	var (
		writes atomic.Int64
		over   atomic.Bool
	)
	cut := proxy.Fail(apiproxy.Match{When: func(r apiproxy.Request) bool {
		if over.Load() {
			cancel()
			return true
		}
		if changesSomething(r) {
			over.Store(isLast(int(writes.Add(1)), r))
			if name := temporaryName.FindSubmatch(r.Body); name != nil {
				o.moveIDs.Store(string(name[1]), true)
			}
		}
		return false
	}}, http.StatusInternalServerError)

	binary, binaryErr := bed.Binary()
	kubeconfig, err := o.Cluster.WriteKubeconfig(proxy.Route(o.config))
	if err := errors.Join(binaryErr, err); err != nil {
		return run{}, err
	}
	var output strings.Builder
	cmd := exec.CommandContext(ctx, binary, strings.Fields(line)[1:]...)
	cmd.Env = append(o.Cloud.Env(), "HOME="+o.Cluster.Dir, "KUBECONFIG="+kubeconfig)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := process.Run(cmd); cmd.ProcessState == nil || ctx.Err() != nil && !cut.Reached() {
		return run{}, fmt.Errorf("%s: %w\n%s", line, errors.Join(err, ctx.Err()), &output)
	}
	return run{output.String(), cmd.ProcessState.ExitCode(), int(writes.Load()), cut.Reached()}, nil
}

// changesSomething is false for reviews and dry runs. A deletion or an eviction asks for its dry run in its body.
func changesSomething(r apiproxy.Request) bool {
	hasOptions := r.Verb == apiproxy.Delete || r.Subresource == "eviction"
	return r.IsWrite() && !r.DryRun && !strings.HasSuffix(r.Resource, "reviews") &&
		(!hasOptions || !bytes.Contains(r.Body, []byte(metav1.DryRunAll)))
}

// attempt is try for the test's own goroutine. It logs the output, which a failed test then shows.
func (o operator) attempt(line string, isLast isLastWrite) run {
	o.T().Helper()
	r, err := o.try(line, isLast)
	o.Must(err)
	o.T().Cleanup(func() {
		if o.T().Failed() {
			o.T().Logf("%s (%d writes, cut: %t)\n%s", line, r.writes, r.wasCut, r.output)
		}
	})
	return r
}

// cut runs a command, which must succeed unless it is killed.
func (o operator) cut(line string, isLast isLastWrite) run {
	o.T().Helper()
	r := o.attempt(line, isLast)
	if r.exitCode != 0 && !r.wasCut {
		o.T().Fatalf("%s has failed", line)
	}
	return r
}

// expect runs a command to its end, and fails the test unless it exits with that code and prints each of the texts.
func (o operator) expect(code int, line string, texts ...string) run {
	o.T().Helper()
	r := o.attempt(line, uncut)
	if r.exitCode != code || slices.ContainsFunc(texts, func(s string) bool { return !strings.Contains(r.output, s) }) {
		o.T().Fatalf("%s: want the code %d and %q, and got %d", line, code, texts, r.exitCode)
	}
	return r
}

// moorage returns the command line for these arguments in the operator's namespace.
func (o operator) moorage(args string) string { return "moorage " + args + " -n " + o.Namespace }

// printed returns each command in a run's output that matches a pattern. It fails the test if there is none.
func (o operator) printed(r run, pattern string) []string {
	o.T().Helper()
	commands := regexp.MustCompile(pattern).FindAllString(r.output, -1)
	if len(commands) == 0 {
		o.T().Fatalf("no command like %s was printed", pattern)
	}
	return commands
}

// paste runs kubectl commands in a shell, as an administrator.
func (o operator) paste(commands ...string) {
	o.T().Helper()
	kubectl, err := tools.Kubernetes(o.T().Context(), "kubectl")
	o.Must(err)
	shell := exec.CommandContext(o.T().Context(), "sh", "-ec", strings.Join(commands, "\n"))
	shell.Env = []string{"HOME=" + o.Cluster.Dir, "KUBECONFIG=" + o.Cluster.Kubeconfig, "PATH=" + filepath.Dir(kubectl)}
	if output, err := shell.CombinedOutput(); err != nil {
		o.T().Fatalf("%q: %v\n%s", commands, err, output)
	}
}

// everyCut reports whether all cuts are asked for, in place of a sample.
func everyCut() bool { return os.Getenv("STOCK_CUTS") == "all" }

// isInPart reports whether the ith case of a test belongs to $STOCK_PART, such as 2/4.
func isInPart(t *testing.T, i int) bool {
	var part, parts int
	text := cmp.Or(os.Getenv("STOCK_PART"), "1/1")
	if _, err := fmt.Sscanf(text, "%d/%d", &part, &parts); err != nil || part < 1 || part > parts {
		t.Fatalf("STOCK_PART is %q. For the second of four parts, set it to 2/4", text)
	}
	return i%parts == part-1
}
