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

// The scheduler tries a pod again when its claim changes, and may then still read the claim as it was. With no further
// change it leaves the pod for five minutes (kubernetes/kubernetes#44370).
const (
	// annSchedulerWoken names the pod, and its version, for which a claim was last touched.
	annSchedulerWoken = volume.Prefix + "scheduler-woken"
	// schedulerCatchesUpIn spares the write where the scheduler gets there by itself.
	schedulerCatchesUpIn = time.Second
)

var claimNotReady = regexp.MustCompile(
	`unbound immediate PersistentVolumeClaims|persistentvolumeclaim "[^"]*" not found`)

func refusedForClaim(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && claimNotReady.MatchString(c.Message)
		})
}

// overlooked is a claim whose pod is still refused for a reason that holds no more. It is zero for any other.
type overlooked struct {
	claim *corev1.PersistentVolumeClaim
	// mark is the same in whatever order several such pods are met.
	mark  string
	since time.Time
}

func gatherOverlooked(c *cache.Cluster, key cache.Ref, pass engine.Pass) (s overlooked) {
	notReady := func(use cache.Use) bool {
		return use.ClaimName != "" && (use.Claim == nil || !completed(use.Claim) &&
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

func decideOverlooked(s overlooked, now time.Time) engine.Step {
	if s.claim == nil || s.claim.Annotations[annSchedulerWoken] == s.mark {
		return engine.Done(reason.Settled.Withf("the scheduler needs no reminder"))
	}
	why := reason.SchedulerWoken.Withf("a pod still waits for claim %q, which is ready for it", s.claim.Name)
	if due := s.since.Add(schedulerCatchesUpIn); now.Before(due) {
		return engine.WaitUntil(due, why)
	}
	return engine.Patch(s.claim, why, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, annSchedulerWoken, s.mark)
	})
}

func wakeScheduler(ctx context.Context, env engine.Env) {
	c := env.API.Cluster
	controller := engine.New(env, engine.Spec[cache.Ref, overlooked]{
		Name: "bind-scheduler", Workers: 2, Decide: decideOverlooked,
		Gather: func(key cache.Ref, pass engine.Pass) overlooked { return gatherOverlooked(c, key, pass) },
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
