package fakenode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// exit is how a pod's containers ended. It is also the cause with which the worker's context ends.
type exit struct {
	code               int32
	podReason, message string
}

func (e exit) Error() string { return fmt.Sprintf("exit code %d", e.code) }

var (
	errDeleted  = errors.New("the pod is being deleted")
	errFinished = errors.New("somebody else gave the pod a terminal phase")
)

const killed = 137

// worker runs the lifecycle of one pod.
type worker struct {
	node *Node
	pod  *corev1.Pod
	// wanted is canceled when the containers should stop. present is canceled when the Pod object is gone.
	wanted, present context.Context
	stop            context.CancelCauseFunc
	forget          context.CancelFunc
	deleting        chan struct{}

	volumes  map[string]*volume
	admitted time.Time
	started  metav1.Time
}

func newWorker(node *Node, pod *corev1.Pod) *worker {
	w := &worker{
		node: node, pod: pod, admitted: time.Now(), deleting: make(chan struct{}, 1), volumes: map[string]*volume{},
	}
	w.wanted, w.stop = context.WithCancelCause(node.fleet.ctx)
	w.present, w.forget = context.WithCancel(node.fleet.ctx)
	return w
}

func (w *worker) observe(pod *corev1.Pod) {
	if seconds := pod.Spec.ActiveDeadlineSeconds; seconds != nil { // The deadline may be shortened at any time.
		deadline := time.AfterFunc(time.Until(w.admitted.Add(time.Duration(*seconds)*time.Second)), func() {
			w.stop(exit{code: killed, podReason: "DeadlineExceeded", message: "the pod was active past its deadline"})
		})
		context.AfterFunc(w.wanted, func() { deadline.Stop() })
	}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		w.stop(errFinished)
	}
	if pod.DeletionTimestamp != nil {
		w.stop(errDeleted)
		select {
		case w.deleting <- struct{}{}:
		default:
		}
	}
}

// run follows the kubelet's order: stop the containers, report that in the pod's status, unmount the volumes, and only
// then delete the pod.
func (w *worker) run() {
	fleet := w.node.fleet
	started := w.start()
	if started {
		w.runContainers()
		<-w.wanted.Done()
		fleet.runHooks(fleet.ctx, atExit, w.pod)
	}

	ended := exit{}
	if w.started.IsZero() {
		ended.code = killed
	}
	if cause := context.Cause(w.wanted); errors.As(cause, &ended) || errors.Is(cause, errDeleted) {
		w.setStatus(w.terminalStatus(ended))
	}

	fleet.runHooks(fleet.ctx, atUnmount, w.pod)
	until(fleet.ctx, w.node.alive)
	for _, v := range w.volumes {
		if v.use != nil {
			w.node.release(v.uniqueName())
		}
	}

	select {
	case <-w.present.Done():
	case <-w.deleting:
		w.writeWithRetry(func(ctx context.Context) error {
			return fleet.client.CoreV1().Pods(w.pod.Namespace).Delete(ctx, w.pod.Name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(w.pod.UID)),
			})
		})
	}
}

// start mounts the volumes and starts the containers. It returns false if the pod was stopped first.
func (w *worker) start() bool {
	if !until(w.wanted, w.node.alive) {
		return false
	}
	mounted := w.mountAll()
	if !mounted {
		return false
	}
	if hook := w.node.fleet.runHooks(w.wanted, atStart, w.pod); hook != nil {
		w.warn("Failed", hook.failure)
		w.stop(exit{code: 128, message: hook.failure})
	}
	if !until(w.wanted, w.node.alive) {
		return false
	}
	w.started = metav1.Now()
	w.setStatus(w.status(corev1.PodRunning,
		corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: w.started}}))
	return true
}

func (w *worker) terminalStatus(ended exit) corev1.PodStatus {
	phase, reason := corev1.PodSucceeded, "Completed"
	if ended.code != 0 {
		phase, reason = corev1.PodFailed, "Error"
	}
	status := w.status(phase, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: ended.code, Reason: reason, Message: ended.message, StartedAt: w.started, FinishedAt: metav1.Now(),
	}})
	if ended.podReason != "" {
		status.Reason, status.Message = ended.podReason, ended.message
	}
	return status
}

func (w *worker) status(phase corev1.PodPhase, state corev1.ContainerState) corev1.PodStatus {
	running, ready := phase == corev1.PodRunning, corev1.ConditionFalse
	if running {
		ready = corev1.ConditionTrue
	}
	status := corev1.PodStatus{
		Phase: phase, StartTime: &w.pod.CreationTimestamp,
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}},
	}
	for _, c := range w.pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: running, Started: &running})
	}
	return status
}

func (w *worker) setStatus(status corev1.PodStatus) {
	w.writeWithRetry(func(ctx context.Context) error {
		// The UID stops the patch from applying to a later pod of the same name.
		patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"uid": w.pod.UID}, "status": status})
		if err == nil {
			pods := w.node.fleet.client.CoreV1().Pods(w.pod.Namespace)
			_, err = pods.Patch(ctx, w.pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		}
		return err
	})
}

// warn creates a Warning event synchronously, so a test that sees the pod running can also see its warnings.
func (w *worker) warn(reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: w.pod.Name + "."},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: w.pod.Namespace, Name: w.pod.Name, UID: w.pod.UID,
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: "kubelet", Host: w.node.Name}, FirstTimestamp: now,
		LastTimestamp: now, Count: 1,
	}
	w.writeWithRetry(func(ctx context.Context) error {
		_, err := w.node.fleet.client.CoreV1().Events(w.pod.Namespace).Create(ctx, event, metav1.CreateOptions{})
		return err
	})
}

// writeWithRetry repeats a write until it succeeds, the API server refuses it permanently, or the pod is gone.
func (w *worker) writeWithRetry(call func(context.Context) error) {
	for until(w.present, w.node.alive) {
		err := call(w.present)
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
			return
		}
		sleep(w.present, 200*time.Millisecond)
	}
}
