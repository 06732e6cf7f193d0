package cluster_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"moorage.dev/moorage/test/framework/cluster"
)

func TestControlPlane(t *testing.T) {
	cluster.WaitForSlot(t)
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	eventually := func(condition wait.ConditionWithContextFunc) {
		t.Helper()
		must(wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 2*time.Minute, true, condition))
	}
	c, err := cluster.Start(ctx, cluster.Options{Scheduler: true})
	must(err)
	defer c.Stop()
	core := c.Clientset.CoreV1()

	config, err := c.ServiceAccount(ctx, "default", "tenant")
	must(err)
	if _, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().
		List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a service account with no role listed nodes: got %v, want Forbidden", err)
	}

	_, err = core.PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "share"},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:    corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				NFS: &corev1.NFSVolumeSource{Server: "nfs.invalid", Path: "/"},
			},
		},
	}, metav1.CreateOptions{})
	must(err)
	_, err = core.Pods("default").Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	must(err)
	eventually(func(ctx context.Context) (bool, error) {
		pod, err := core.Pods("default").Get(ctx, "app", metav1.GetOptions{})
		return len(pod.Status.Conditions) > 0, err // the scheduler has found no node
	})

	available := func(ctx context.Context) (bool, error) {
		pv, err := core.PersistentVolumes().Get(ctx, "share", metav1.GetOptions{})
		return pv.Status.Phase == corev1.VolumeAvailable, err
	}
	if early, _ := available(ctx); early {
		t.Error("the volume became Available with the stock binder off")
	}
	must(c.StartControllers(ctx, cluster.Stock()))
	eventually(available)
}
