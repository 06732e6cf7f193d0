package engine

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
)

// deadlineRecorder is an API server that reports the deadline of each event's creation.
type deadlineRecorder struct {
	typedcorev1.EventInterface
	deadlines chan time.Time
}

func (d deadlineRecorder) Events(string) typedcorev1.EventInterface { return d }

func (d deadlineRecorder) Create(
	ctx context.Context, event *corev1.Event, _ metav1.CreateOptions,
) (*corev1.Event, error) {
	deadline, _ := ctx.Deadline()
	d.deadlines <- deadline
	return event, nil
}

func TestAnEventCarriesTheDeadlineOfTheLease(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	held := lease.Lease{Client: fake.NewClientset().CoordinationV1(), Namespace: "own", Name: "leader", Identity: "one"}
	err := held.Hold(ctx, func(term context.Context) {
		defer stop()
		server := deadlineRecorder{deadlines: make(chan time.Time, 1)}
		NewEvents(term, server).send(Event{On: &corev1.Pod{}, Why: reason.Retrying.Withf("a cause")})
		deadline := <-server.deadlines
		bound, cancel := lease.WithCallDeadline(term, time.Hour)
		defer cancel()
		if leaseEnds, _ := bound.Deadline(); deadline.IsZero() || deadline.After(leaseEnds) {
			t.Errorf("the event may be sent until %v, and the Lease lasts until %v", deadline, leaseEnds)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
