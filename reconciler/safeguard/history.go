package safeguard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// Each write makes etcd store the whole history again. So the next write is delayed, and for longer after a burst of
	// steps.
	historyDelay, burstDelay = time.Second, 5 * time.Second
	burst                    = 8
	lastWriteTimeout         = 3 * time.Second
)

// pendingEntries has the entries that are not known to be stored yet. No step waits for its entry to be stored, so a
// crash loses these few entries.
type pendingEntries struct {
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
	// due is set while the next write must wait. text is then empty.
	due time.Time
}

func (u *pendingEntries) add(entry history.Entry) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.entries = append(u.entries[max(0, len(u.entries)+1-history.MaxEntries):], entry)
}

func (u *pendingEntries) gather(namespace string, stored *corev1.ConfigMap) historySnapshot {
	u.mu.Lock()
	defer u.mu.Unlock()
	s, old := historySnapshot{namespace: namespace, stored: stored}, ""
	if time.Now().Before(u.due) {
		s.due = u.due // Every step of a burst gets here, and the history is too large to decode each time.
		return s
	}
	if stored != nil {
		old = stored.Data[history.Key]
	}
	u.entries = notYetIn(old, u.entries)
	if len(u.entries) > 0 {
		s.text, s.err = history.Append(old, u.entries)
	}
	return s
}

// notYetIn returns the entries after the last one that the history has. One writer's entries are stored in order, but
// another writer's may follow them, and the oldest may have been dropped since.
func notYetIn(text string, entries []history.Entry) []history.Entry {
	type identity struct {
		at   int64
		step string
	}
	known, _ := history.Decode(text) // Append reports a damaged history.
	stored := make(map[identity]bool, len(known))
	for _, entry := range known {
		stored[identity{entry.At.UnixNano(), entry.Step}] = true
	}
	for i, entry := range slices.Backward(entries) {
		if stored[identity{entry.At.UnixNano(), entry.Step}] {
			return entries[i+1:]
		}
	}
	return entries
}

// forgetWritten drops the entries that a write has stored. By the next gather, a command's entries may have pushed them
// out of the history, and they would then be added a second time.
func (u *pendingEntries) forgetWritten(written *corev1.ConfigMap) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.entries = notYetIn(written.Data[history.Key], u.entries)
}

func (u *pendingEntries) delayNextWrite() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.due = time.Now().Add(historyDelay)
	if len(u.entries) >= burst {
		u.due = time.Now().Add(burstDelay)
	}
}

func (u *pendingEntries) allowNextWrite() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.due = time.Time{}
}

func decideHistory(s historySnapshot, _ time.Time) engine.Step {
	why := reason.Settled.Withf("destructive steps are recorded in ConfigMap %s/%s", s.namespace, history.ConfigMapName)
	data := map[string]string{history.Key: s.text}
	switch {
	case s.err != nil:
		return engine.Wait(reason.Retrying.Withf("no step is recorded until you delete the record: %v", s.err)).
			WithEvent(s.stored)
	case !s.due.IsZero():
		return engine.WaitUntil(s.due, why)
	case s.text == "":
		return engine.Done(why)
	case s.stored == nil:
		return engine.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: history.ConfigMapName}, Data: data,
		}, why)
	default:
		return engine.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = data })
	}
}

// writerSpec returns the controller that stores the entries. Its key is the name of the ConfigMap.
func (u *pendingEntries) writerSpec(c *cache.Cluster, namespace string) engine.Spec[string, historySnapshot] {
	return engine.Spec[string, historySnapshot]{
		Name: "history", Workers: 1, Decide: decideHistory,
		Gather: func(name string, _ engine.Pass) historySnapshot {
			return u.gather(namespace, c.ConfigMaps.Get(namespace, name))
		},
	}
}

// withHistory calls run, and stores the entries that run records. The last of them are stored after run has returned.
func withHistory(ctx context.Context, env duty.Env, run func(record func(history.Entry))) {
	pending := &pendingEntries{}
	spec := pending.writerSpec(env.API.Cluster, env.Settings.Namespace)
	paced := spec
	paced.AfterStep = func(_ string, step engine.Step) {
		if written, isWrite := step.New.(*corev1.ConfigMap); isWrite {
			pending.delayNextWrite()
			pending.forgetWritten(written)
		}
	}
	writer := engine.New(env.Env, paced)
	var writing sync.WaitGroup
	writing.Go(func() { writer.Run(ctx) })
	run(func(entry history.Entry) {
		pending.add(entry)
		writer.Wake(history.ConfigMapName)
	})
	writing.Wait()

	last, cancel := lease.Drain(ctx, lastWriteTimeout)
	defer cancel()
	pending.allowNextWrite()
	if _, err := engine.Once(last, env.API, spec, history.ConfigMapName); err != nil && last.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "the last destructive steps are in the log, and not in the record")
	}
}
