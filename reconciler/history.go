package reconciler

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/history"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/reconciler/internal/duty"
)

const (
	// Each write has etcd store the whole record again. So a pause follows it, and a longer one if it had a burst of steps.
	historyPause, burstPause = time.Second, 5 * time.Second
	burst                    = 8
	lastWriteIn              = 3 * time.Second
)

// unwritten has the entries that are not known to be stored. No step waits for them, so a crash loses these few.
type unwritten struct {
	mu      sync.Mutex
	entries []history.Entry
	due     time.Time
}

type historySnapshot struct {
	namespace string
	stored    *corev1.ConfigMap
	// text is "" if nothing is to be added.
	text string
	err  error
	// due is set, and text is not, while the next write must wait.
	due time.Time
}

func (u *unwritten) add(entry history.Entry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.entries = append(u.entries[max(0, len(u.entries)+1-history.MaxEntries):], entry)
}

func (u *unwritten) gather(namespace string, stored *corev1.ConfigMap) historySnapshot {
	u.mu.Lock()
	defer u.mu.Unlock()
	s, old := historySnapshot{namespace: namespace, stored: stored}, ""
	if time.Now().Before(u.due) {
		s.due = u.due // Each step of a burst leads here, and the record is too long to decode for each.
		return s
	}
	if stored != nil {
		old = stored.Data[history.Key]
	}
	if known, _ := history.Decode(old); len(known) > 0 {
		newest := known[len(known)-1]
		written := slices.IndexFunc(u.entries, func(e history.Entry) bool { return e.At.Equal(newest.At) && e.Step == newest.Step })
		u.entries = u.entries[written+1:]
	}
	if len(u.entries) > 0 {
		s.text, s.err = history.Append(old, u.entries)
	}
	return s
}

func (u *unwritten) pause() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.due = time.Now().Add(historyPause); len(u.entries) >= burst {
		u.due = time.Now().Add(burstPause)
	}
}

func (u *unwritten) endPause() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.due = time.Time{}
}

func decideHistory(s historySnapshot, _ time.Time) reconcile.Step {
	why := reason.Settled.Withf("destructive steps are recorded in ConfigMap %s/%s", s.namespace, history.ConfigMapName)
	data := map[string]string{history.Key: s.text}
	switch {
	case s.err != nil:
		return reconcile.Wait(reason.Retrying.Withf("no step is recorded until you delete the record: %v", s.err)).WithEvent(s.stored)
	case !s.due.IsZero():
		return reconcile.WaitUntil(s.due, why)
	case s.text == "":
		return reconcile.Done(why)
	case s.stored == nil:
		return reconcile.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: history.ConfigMapName}, Data: data}, why)
	default:
		return reconcile.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = data })
	}
}

// withHistory records the destructive steps of some duties, the last of them after those have stopped.
func withHistory(run duty.Run) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		pending, namespace := &unwritten{}, env.Settings.Namespace
		spec := reconcile.Spec[string, historySnapshot]{
			Name: "history", Workers: 1, Decide: decideHistory,
			Gather: func(name string, _ reconcile.Pass) historySnapshot {
				return pending.gather(namespace, env.API.ConfigMaps.Get(namespace, name))
			},
		}
		paced := spec
		paced.AfterStep = func(_ string, step reconcile.Step) {
			if !step.Ends() {
				pending.pause()
			}
		}
		writer := reconcile.New(env.Env, paced)
		env.History = func(entry history.Entry) {
			pending.add(entry)
			writer.Wake(history.ConfigMapName)
		}
		duty.Together(run, func(ctx context.Context, _ duty.Env) { writer.Run(ctx) })(ctx, env)

		last, cancel := lease.Drain(ctx, lastWriteIn)
		defer cancel()
		pending.endPause()
		if _, err := reconcile.Once(last, env.API, spec, history.ConfigMapName); err != nil && last.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "the last destructive steps are in the log, and not in the record")
		}
	}
}
