package bind

import (
	"context"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// The scheduler retries a pod when the pod's claim changes, but may still read the old version of the claim. Without
// another change, it then does not retry for five minutes (kubernetes/kubernetes#44370).
const (
	// annSchedulerWoken names the pod, by UID and resourceVersion, for which Moorage last updated a claim to make the
	// scheduler retry.
	annSchedulerWoken = volume.Prefix + "scheduler-woken"
	// schedulerGrace gives the scheduler time to retry by itself, which saves a write.
	schedulerGrace = time.Second
)

var claimNotReady = regexp.MustCompile(
	`unbound immediate PersistentVolumeClaims|persistentvolumeclaim "[^"]*" not found`)

func refusedForClaim(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && claimNotReady.MatchString(c.Message)
		})
}

// staleRejection describes a claim that is ready, but whose pod the scheduler still rejects because of its claims. It
// is zero for any other claim.
type staleRejection struct {
	claim *corev1.PersistentVolumeClaim
	// mark identifies the rejected pod. With several such pods, it does not depend on their order.
	mark  string
	since time.Time
}

func gatherStaleRejection(c *cache.Cluster, key cache.Ref, pass engine.Pass) (s staleRejection) {
	notReady := func(use cache.Use) bool {
		return use.ClaimName != "" && (use.Claim == nil || !bindCompleted(use.Claim) &&
			(use.Claim.Spec.VolumeName != "" || !volume.Delayed(c.Classes.Get("", volume.ClassOf(use.Claim)))))
	}
	for _, pod := range c.PodsNaming(key.Namespace, key.Name) {
		if refusedForClaim(pod) && !slices.ContainsFunc(c.Uses(pod), notReady) {
			s.mark = max(s.mark, string(pod.UID)+"@"+pod.ResourceVersion)
		}
	}
	if s.mark != "" {
		s.claim, s.since = c.Claims.Get(key.Namespace, key.Name), pass.Record.Since("overlooked")
	}
	return s
}

func decideStaleRejection(s staleRejection, now time.Time) engine.Step {
	if s.claim == nil || s.claim.Annotations[annSchedulerWoken] == s.mark {
		return engine.Done(reason.Settled.Withf("the scheduler needs no reminder"))
	}
	why := reason.SchedulerWoken.Withf("a pod still waits for claim %q, which is ready for it", s.claim.Name)
	if due := s.since.Add(schedulerGrace); now.Before(due) {
		return engine.WaitUntil(due, why)
	}
	return engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annSchedulerWoken, s.mark)
	})
}

func wakeScheduler(ctx context.Context, env engine.Env) {
	c := env.API.Cluster
	controller := engine.New(env, engine.Spec[cache.Ref, staleRejection]{
		Name: "bind-scheduler", Workers: 2, Decide: decideStaleRejection,
		Gather: func(key cache.Ref, pass engine.Pass) staleRejection { return gatherStaleRejection(c, key, pass) },
	})
	consider := func(claim *corev1.PersistentVolumeClaim) {
		if slices.ContainsFunc(c.PodsNaming(claim.Namespace, claim.Name), refusedForClaim) {
			controller.Wake(cache.RefOf(claim))
		}
	}
	c.Claims.Each(ctx, consider)
	c.Classes.Changes(ctx, func(class *storagev1.StorageClass) {
		for _, claim := range c.UnboundClaims(class.Name) {
			consider(claim)
		}
	})
	c.Pods.Changes(ctx, func(pod *corev1.Pod) {
		if refusedForClaim(pod) {
			for _, name := range volume.ClaimNames(pod) {
				controller.Wake(claimKey(pod.Namespace, name))
			}
		}
	})
	controller.Run(ctx)
}
