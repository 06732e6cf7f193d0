//go:build chaos

// Package chaos_test keeps two replicas under a churning workload on a real control plane, and breaks all around them.
package chaos_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

var (
	cycles    = flag.Int("cycles", 40, "at least so many volumes go through their whole life in each mode")
	kills     = flag.Int("kills", 3, "how often the leader is killed in each mode")
	cloudName = flag.String("cloud", "aws", "aws or openstack")
)

// stuckAfter outlasts the longest back-offs of stock's controller and of a kubelet, one after the other.
const stuckAfter = 8 * time.Minute

var nodeNames = []string{"n1", "n2", "n3", "n4", "n5", "n6"}

// run is the chaos of one mode.
type run struct {
	*bed.Bed
	t *testing.T
	// ctx ends with the first failure.
	ctx  context.Context
	stop context.CancelFunc
	// user is judged by the promise watcher like any other client.
	user     client.Client
	replicas [2]*bed.Moorage
	toHang   []*fakenode.Node

	mu     sync.Mutex
	counts map[string]int
	// hung has the machines that were made to hang, and pausedSince is zero outside a pause.
	hung        []string
	pausedSince time.Time
}

func TestChaos(t *testing.T) {
	for _, mode := range []string{"replace", "beside"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := start(t, mode == "beside")
			defer r.report()
			calm := *cycles / 8
			r.storm(*cycles-2*calm, func() {
				var running sync.WaitGroup
				running.Go(r.blows)
				running.Go(r.hangs)
				running.Go(r.pauses)
				running.Wait()
			})

			// A process that is killed all the time cannot grow, so one leader now stays for two equal rounds.
			r.storm(calm, func() {})
			before := r.footprint()
			r.storm(calm, func() {})
			r.staysFlat(before)
		})
	}
}

func start(t *testing.T, beside bool) *run {
	var cloud fakecloud.Cloud = openstack.New()
	if *cloudName == "aws" {
		cloud.Close()
		lagging := ec2.New()
		lagging.SetStaleness(time.Second)
		cloud = lagging
	}
	options := bed.Options{
		Cloud: cloud, Beside: beside, Proxy: true, Flags: []string{
			"--leader-elect=true", "--cloud-consistency-window=15s",
			"--duties=bind,recycle,provision,attach,failover,fence,undelete", "--undelete-window=2s", "--fence-after=10s",
			"--fence-per-hour=100",
		},
		Controllers: &cluster.Controllers{Binder: beside, AttachDetach: beside, Unthrottled: true},
	}
	for _, name := range nodeNames {
		options.Nodes = append(options.Nodes, fakenode.Spec{Name: name, Zone: bed.ZoneA})
	}
	r := &run{Bed: bed.Start(t, options), t: t, counts: map[string]int{}}
	r.ctx, r.stop = context.WithCancel(t.Context())
	var err error
	r.user, err = client.New(r.Cluster.Config, client.Options{})
	r.Must(err)
	r.replicas = [2]*bed.Moorage{r.Moorage, r.Replica()}
	r.Must(r.replicas[1].Launch())
	r.furnish()
	r.toHang = r.addMachinesToHang()
	r.Cloud.Observe(r.judgeCall)
	return r
}

// storm keeps the tenants and the faults going until enough life cycles have ended, and also has returned. All must
// then come to rest.
func (r *run) storm(lives int, also func()) {
	enough := r.counted(lifeCycles) + lives
	going, end := context.WithCancel(r.ctx)
	defer end()
	var running sync.WaitGroup
	for i := range min(tenants, max(lives, 1)) {
		running.Go(func() { r.tenant(going, fmt.Sprint("app", i)) })
	}
	running.Go(func() { r.faults(going) })
	running.Go(func() {
		for r.pause(going, time.Minute) {
			r.t.Logf("%d life cycles and %d kills so far", r.counted(lifeCycles), r.counted(leadersKilled))
		}
	})
	also()
	for r.counted(lifeCycles) < enough && going.Err() == nil {
		r.pause(going, time.Second)
	}
	end()
	running.Wait()
	if !r.await("all to come to rest", r.atRest) {
		r.t.FailNow()
	}
}

// await tries until there is no error, since any call may meet an API server that is down. It reports whether the run
// goes on.
func (r *run) await(what string, try func() error) bool {
	for began := time.Now(); ; {
		err := try()
		switch {
		case err == nil:
			return true
		case time.Since(began) > stuckAfter:
			r.fail("waited %s for %s: %v", stuckAfter, what, err)
		}
		if !r.pause(r.ctx, 250*time.Millisecond) {
			return false
		}
	}
}

func (r *run) pause(ctx context.Context, d time.Duration) bool {
	if r.t.Failed() { // The promise watcher has spoken.
		r.stop()
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func (r *run) fail(format string, args ...any) {
	r.t.Errorf(format, args...)
	r.stop()
}

func (r *run) count(what string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what] += n
}

func (r *run) counted(what string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[what]
}

func (r *run) report() {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(r.counts)) {
		fmt.Fprintf(&text, "\n%8d %s", r.counts[what], what)
	}
	r.t.Log(text.String())
}
