// Package movecleanup lets a namespace be deleted in the middle of a move. The data is kept, on a Released PV.
package movecleanup

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// pollInterval is how often a namespace with a move in progress is read. Watching all namespaces would cost more.
const pollInterval = 5 * time.Second

// readNamespace reads a Namespace. Its result is empty if the Namespace does not exist.
type readNamespace string

func (r readNamespace) String() string { return "read namespace " + string(r) }

func (r readNamespace) Send(ctx context.Context, c engine.Clients) (namespace corev1.Namespace, err error) {
	err = c.API.Get(ctx, client.ObjectKey{Name: string(r)}, &namespace)
	return namespace, client.IgnoreNotFound(err)
}

type snapshot struct {
	name      readNamespace
	namespace engine.Result[corev1.Namespace]
	claims    []*corev1.PersistentVolumeClaim
	// volume is the PV that the first of the claims names, if an operation is under way on it.
	volume   *corev1.PersistentVolume
	reserved []*corev1.PersistentVolume
	// since is when the reservations last changed.
	since time.Time
}

// Run works until ctx ends.
func Run(ctx context.Context, env duty.Env) {
	namespaces := engine.New(env.Env, engine.Spec[string, snapshot]{
		Name: "move", Workers: 1, Decide: decide,
		Gather: func(name string, pass engine.Pass) snapshot { return gather(env.API.Cluster, name, pass) },
	})
	env.API.Claims.Each(ctx, func(claim *corev1.PersistentVolumeClaim) {
		if moving.Holds(claim) {
			namespaces.Wake(claim.Namespace)
		}
	})
	env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if moving.Reserves(pv) {
			namespaces.Wake(pv.Spec.ClaimRef.Namespace)
		}
	})
	namespaces.Run(ctx)
}

func gather(c *cache.Cluster, name string, pass engine.Pass) snapshot {
	s := snapshot{name: readNamespace(name), namespace: engine.Last(pass.Record, readNamespace(name))}
	reserved := c.VolumesReservedByMove(name)
	s.claims, s.reserved = c.ClaimsHeldByMove(name), reserved
	if len(s.claims) > 0 && c.IsInOperation(s.claims[0].Spec.VolumeName) {
		s.volume = c.Volumes.Get("", s.claims[0].Spec.VolumeName)
	}
	// The Record searches its conditions one by one, so all reservations form one condition.
	var reservations []string
	for _, pv := range reserved {
		reservations = append(reservations, pv.Name, pv.Annotations[moving.AnnReservedIn])
	}
	if len(reservations) > 0 {
		s.since = pass.Record.Since(strings.Join(reservations, " "))
	}
	return s
}

func decide(s snapshot, now time.Time) engine.Step {
	namespace, next := s.namespace.Value, s.namespace.Ended.Add(pollInterval)
	switch {
	case len(s.claims)+len(s.reserved) == 0:
		return engine.Done(reason.Settled.Withf("no move holds anything in namespace %q", string(s.name)))
	case s.namespace.Err != nil || !now.Before(next) || s.namespace.Began.Before(s.since):
		return engine.Query(s.name, reason.Confirming.Withf("looking whether namespace %q is being deleted", string(s.name)))
	}
	ending := namespace.UID == "" || namespace.DeletionTimestamp != nil
	// End the reservations before removing the claims' finalizers. Otherwise, if the namespace is recreated, a new claim
	// of the same name would get the data.
	for _, pv := range s.reserved {
		if ending || string(namespace.UID) != pv.Annotations[moving.AnnReservedIn] {
			why := reason.MoveAbandoned.Withf(
				"namespace %q was deleted during a move, so volume %q is no longer reserved there. It keeps its data",
				string(s.name), pv.Name)
			return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
				volume.Retain(pv) // A PV from a backup can have the annotation together with the policy Delete.
				pv.Spec.ClaimRef.UID = moving.NoClaim
			}).WithEvent(pv)
		}
	}
	if !ending || len(s.claims) == 0 {
		return engine.WaitUntil(next, reason.Moving.Withf("a move is under way in namespace %q", string(s.name)))
	}
	return s.releaseClaim(s.claims[0])
}

// releaseClaim first retains the claim's PV. A command restores the policy Delete while the claim is still held. The
// annotation changes the PV's resourceVersion even if it is retained already, so such a write cannot land later.
func (s snapshot) releaseClaim(claim *corev1.PersistentVolumeClaim) engine.Step {
	why := reason.MoveAbandoned.Withf("namespace %q is being deleted, so claim %q no longer waits for its move",
		string(s.name), claim.Name)
	if volume.Paired(claim, s.volume) &&
		(!volume.Retained(s.volume) || s.volume.Annotations[moving.AnnReservedIn] != moving.NoNamespace) {
		return engine.Patch(s.volume, why, func(pv *corev1.PersistentVolume) {
			volume.Retain(pv)
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, moving.AnnReservedIn, moving.NoNamespace)
		})
	}
	step := engine.Patch(claim, why, func(claim *corev1.PersistentVolumeClaim) {
		controllerutil.RemoveFinalizer(claim, moving.Finalizer)
	})
	if claim.Spec.VolumeName == "" {
		return step
	}
	return step.RestingOn(cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName})
}
