package bed_test

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

func testProxy(t *testing.T, shared *bed.Bed) {
	b, ctx := shared.For(t), t.Context()
	routed := kubernetes.NewForConfigOrDie(b.Proxy.Route(b.Cluster.Config)).CoreV1().ConfigMaps(b.Namespace)
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "object"}}
	b.Create(object)
	once := apiproxy.Match{Verb: apiproxy.AnyWrite, Name: object.Name, Times: 1}
	stored := func() string {
		live, err := b.Clientset.CoreV1().ConfigMaps(b.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
		b.Must(err)
		return live.Data["value"]
	}
	write := func(value string) error {
		live, err := routed.Get(ctx, object.Name, metav1.GetOptions{})
		if err == nil {
			live.Data = map[string]string{"value": value}
			_, err = routed.Update(ctx, live, metav1.UpdateOptions{})
		}
		return err
	}

	conflicts := b.Proxy.ForceConflicts(apiproxy.Match{Name: object.Name})
	for range 2 {
		if first, second := write("a"), write("a"); !apierrors.IsConflict(first) || second != nil {
			t.Errorf("with conflicts forced, two tries gave %v and %v, want a conflict and then success", first, second)
		}
	}
	conflicts.Lift()

	b.Proxy.Fail(once, http.StatusForbidden)
	if err := write("b"); !apierrors.IsForbidden(err) || stored() != "a" {
		t.Errorf("a failed write gave %v and stored %q", err, stored())
	}
	b.Proxy.DropReply(once)
	if err := write("c"); err == nil || stored() != "c" {
		t.Errorf("a write whose reply is dropped gave %v and stored %q", err, stored())
	}

	b.Get(object)
	watch, err := routed.Watch(ctx, metav1.ListOptions{ResourceVersion: object.ResourceVersion})
	b.Must(err)
	defer watch.Stop()
	frozen, held, written := b.Proxy.FreezeWatch("configmaps"), b.Proxy.Hold(once), make(chan error)
	go func() { written <- write("d") }()
	b.Until("the write to be held", held.Reached)
	if stored() != "c" {
		t.Error("a held write was stored")
	}
	held.Lift()
	b.Must(<-written)
	select {
	case event := <-watch.ResultChan():
		t.Fatalf("a frozen watch sent %v", event)
	case <-time.After(300 * time.Millisecond):
	}
	frozen.Lift()
	if got := (<-watch.ResultChan()).Object.(*corev1.ConfigMap).Data["value"]; got != "d" {
		t.Errorf("after the freeze the watch sent %q, want the write that it had missed", got)
	}
}
