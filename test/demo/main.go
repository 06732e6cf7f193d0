// Command demo replays the five founding cases, an undelete and a failover on a real control plane, with fake nodes and
// a fake EC2.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/tools"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	keep := pflag.Bool("keep", false, "leave the cluster up until Ctrl-C")
	var all []string
	for _, s := range slices.Concat(rounds...) {
		all = append(all, s.name)
	}
	names := pflag.StringSlice("cases", all, "the cases to replay")
	pflag.Parse()
	var chosen []string
	for _, name := range *names {
		plain := strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(all, plain) {
			fmt.Fprintf(os.Stderr, "--cases: %q is not one of %s\n", name, strings.Join(all, ", "))
			os.Exit(exitUsage)
		}
		chosen = append(chosen, plain)
	}
	// The signals stay caught to the end, so that a second Ctrl-C cannot cut the clean-up short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // a closed pipe, as after `| head`, must not cut it short either
	code := demo(ctx, chosen, *keep)
	stop()
	os.Exit(code)
}

func demo(ctx context.Context, chosen []string, keep bool) (code int) {
	var finished, passed bool
	root := newRunner(ctx, func(text string) { fmt.Println(text) })
	root.run(func() {
		fmt.Println("Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler, a fake EC2, " +
			"four fake nodes and Moorage...")
		began := time.Now()
		// Only the class of the undelete has a window.
		shared := founding.Start(root, ec2.New(), "--duties=bind,recycle,provision,attach,failover,undelete",
			"--undelete-window=0")
		fmt.Printf("Ready after %.0f s. The founding cases run at the same time, while a watcher checks the promises.\n",
			time.Since(began).Seconds())
		passed = true
		for _, round := range rounds {
			together := slices.DeleteFunc(slices.Clone(round), func(s story) bool { return !slices.Contains(chosen, s.name) })
			passed = ctx.Err() == nil && replay(shared, together) && passed
		}
		finished = ctx.Err() == nil
		if finished && keep {
			invite(shared)
			<-ctx.Done()
		}
	})
	switch {
	case !finished && ctx.Err() != nil:
		fmt.Println("\nInterrupted. Everything is stopped.")
		return exitInterrupted
	case !passed || root.Failed():
		fmt.Println("\nThe demo FAILED. Everything is stopped.")
		return exitFailed
	}
	fmt.Println("\nEvery case passed, and no promise was broken. Everything is stopped.")
	return 0
}

func invite(b *bed.Bed) {
	kubectl, err := tools.Kubernetes(b.T().Context(), "kubectl")
	b.Must(err)
	moorage, err := bed.Binary()
	b.Must(err)
	fmt.Printf(`
The cluster stays up. In another terminal, in this directory:

  export KUBECONFIG=%s
  alias kubectl=%s moorage=%s
  kubectl apply -f manifests/examples
  kubectl get pods,pvc,volumeattachments
  moorage explain pvc/database

Press Ctrl-C here to stop it.
`, quote(b.Cluster.Kubeconfig), quote(quote(kubectl)), quote(quote(moorage)))
}

// quote makes a path one word for a shell.
func quote(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"\\$`!&|;<>()*?[]{}#~") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
