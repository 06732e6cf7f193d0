package resize

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
)

// subject is a claim with what the checks need to know about it.
type subject struct {
	claim *corev1.PersistentVolumeClaim
	// pv and class are nil if they do not exist.
	pv    *corev1.PersistentVolume
	class *storagev1.StorageClass
	pods  []*corev1.Pod
}

// scene is what a plan is made from. Its claims and StatefulSets have their managedFields, which the cache drops.
type scene struct {
	subjects []subject
	// set is the StatefulSet that the request names, or nil. For a request that names claims, sets has those of the
	// namespace.
	set       *appsv1.StatefulSet
	sets      []appsv1.StatefulSet
	allowance growth.Allowance
	pause     pause.Pause
	// isPartial says that subjects has only the claims that appeared while the command ran.
	isPartial bool
}

// readNamespace puts the namespace's claims and pods in the cache.
func (r *resizer) readNamespace(ctx context.Context) error {
	return r.api.Read(ctx, cache.Live{},
		cache.Ref{Kind: cache.Claim, Namespace: r.namespace}, cache.Ref{Kind: cache.Pod, Namespace: r.namespace})
}

func (r *resizer) readSet(ctx context.Context) (*appsv1.StatefulSet, error) {
	set := &appsv1.StatefulSet{}
	err := r.api.Client.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: r.set}, set)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no StatefulSet %q in namespace %q", r.set, r.namespace)
	}
	return set, err
}

// findReplicaClaims returns the cached claims that have the name of a replica's claim, in the order of their ordinals.
func (r *resizer) findReplicaClaims() (claims []string) {
	byOrdinal := map[int32]string{}
	for _, claim := range r.api.ClaimsIn(r.namespace) {
		if ordinal, isReplica := volume.ReplicaOrdinal(claim.Name, r.template, r.set); isReplica {
			byOrdinal[ordinal] = claim.Name
		}
	}
	for _, ordinal := range slices.Sorted(maps.Keys(byOrdinal)) {
		claims = append(claims, byOrdinal[ordinal])
	}
	return claims
}

// readScene reads the facts about some claims, after readNamespace. It leaves out a claim that does not exist.
func (r *resizer) readScene(ctx context.Context, claims []string) (s scene, err error) {
	if r.set == "" {
		var sets appsv1.StatefulSetList
		err = r.api.Client.List(ctx, &sets, client.InNamespace(r.namespace))
		s.sets = sets.Items
	} else {
		s.set, err = r.readSet(ctx)
	}
	if err != nil {
		return s, err
	}
	pauseRef := cache.Ref{Kind: cache.ConfigMap, Namespace: r.own, Name: pause.ConfigMapName}
	if err := r.api.Read(ctx, cache.Live{}, pauseRef, cache.Ref{Kind: cache.Class}); err != nil {
		return s, err
	}
	s.pause = pause.Of(r.api.ConfigMaps.Get(r.own, pause.ConfigMapName))
	for _, name := range claims {
		claim := &corev1.PersistentVolumeClaim{}
		err := r.api.Client.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: name}, claim)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err == nil {
			err = r.readVolume(ctx, claim)
		}
		if err != nil {
			return s, err
		}
		s.subjects = append(s.subjects, subjectOf(r.api.Cluster, claim))
	}
	s.allowance, err = growth.ReadAllowance(ctx, r.api.Client, r.namespace)
	return s, err
}

func (r *resizer) readVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName == "" {
		return nil
	}
	return r.api.Read(ctx, cache.Live{}, cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName})
}

// subjectOf returns the zero subject for a nil claim.
func subjectOf(c *cache.Cluster, claim *corev1.PersistentVolumeClaim) subject {
	if claim == nil {
		return subject{}
	}
	return subject{
		claim: claim, pv: c.Volumes.Get("", claim.Spec.VolumeName), class: c.Classes.Get("", volume.ClassOf(claim)),
		pods: c.PodsNaming(claim.Namespace, claim.Name),
	}
}

func (s subject) requested() int64 { return s.claim.Spec.Resources.Requests.Storage().Value() }

// capacity is the size of the claim's filesystem, as far as Kubernetes knows it.
func (s subject) capacity() int64 { return s.claim.Status.Capacity.Storage().Value() }

// diskSize is larger than capacity while only the disk has grown.
func (s subject) diskSize() int64 {
	if s.pv == nil {
		return s.capacity()
	}
	return max(s.capacity(), s.pv.Spec.Capacity.Storage().Value())
}

func (s subject) isBound() bool {
	return s.claim.Status.Phase == corev1.ClaimBound && volume.Paired(s.claim, s.pv)
}

func (s subject) explainCommand() string {
	return fmt.Sprintf("moorage explain pvc/%s -n %s", s.claim.Name, s.claim.Namespace)
}
