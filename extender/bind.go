package extender

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/placement"
)

func (e *extender) bind(ctx context.Context, args *bindArgs) extenderv1.ExtenderBindingResult {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := e.bindPod(ctx, args); err != nil {
		err = fmt.Errorf("pod %q cannot go to node %q: %w", args.PodNamespace+"/"+args.PodName, args.Node, err)
		logr.FromContextOrDiscard(ctx).Info("did not bind", "cause", err.Error())
		return extenderv1.ExtenderBindingResult{Error: err.Error() + refusalSuffix}
	}
	return extenderv1.ExtenderBindingResult{}
}

func (e *extender) bindPod(ctx context.Context, args *bindArgs) error {
	ref := cache.Ref{Kind: cache.Pod, Namespace: args.PodNamespace, Name: args.PodName}
	if e.podOf(args) == nil {
		if err := e.server.readLive(ctx, ref); err != nil {
			return err
		}
	}
	if pod := e.podOf(args); pod != nil {
		// By now the scheduler has seen every claim bound, including the WaitForFirstConsumer claims.
		if err := e.readClaims(ctx, pod, func(*corev1.PersistentVolumeClaim) bool { return false }); err != nil {
			return err
		}
	}
	r, err := e.reserveNode(args)
	if r == nil {
		return err
	}

	err = e.server.createBinding(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: args.PodNamespace, Name: args.PodName, UID: r.pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: args.Node},
	})
	if err == nil {
		return nil // The reservation lasts until the cache shows the pod on its node.
	}
	readErr := e.server.readLive(ctx, ref)
	if pod := e.podOf(args); pod != nil && pod.Spec.NodeName == args.Node {
		return nil
	}
	if now := e.now(); readErr == nil && definitelyFailed(err) {
		e.reservations.setExpiry(r, now)
		e.waiting.changed.Fire()
	} else {
		e.reservations.setExpiry(r, now.Add(unclearBindingTTL))
	}
	return err
}

// podOf returns the cached pod that a bind request refers to, or nil.
func (e *extender) podOf(args *bindArgs) *corev1.Pod {
	pod := e.cluster.Pods.Get(args.PodNamespace, args.PodName)
	if pod == nil || args.PodUID != "" && pod.UID != args.PodUID {
		return nil
	}
	return pod
}

// reserveNode checks a node and reserves its slots under one lock, so that concurrent binds see each other. It returns
// neither a reservation nor an error if the pod is already on that node.
func (e *extender) reserveNode(args *bindArgs) (*reservation, error) {
	e.reservations.mu.Lock()
	defer e.reservations.mu.Unlock()
	pod := e.podOf(args)
	switch {
	case pod == nil:
		return nil, errors.New("it no longer exists")
	case pod.Spec.NodeName == args.Node:
		return nil, nil
	case pod.Spec.NodeName != "":
		return nil, fmt.Errorf("it is on node %q already", pod.Spec.NodeName)
	}
	if plan := e.planPodLocked(pod, e.now()); plan.Restricts() {
		// Build a new NodeInfo. The one in nodeInfos may lag behind the cache, which is acceptable only for a filter.
		if why := plan.Check(placement.NewNodeInfo(e.cluster, e.cluster.Nodes.Get("", args.Node))); why != nil {
			refusals.WithLabelValues(string(verbBind), why.Name).Inc()
			e.reservations.withdrawOfferLocked(pod.UID)
			e.waiting.changed.Fire()
			return nil, errors.New(why.Message)
		}
	}
	return e.reservations.addReservationLocked(pod, args.Node), nil
}

// definitelyFailed reports whether the API server has said that a write did not, and will not, take effect.
func definitelyFailed(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && status.Status().Code >= http.StatusBadRequest &&
		status.Status().Code < http.StatusInternalServerError &&
		status.Status().Code != http.StatusRequestTimeout
}
