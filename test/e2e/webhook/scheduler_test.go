package webhook_test

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"moorage.dev/moorage/test/framework/bed"
)

const secondScheduler = "moorage-scheduler"

func secondSchedulerRouting(t *testing.T, b *bed.Bed) {
	wantScheduler := func(pod *corev1.Pod, name string) {
		t.Helper()
		await(b, pod, "left to scheduler "+name,
			func(a *answer) bool { return a.annotated() && a.object.(*corev1.Pod).Spec.SchedulerName == name })
	}
	boundClaim(b, "disk", bed.ZoneA)
	files := b.Claim("files", "1Gi", b.Namespace)
	b.Create(b.NFSVolume("files", "1Gi", b.Namespace), files)
	b.WaitBound(files)
	pod := b.Pod("app", "disk")
	wantScheduler(pod, corev1.DefaultSchedulerName)

	stop := holdLease(b)
	defer stop()
	wantScheduler(pod, secondScheduler)
	wantScheduler(b.Pod("app", "files"), corev1.DefaultSchedulerName)
	own := b.Pod("app", "disk")
	own.Spec.SchedulerName = "batch"
	wantScheduler(own, "batch")

	stop()
	wantScheduler(pod, corev1.DefaultSchedulerName)
}

// holdLease stands in for the second scheduler, with the library by which that takes its Lease and gives it up.
func holdLease(b *bed.Bed) (stop func()) {
	lock, err := resourcelock.New(resourcelock.LeasesResourceLock, bed.SystemNamespace, secondScheduler,
		b.Clientset.CoreV1(),
		b.Clientset.CoordinationV1(), resourcelock.ResourceLockConfig{Identity: "test"})
	b.Must(err)
	ctx, stop := context.WithCancel(b.T().Context())
	go leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: time.Hour, RenewDeadline: time.Minute, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	})
	return stop
}
