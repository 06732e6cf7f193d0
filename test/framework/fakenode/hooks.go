package fakenode

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
)

// Match selects the pods that a hook applies to. IsScrub is an example.
type Match func(*corev1.Pod) bool

// Named matches the pods of that namespace and name. It may be used before the pod is created.
func Named(pod *corev1.Pod) Match {
	namespace, name := pod.Namespace, pod.Name
	return func(p *corev1.Pod) bool { return p.Namespace == namespace && p.Name == name }
}

type point int

const (
	atStart point = iota
	atExit
	atUnmount
)

// Hook blocks or fails pods at one point of their lifecycle, until Release is called.
type Hook struct {
	point    point
	match    Match
	failure  string
	reached  atomic.Bool
	released chan struct{}
	once     sync.Once
}

// Reached reports whether a pod has come to the hook.
func (h *Hook) Reached() bool { return h.reached.Load() }

// Release removes the hook, and unblocks the pods that are waiting at it.
func (h *Hook) Release() { h.once.Do(func() { close(h.released) }) }

// HoldStart keeps pods Pending, with their volumes mounted.
func (f *Fleet) HoldStart(match Match) *Hook { return f.addHook(atStart, match, "") }

// FailStart makes pods fail, with that message, before their containers have done anything.
func (f *Fleet) FailStart(match Match, message string) *Hook {
	return f.addHook(atStart, match, "failed to start: "+message)
}

// HoldExit keeps pods Running, though they are being deleted or their command is done.
func (f *Fleet) HoldExit(match Match) *Hook { return f.addHook(atExit, match, "") }

// HoldUnmount keeps the volumes of stopped pods mounted, and therefore in volumesInUse. A pod that is deleted
// gracefully also stays until the hook is released.
func (f *Fleet) HoldUnmount(match Match) *Hook { return f.addHook(atUnmount, match, "") }

// Finish makes the containers of a pod that is on one of the fleet's nodes exit with that code.
func (f *Fleet) Finish(pod *corev1.Pod, code int32) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := f.workers[pod.UID]
	if w == nil {
		return fmt.Errorf("no fake node has pod %s/%s: wait until it runs", pod.Namespace, pod.Name)
	}
	w.stop(exit{code: code})
	return nil
}

func (f *Fleet) addHook(at point, match Match, failure string) *Hook {
	hook := &Hook{point: at, match: match, failure: failure, released: make(chan struct{})}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hooks = append(f.hooks, hook)
	return hook
}

// runHooks waits at each hook that blocks the pod at this point. It returns the hook that fails the pod, or nil.
func (f *Fleet) runHooks(ctx context.Context, at point, pod *corev1.Pod) *Hook {
	f.mu.Lock()
	hooks := slices.Clone(f.hooks)
	f.mu.Unlock()
	for _, hook := range hooks {
		select {
		case <-hook.released:
			continue
		default:
		}
		if hook.point != at || !hook.match(pod) {
			continue
		}
		hook.reached.Store(true)
		if hook.failure != "" {
			return hook
		}
		select {
		case <-hook.released:
		case <-ctx.Done():
		}
	}
	return nil
}
