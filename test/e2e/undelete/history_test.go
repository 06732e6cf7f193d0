package undelete_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/safeguard"
	"moorage.dev/moorage/test/framework/apiproxy"
)

// waitErasureRecorded waits until a claim's history ends with the erasure, and returns the end of the window.
func (s tenant) waitErasureRecorded(name string) (ended history.Entry) {
	s.T().Helper()
	s.Eventually("the erasure to be in the history of claim "+name, func() error {
		var timeline struct {
			Moments []struct {
				Message     string
				Destructive *history.Entry
			}
		}
		out := s.Command("history", "pvc/"+name, "-n", s.Namespace, "-o", "json").Stdout
		s.Must(json.Unmarshal([]byte(out), &timeline))
		var kinds []string
		for _, moment := range timeline.Moments {
			step := moment.Destructive
			if step == nil {
				if len(kinds) > 0 && strings.Contains(moment.Message, "is kept") {
					return fmt.Errorf("after the erasure it says %q", moment.Message)
				}
				continue
			}
			if claim := s.Namespace + "/" + name; !strings.Contains(moment.Message, claim) ||
				!slices.Contains(step.Objects, "PersistentVolumeClaim "+claim) {
				return fmt.Errorf("this step does not name the user's claim: %+v", step)
			}
			if len(kinds) == 0 {
				ended = *step
			}
			kinds = append(kinds, step.Kind)
		}
		if !strings.HasPrefix(strings.Join(kinds, " "), "end-undelete-window delete-disk drop-disk-record") {
			return fmt.Errorf("the steps are %q: %s", kinds, out)
		}
		return nil
	})
	return ended
}

// erasuresAreRecorded has two commands and the leader write the history at the same time.
func erasuresAreRecorded(s tenant) {
	purged := map[string]*corev1.PersistentVolume{"first": s.deleted("first"), "second": s.deleted("second")}
	var purging sync.WaitGroup
	for name := range purged {
		purging.Go(func() {
			if r := s.Command("purge", "pvc/"+name, "-n", s.Namespace, s.kubeconfig); r.ExitCode != 0 || r.Stderr != "" {
				s.T().Errorf("purging %s exits with %d: %s", name, r.ExitCode, r.Stderr)
			}
		})
	}
	purging.Wait()
	s.setWindow("1s")
	s.waitErased(s.deleted("expired"))
	if ended := s.waitErasureRecorded("expired"); ended.Controller != "undelete" || ended.User != "" {
		s.T().Errorf("the leader's step is recorded as %+v", ended)
	}
	for name, pv := range purged {
		s.waitErased(pv)
		s.waitErasureRecorded(name)
		s.diagnose(0, "history pvc/"+name, "by moorage purge, run by system:serviceaccount:"+s.Namespace+":operator")
	}
}

// purgeMeetsUndelete runs a whole undelete before each of the writes with which purge ends a window.
func purgeMeetsUndelete(s tenant) {
	for nth := int64(1); nth <= 3; nth++ {
		name := fmt.Sprint("data-", nth)
		pv := s.deleted(name)
		var (
			writes           atomic.Int64
			raced, undeleted atomic.Bool
		)
		purge := s.runThrough("purge pvc/"+name, func(r apiproxy.Request) bool {
			if r.IsWrite() && writes.Add(1) == nth {
				raced.Store(true)
				undeleted.Store(s.Command("undelete", "pvc/"+name, "-n", s.Namespace, s.kubeconfig).ExitCode == 0)
			}
			return false
		})
		if !raced.Load() || undeleted.Load() == (purge.ExitCode == 0) {
			s.T().Fatalf("before write %d, the undelete ran: %t and succeeded: %t, and purge exits with %d: %s%s",
				nth, raced.Load(), undeleted.Load(), purge.ExitCode, purge.Stdout, purge.Stderr)
		}
		if undeleted.Load() {
			s.has(name, pv)
		} else {
			s.waitErased(pv)
		}
	}
}

func purgeCannotBeRecorded(s tenant) {
	pv := s.deleted("data")
	r := s.runThrough("purge pvc/data", func(r apiproxy.Request) bool { return r.IsWrite() && r.Resource == "configmaps" })
	if r.ExitCode != 0 || !strings.Contains(r.Stdout, "The window has ended") ||
		!strings.Contains(r.Stderr, "Warning: moorage history will not show") {
		s.T().Errorf("it exits with %d: %s%s", r.ExitCode, r.Stdout, r.Stderr)
	}
	s.waitErased(pv)
}

// flush records one step in the history of a namespace, as a command does.
func (s tenant) flush(own, name string) error {
	api, err := cache.Connect(s.Cluster.Config, own)
	if err != nil {
		return err
	}
	gate := safeguard.ForCommand(api, own, "purge")
	step := engine.Delete(s.Claim(name, "1Gi", ""), reason.Settled.Withf("test")).Destructive(duty.EndsUndeleteWindow)
	gate.Taken(engine.Proposal{Step: step, At: time.Now()}, false)
	return gate.Flush(s.T().Context())
}

// commandsShareTheHistory uses the tenant's namespace in place of Moorage's, so that it can delete that namespace.
func commandsShareTheHistory(s tenant) {
	const commands = 12
	var flushing sync.WaitGroup
	for i := range commands {
		flushing.Go(func() {
			if err := s.flush(s.Namespace, fmt.Sprint("data-", i)); err != nil {
				s.T().Errorf("command %d: %v", i, err)
			}
		})
	}
	flushing.Wait()
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: history.ConfigMapName}}
	s.Get(stored)
	entries, err := history.Decode(stored.Data[history.Key])
	steps := sets.New[string]()
	for _, entry := range entries {
		steps.Insert(entry.Step)
	}
	if len(entries) != commands || steps.Len() != commands {
		s.T().Errorf("%d commands left %d entries for %d steps (%v)", commands, len(entries), steps.Len(), err)
	}

	if err := s.flush(s.Name("absent"), "data"); !apierrors.IsNotFound(err) {
		s.T().Errorf("with no namespace, the error is %v", err)
	}
	blocker := s.Claim("blocker", "1Gi", "")
	blocker.Finalizers = []string{"example.com/hold"}
	s.Create(blocker)
	s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}})
	s.WaitGone(stored)
	if err := s.flush(s.Namespace, "data"); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		s.T().Errorf("in a Terminating namespace, the error is %v", err)
	}
	s.Update(blocker, func() { blocker.Finalizers = nil })
}

func retainedClaimIsSaved(s tenant) {
	claim := s.Claim("data", "1Gi", s.class.Name)
	pv := s.protect(claim)
	setPolicy := func(policy corev1.PersistentVolumeReclaimPolicy) {
		s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = policy })
	}
	hasLabel := func(value string) func() bool {
		return func() bool {
			last := moving.LastClaimOf(pv)
			return last != nil && last.Owner.Claim.Labels["app"] == value
		}
	}
	setPolicy(corev1.PersistentVolumeReclaimRetain)
	s.WaitFor(pv, "to have the saved claim", hasLabel(""))
	setPolicy(corev1.PersistentVolumeReclaimDelete)
	s.WaitFor(pv, "to lose the saved claim", func() bool { return pv.Annotations[moving.AnnLastClaim] == "" })
	setPolicy(corev1.PersistentVolumeReclaimRetain)
	s.WaitFor(pv, "to have the saved claim again", hasLabel(""))
	s.Update(claim, func() { claim.Labels = map[string]string{"app": "db"} })
	s.WaitFor(pv, "to have the new label", hasLabel("db"))
	s.Delete(claim)
	s.WaitVolume(pv, corev1.VolumeReleased)
	if !hasLabel("db")() {
		s.T().Errorf("the Released volume has the annotations %v", pv.Annotations)
	}
}

var historyCases = map[string]func(tenant){
	"erasures are recorded": erasuresAreRecorded, "purge meets undelete": purgeMeetsUndelete,
	"purge cannot be recorded": purgeCannotBeRecorded, "a retained claim is saved": retainedClaimIsSaved,
	"commands share the history": commandsShareTheHistory,
}
