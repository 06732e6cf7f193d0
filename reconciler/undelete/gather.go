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

// key is one claim, from its binding to the end of its window. One worker owns it and its holding claim.
type key struct {
	namespace, name string
	uid             types.UID
}

func (k key) String() string { return k.namespace + "/" + k.name }

// keyOf takes a user's claim, or a holding claim.
func keyOf(own string, claim *corev1.PersistentVolumeClaim) key {
	if !holding.Is(own, claim) {
		return key{claim.Namespace, claim.Name, claim.UID}
	}
	d, _ := holding.Of(claim) // The gather finds a damaged record again.
	return key{
		claim.Labels[volume.LabelDeletedFrom], d.Claim.Name, types.UID(strings.TrimPrefix(claim.Name, holding.Name(""))),
	}
}

// policy is what is done for claims that have no holding claim yet. A window that has begun always runs its course.
type policy struct {
	// protects is for the claims that are not deleted, and keeps for those that are.
	protects, keeps bool
}

type snapshot struct {
	key
	policy
	own  string
	live cache.Live
	// claim is nil once it is gone, and successor is a later one of its name.
	claim, successor *corev1.PersistentVolumeClaim
	pv               *corev1.PersistentVolume
	// window is 0 for a claim that is not to be kept. badWindow is set where its class's cannot be read.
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
	if !volume.Paired(s.claim, s.pv) || s.pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete ||
		exempt(c, s.own, s.claim) {
		return s
	}
	s.class = c.Classes.Get("", storagehelpers.GetPersistentVolumeClass(s.pv))
	s.window, s.badWindow = Window(s.class, settings)
	if s.claim.DeletionTimestamp != nil {
		s.inUse = slices.ContainsFunc(c.PodsNaming(k.namespace, k.name),
			func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !volume.Ended(pod) })
		for _, peer := range c.ClaimsIn(k.namespace) {
			if peer.Status.Phase != corev1.ClaimPending && protected(peer) {
				s.peers++
			}
		}
		// Otherwise the namespace's allowance would fall when the one holding claim that records it goes.
		s.peers = max(s.peers, holding.MostPeers(holding.Keeping(c, s.own, k.namespace)))
	}
	return s
}

func surplus(c *cache.Cluster, settings *config.Run, namespace string) []*corev1.PersistentVolumeClaim {
	if len(c.ClaimsDeletedFrom(namespace)) <= settings.Undelete.Limit {
		return nil
	}
	return holding.Surplus(c, holding.Keeping(c, settings.Namespace, namespace), settings.Undelete.Limit)
}

// Window returns how long the deleted claims of a class are kept. With an error, it is that of --undelete-window.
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

func protected(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.Contains(claim.Finalizers, holding.Finalizer)
}

// exempt reports whether a claim is Moorage's own, or a pod's ephemeral volume. A StatefulSet that scales down gives
// its claims to a pod too.
func exempt(c *cache.Cluster, own string, claim *corev1.PersistentVolumeClaim) bool {
	if claim.Namespace == own && (holding.Is(own, claim) || claim.Labels[moving.Label] != "") {
		return true
	}
	owner := metav1.GetControllerOfNoCopy(claim)
	if owner == nil || owner.Kind != "Pod" {
		return false
	}
	pod := c.Pods.Get(claim.Namespace, owner.Name)
	if pod == nil || pod.UID != owner.UID {
		return strings.HasPrefix(claim.Name, owner.Name+"-") && !protected(claim)
	}
	return slices.ContainsFunc(pod.Spec.Volumes,
		func(v corev1.Volume) bool { return v.Ephemeral != nil && volume.ClaimName(pod, &v) == claim.Name })
}
