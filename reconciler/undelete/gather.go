package undelete

import (
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// key identifies one claim, from its binding to the end of its window. One worker owns the claim and its holding claim.
type key struct {
	namespace, name string
	uid             types.UID
}

func (k key) String() string { return k.namespace + "/" + k.name }

// keyOf returns the key for a user's claim or for a holding claim. own is Moorage's namespace.
func keyOf(own string, claim *corev1.PersistentVolumeClaim) key {
	if !holding.Is(own, claim) {
		return key{claim.Namespace, claim.Name, claim.UID}
	}
	d, _ := holding.Of(claim) // A damaged record is detected again in gather.
	return key{
		claim.Labels[volume.LabelDeletedFrom], d.Claim.Name, types.UID(strings.TrimPrefix(claim.Name, holding.Name(""))),
	}
}

// policy says what to do for claims that have no holding claim yet. A window that has begun always runs to its end.
type policy struct {
	// addsFinalizers applies to claims that are not deleted, and keepsDeleted to claims that are.
	addsFinalizers, keepsDeleted bool
}

type snapshot struct {
	key
	policy
	own  string
	live cache.Live
	// claim is nil once the claim is gone. successor is a later claim with the same name.
	claim, successor *corev1.PersistentVolumeClaim
	pv               *corev1.PersistentVolume
	// window is 0 for a claim that is not to be kept. badWindow is set if the class's window annotation is invalid.
	window    time.Duration
	class     *storagev1.StorageClass
	badWindow error
	inUse     bool
	peers     int

	deleted holding.Deleted
	damaged error
	surplus bool
}

func gather(c *cache.Cluster, settings *config.Run, p policy, k key, pass engine.Pass) snapshot {
	s := snapshot{key: k, policy: p, own: settings.Namespace, live: pass.Live}
	if claim := c.Claims.Get(k.namespace, k.name); claim != nil && claim.UID == k.uid {
		s.claim, s.pv = claim, c.Volumes.Get("", claim.Spec.VolumeName)
	} else {
		s.successor = claim
	}
	if held := c.Claims.Get(s.own, holding.Name(k.uid)); held != nil && holding.Is(s.own, held) {
		s.deleted, s.damaged = holding.Of(held)
		s.pv = c.Volumes.Get("", held.Spec.VolumeName)
		s.surplus = slices.Contains(surplus(c, settings, k.namespace), held)
	}
	if !Covers(c, s.own, s.claim, s.pv) {
		return s
	}
	s.class = c.Classes.Get("", storagehelpers.GetPersistentVolumeClass(s.pv))
	s.window, s.badWindow = Window(s.class, settings)
	if s.claim.DeletionTimestamp != nil {
		s.inUse = slices.ContainsFunc(c.PodsNaming(k.namespace, k.name),
			func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !volume.Ended(pod) })
	}
	if s.claim.DeletionTimestamp != nil && !s.inUse && s.deleted.Holding == nil {
		// Carry the recorded maximum forward. Otherwise the namespace's allowance would fall when the only holding claim that
		// records it is removed.
		s.peers = max(c.CountProtectedClaims(k.namespace), holding.PeakClaimCount(c, s.own, k.namespace))
	}
	return s
}

func surplus(c *cache.Cluster, settings *config.Run, namespace string) []*corev1.PersistentVolumeClaim {
	return holding.Surplus(c, settings.Namespace, namespace, settings.Undelete.Limit)
}

// Window returns how long the deleted claims of a class are kept. If the class's annotation is invalid, it returns
// --undelete-window together with the error.
func Window(class *storagev1.StorageClass, settings *config.Run) (time.Duration, error) {
	if class == nil || !metav1.HasAnnotation(class.ObjectMeta, holding.AnnWindow) {
		return settings.Undelete.Window, nil
	}
	window, err := config.ParseDuration(class.Annotations[holding.AnnWindow])
	if err == nil && window < 0 {
		err = errors.New("it is negative")
	}
	if err != nil {
		return settings.Undelete.Window, err
	}
	return window, nil
}

func hasFinalizer(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.Contains(claim.Finalizers, holding.Finalizer)
}

// isExempt reports whether a claim is Moorage's own, or is a pod's ephemeral volume. Being owned by a pod is not
// enough, because a StatefulSet that scales down also makes a pod the owner of its claims.
func isExempt(c *cache.Cluster, own string, claim *corev1.PersistentVolumeClaim) bool {
	if claim.Namespace == own && (holding.Is(own, claim) || claim.Labels[moving.Label] != "") {
		return true
	}
	owner := metav1.GetControllerOfNoCopy(claim)
	if owner == nil || owner.Kind != "Pod" {
		return false
	}
	pod := c.Pods.Get(claim.Namespace, owner.Name)
	if pod == nil || pod.UID != owner.UID {
		return strings.HasPrefix(claim.Name, owner.Name+"-") && !hasFinalizer(claim)
	}
	return slices.ContainsFunc(pod.Spec.Volumes,
		func(v corev1.Volume) bool { return v.Ephemeral != nil && volume.ClaimName(pod, &v) == claim.Name })
}
