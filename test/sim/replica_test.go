package sim_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud/account"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/attacher"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/deletion"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/failover"
	"moorage.dev/moorage/reconciler/fence"
	"moorage.dev/moorage/reconciler/movecleanup"
	"moorage.dev/moorage/reconciler/provision"
	"moorage.dev/moorage/reconciler/recycle"
	"moorage.dev/moorage/reconciler/safeguard"
	"moorage.dev/moorage/reconciler/undelete"
)

// replica is one process of Moorage. It is also its controllers' engine.Driver.
type replica struct {
	process
	env duty.Env

	// acting is set once it has caught up as the leader, and deposed once its Lease has run out.
	acting, deposed bool
	// term ends when it is told to stop, and stopping is set from then until it has.
	term     context.Context
	endTerm  context.CancelFunc
	stopping bool
	jobs     map[*engine.Job]*job
	// busy counts each controller's passes that are under way, and queued has the jobs that wait for one to end.
	busy      map[string]int
	queued    []*job
	nextRound time.Time
}

type job struct {
	*engine.Job
	woken, running bool
	due            time.Time
}

func settingsFor(mode config.Mode, cloud config.Cloud, moreDuties string) *config.Run {
	settings, flags := &config.Run{}, pflag.NewFlagSet("run", pflag.PanicOnError)
	settings.AddFlags(flags)
	_ = flags.Parse([]string{
		"--mode=" + string(mode), "--duties=bind,recycle,provision,attach,failover" + moreDuties, "--components=reconciler",
		"--undelete-window=" + undeleteWindow.String(), "--fence-after=" + fenceAfter.String(),
		"--cloud=" + string(cloud), "--cluster-id=sim", "--scrub-image=moorage",
	})
	if problems := settings.Check(); len(problems) > 0 {
		panic(fmt.Sprint(problems))
	}
	return settings
}

// startReplica starts a standby.
func (w *world) startReplica() *replica {
	w.counts["replicas"]++
	r := &replica{jobs: map[*engine.Job]*job{}, busy: map[string]int{}}
	r.process = w.newProcess(fmt.Sprint("moorage", w.counts["replicas"]), r.carry)
	r.term, r.endTerm = context.WithCancel(r.ctx)
	api := cache.NewAPI(apiClient{r: &r.process}, w.settings.Namespace)
	cloud := account.Wrap(cloudClient{r}, api.Cluster)
	r.env = duty.Env{
		Env:      engine.Env{API: api, Cloud: cloud, Poller: poll.New(cloud), Driver: r},
		Settings: w.settings,
	}
	w.replicas = append(w.replicas, r)
	go func() { _ = r.env.API.Start(r.ctx) }()
	return r
}

func (w *world) lead(r *replica) {
	w.note("%s has the Lease", r.name)
	w.leader, r.env.Events = r, engine.EventsTo(func(event engine.Event) {
		if !r.deposed { // An event is a creation, which the Lease's deadline stops.
			w.recordEvent(event)
		}
	})
	duties := []duty.Run{
		bind.Run, recycle.Run, provision.Run, deletion.Run(provision.Clones), new(attacher.Duty).Run,
		failover.Run(fence.Run), undelete.Run,
	}
	if !w.beside() {
		duties = append(duties, attachdetach.Run)
	}
	if w.workload != nil {
		duties = append(duties, provision.ReleaseSnapshots, movecleanup.Run)
	}
	go func() {
		select {
		case <-r.env.API.Synced():
		case <-r.ctx.Done():
		}
		if r.env.API.CatchUp(r.term) == nil {
			w.post(r.name, func() { r.acting = true })
			safeguard.ProtectWithPauseOnly(duty.Together(duties...))(r.term, r.env)
		}
	}()
}

func (r *replica) kill() {
	r.cancel()
	r.w.replicas = slices.DeleteFunc(r.w.replicas, func(other *replica) bool { return other == r })
}

// leaveIfDrained gives the Lease up once a replica that is stopping has no pass under way.
func (r *replica) leaveIfDrained() {
	for _, passes := range r.busy {
		if passes > 0 {
			return
		}
	}
	if r.stopping {
		r.w.note("%s has stopped", r.name)
		r.stopping = false
		r.kill()
		r.w.handOver(r.w.lag())
	}
}

func (r *replica) Wake(of *engine.Job, after time.Duration) {
	r.w.post(r.name+of.Controller+of.Key, func() {
		if r.jobs[of] == nil {
			r.jobs[of] = &job{Job: of}
		}
		switch j, due := r.jobs[of], time.Now().Add(after); {
		case after <= 0:
			r.wake(j)
		case j.due.IsZero() || due.Before(j.due):
			j.due = due
			r.after(after, func() {
				if j.due.Equal(due) {
					j.due = time.Time{}
					r.wake(j)
				}
			})
		}
	})
}

func (r *replica) wake(j *job) {
	if !j.woken && !j.running {
		r.after(r.w.lag()/4, func() { r.work(j) })
	}
	j.woken = true
}

type controllerKey struct{}

func (r *replica) work(j *job) {
	if r.busy[j.Controller] == j.Workers {
		r.queued = append(r.queued, j)
		return
	}
	j.woken, j.running = false, true
	r.busy[j.Controller]++
	r.w.spawn(func() {
		j.Work(context.WithValue(r.term, controllerKey{}, j.Controller))
		r.w.post(r.name+j.Controller+j.Key, func() {
			j.running = false
			r.busy[j.Controller]--
			if j.woken {
				r.queued = append(r.queued, j)
			}
			for _, next := range r.queued {
				r.after(r.w.lag()/4, func() { r.work(next) })
			}
			r.queued = nil
			r.leaveIfDrained()
		})
	})
}

// planRound does the poller's timing.
func (r *replica) planRound() {
	if !r.acting {
		return
	}
	now := time.Now()
	due := now.Add(max(r.env.Poller.UntilDue(now), 0))
	if !r.nextRound.IsZero() && !due.Before(r.nextRound) {
		return
	}
	r.nextRound = due
	r.after(due.Sub(now), func() {
		if r.nextRound.Equal(due) {
			r.nextRound = time.Time{}
			for _, read := range r.env.Poller.Round(due) {
				r.w.spawn(func() { read(r.ctx) })
			}
		}
	})
}

func (w *world) recordEvent(event engine.Event) {
	// Those of one object keep their order.
	w.post("event"+string(event.On.GetUID()), func() {
		w.newestEvent[event.On.GetUID()], w.lastWrite = event.Why, time.Now()
		w.note("event on %s: %s: %s", title(event.On), event.Why.Name, event.Why.Message)
	})
}
