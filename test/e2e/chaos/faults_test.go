//go:build chaos

package chaos_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
)

// pastTheLease is long enough for the standby to take over from a frozen leader.
const pastTheLease = 20 * time.Second

// faults spoils some of Moorage's requests all the time, and in turn stalls a watch or troubles the cloud.
func (r *run) faults(going context.Context) {
	some := func(verb apiproxy.Verb, share float64) apiproxy.Match {
		return apiproxy.Match{
			Verb: verb, When: func(req apiproxy.Request) bool { return req.Verb != apiproxy.Watch && rand.Float64() < share },
		}
	}
	for what, rule := range map[string]*apiproxy.Rule{
		"API conflicts":       r.Proxy.ForceConflicts(some(apiproxy.AnyWrite, 0.03)),
		"API errors 500":      r.Proxy.Fail(some(apiproxy.AnyWrite, 0.02), http.StatusInternalServerError),
		"API errors 503":      r.Proxy.Fail(some(apiproxy.Get, 0.02), http.StatusServiceUnavailable),
		"API replies dropped": r.Proxy.DropReply(some(apiproxy.AnyWrite, 0.02)),
	} {
		defer func() {
			rule.Lift()
			r.count(what, rule.Hits())
		}()
	}
	for r.pause(going, rand.N(4*time.Second)) {
		var lift func()
		if rand.IntN(2) == 0 {
			lift = r.Proxy.FreezeWatch(oneOf("pods", "nodes", "persistentvolumes", "persistentvolumeclaims", "volumeattachments",
				"configmaps")).Lift
			r.count("watches stalled", 1)
		} else {
			fault := fakecloud.Fault{
				Call: fakecloud.Call{
					Op: oneOf(fakecloud.Create, fakecloud.Delete, fakecloud.Attach, fakecloud.Detach, fakecloud.ReadDisks),
				},
				Effect: oneOf(fakecloud.Throttle, fakecloud.Throttle, fakecloud.Stall, fakecloud.Crash, fakecloud.LoseReply),
			}
			if fault.Effect == fakecloud.Crash || fault.Effect == fakecloud.LoseReply {
				fault.Times = 2
			}
			lift = r.Cloud.Inject(fault)
			r.count("cloud faults: "+string(fault.Effect), 1)
		}
		r.pause(going, rand.N(3*time.Second))
		lift()
	}
}

// blows kills the leader again and again. Now and then it also freezes it, and restarts the API server.
func (r *run) blows() {
	for i := range *kills {
		if i%10 == 0 {
			r.freeze()
		}
		if i%10 == 1 && r.ctx.Err() == nil {
			if err := r.Cluster.RestartAPIServer(r.ctx); err != nil {
				r.fail("%v", err)
			}
			r.count("API server restarts", 1)
		}
		leader := r.leader()
		if leader == nil || !r.pause(r.ctx, time.Second+rand.N(6*time.Second)) {
			return
		}
		leader.Kill()
		r.count(leadersKilled, 1)
		if i%5 != 0 {
			r.endLeases()
		}
		if !r.await("a replica to start", leader.Launch) {
			return
		}
	}
}

func (r *run) freeze() {
	if leader := r.leader(); leader != nil && r.pause(r.ctx, rand.N(3*time.Second)) {
		leader.Process().Signal(syscall.SIGSTOP)
		r.pause(r.ctx, pastTheLease)
		leader.Process().Signal(syscall.SIGCONT)
		r.count("freezes", 1)
		r.pause(r.ctx, 3*time.Second) // It shows its duties until it has noticed.
	}
}

// leader waits for the one replica that does every duty. It is nil if the run has failed.
func (r *run) leader() (leader *bed.Moorage) {
	r.await("a leader", func() error {
		for _, m := range r.replicas {
			if duties, _ := m.Metric("moorage_duty_active"); duties == 7 {
				leader = m
				return nil
			}
		}
		return errors.New("no replica does all seven duties")
	})
	return leader
}

// endLeases spares the run the wait for a dead leader's Leases to run out.
func (r *run) endLeases() {
	var leases coordinationv1.LeaseList
	if r.user.List(r.ctx, &leases) != nil {
		return
	}
	for _, lease := range leases.Items {
		if holder := lease.Spec.HolderIdentity; holder != nil && strings.HasPrefix(*holder, "moorage") {
			lease.Spec.HolderIdentity = nil
			_ = r.user.Update(r.ctx, &lease) // Otherwise it runs out.
		}
	}
}
