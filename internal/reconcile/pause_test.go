package reconcile

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/pause"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/state"
)

// pauseServer has a pause, or with nil nothing.
type pauseServer struct {
	client.WithWatch
	stored *corev1.ConfigMap
}

func (s pauseServer) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	if s.stored == nil || key.Name != s.stored.Name {
		return apierrors.NewNotFound(corev1.Resource("any"), key.Name)
	}
	s.stored.DeepCopyInto(obj.(*corev1.ConfigMap))
	return nil
}

func TestARestoreHoldsOnlyTheStepsThatErase(t *testing.T) {
	stored := pause.NewAfterRestore("own", time.Now())
	stored.UID, stored.ResourceVersion, stored.CreationTimestamp = "pause", "1", metav1.NewTime(time.Now().Add(-time.Minute))
	for name, env := range map[string]Env{
		"once the pause is stored": {API: state.Over(pauseServer{stored: stored}, "own")},
		"before that": {
			API:           state.Over(pauseServer{}, "own"),
			BeforeErasing: func(context.Context) error { return errors.New("etcd was restored") },
		},
	} {
		env.Pause = NewPause("own", func() {})
		for harm, goesOn := range map[Harm]bool{
			DeletesDisk: false, StartsScrub: false, DropsDiskRecord: false, EndsWindow: false,
			ForcesDetach: true, DeletesPod: true, StopsMachine: true,
		} {
			step := Call(request{}, reason.Reason{}).Destructive(harm, state.Ref{Kind: state.Node, Name: "n1"})
			c := New(env, Spec[string, Step]{
				Name: t.Name(), Gather: func(string, Pass) Step { return step }, Decide: func(step Step, _ time.Time) Step { return step },
			})
			p := c.newPass("key", func() {})
			if err := env.API.Read(t.Context(), p.Live, step.RestsOn[0], env.Pause.ref); err != nil {
				t.Fatal(err)
			}
			if got, err := p.decide(t.Context()); (got.Verb == VerbCall) != goesOn {
				t.Errorf("%s, %s becomes %q with the error %v", name, harm, got, err)
			}
		}
	}
}
