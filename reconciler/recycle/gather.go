package recycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/volume"
)

// stockPodPrefix, and a PV's name, is the name of kube-controller-manager's recycler pod in the namespace default.
const stockPodPrefix = "recycler-for-"

// Snapshot is all that the recycling of one volume depends on.
type Snapshot struct {
	settings config.Recycling
	beside   bool
	failed   *engine.Failure
	// abandoned is set where Moorage is being removed.
	abandoned bool

	// pv is nil once it is deleted.
	pv     *corev1.PersistentVolume
	record record
	// damaged is why the stored record cannot be read.
	damaged error
	// scrub names the claim and the pod of this release. It is zero if there is nothing to recycle.
	scrub types.NamespacedName
	claim *corev1.PersistentVolumeClaim
	pod   *corev1.Pod
	// lastPod is the last pod that was seen to stop. It may be gone.
	lastPod  *corev1.Pod
	stockPod *corev1.Pod
	// leftovers are the pods, and then the claims, of recyclings that are over.
	leftovers []cache.Object

	holders cache.Holders
	hosts   []string
	// otherPods and otherClaims count what takes up --scrub-concurrency.
	otherPods, otherClaims int

	// unreadHolders must be read before anything is erased, and unreadOwn before the volume is given back.
	unreadHolders, unreadOwn []cache.Ref
	// holderReads are all that a scrub rests on, read or not.
	holderReads []cache.Ref
}

// Gather reads what bears on the PV of that name.
func Gather(c *cache.Cluster, settings *config.Run, name string, pass engine.Pass) Snapshot {
	return Snapshot{}.gather(c, settings, name, pass)
}

func (s Snapshot) gather(c *cache.Cluster, settings *config.Run, name string, pass engine.Pass) Snapshot {
	s.settings = settings.Recycling
	s.beside = settings.Mode == config.Beside
	s.failed = pass.Failed
	s.pv = c.Volumes.Get("", name)
	if s.pv != nil && (volume.ScrubInProgress(s.pv) || released(s.pv) && s.wanted()) {
		s.record, s.damaged = recordOf(s.pv, s.settings.Namespace)
		if s.damaged != nil {
			return s
		}
		s.gatherScrub(c, pass.Live)
	}
	s.gatherOthers(c, name)
	return s
}

func released(pv *corev1.PersistentVolume) bool {
	return volume.WasBound(pv) && volume.Released(pv)
}

// wanted reports whether the PV is Moorage's to recycle. Beside stock, policy Recycle is stock's: of two recyclers, the
// slower would erase the next tenant's data.
func (s Snapshot) wanted() bool {
	byPolicy := !s.beside && s.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle
	return !s.abandoned && s.pv.DeletionTimestamp == nil && (byPolicy || volume.AsksForRecycling(s.pv))
}

func (s *Snapshot) gatherScrub(c *cache.Cluster, live cache.Live) {
	s.scrub = types.NamespacedName{Namespace: s.record.ScrubNamespace, Name: s.record.scrubName(s.pv)}
	s.hosts = hostsOf(c, s.pv)

	s.pod = own(s, c.Pods, live, cache.Ref{Kind: cache.Pod, Namespace: s.scrub.Namespace, Name: s.scrub.Name})
	s.claim = own(s, c.Claims, live, cache.Ref{Kind: cache.Claim, Namespace: s.scrub.Namespace, Name: s.scrub.Name})
	stock := cache.Ref{Kind: cache.Pod, Namespace: metav1.NamespaceDefault, Name: stockPodPrefix + s.pv.Name}
	if pod := own(s, c.Pods, live, stock); pod != nil && (s.beside || !volume.Ended(pod)) {
		s.stockPod = pod
	}

	s.holders = append(c.HoldersOf(s.pv), c.SharersOf(s.pv)...)
	if volume.ScrubInProgress(s.pv) {
		// Scrub claims do not count here, or two volumes on one directory could wait for each other for ever.
		s.holders = slices.DeleteFunc(s.holders, func(h cache.Holder) bool {
			claim := c.Claims.Get(h.Ref.Namespace, h.Ref.Name)
			return h.Ref.Kind == cache.Claim && h.Ref.Namespace == s.scrub.Namespace && claim != nil && volumeOf(claim) != ""
		})
	} else {
		// A new claim that names the volume waits for it to be erased. One that says it is bound expects its data.
		s.holders = append(s.holders, c.ClaimsStillNaming(s.pv, func(claim *corev1.PersistentVolumeClaim) bool {
			return volume.StaleClaimRef(s.pv, claim) && metav1.HasAnnotation(claim.ObjectMeta, storagehelpers.AnnBindCompleted)
		})...)
	}
	s.unreadHolders, s.holderReads = c.HolderReads(s.pv, live), append(c.HolderReads(s.pv, nil), cache.TwinReads()...)
	if cache.IsDirectory(s.pv) {
		s.holderReads = append(s.holderReads, cache.Ref{Kind: cache.Pod}) // A pod of any namespace may mount it inline.
	}
	s.holderReads = append(s.holderReads, cache.RefOf(s.pv))
	if _, confirmed := c.Volumes.Confirmed(live, "", s.pv.Name); !confirmed {
		s.unreadHolders = append(s.unreadHolders, cache.RefOf(s.pv))
	}
}

// own returns an object from the cache, and notes if no live read bears that out.
func own[T cache.Pointer](s *Snapshot, store *cache.Store[T], live cache.Live, ref cache.Ref) T {
	obj, confirmed := store.Confirmed(live, ref.Namespace, ref.Name)
	if !confirmed {
		s.unreadOwn = append(s.unreadOwn, ref)
	}
	return obj
}

// gatherOthers looks at the other scrub pods and claims. One that is failing or stuck must not keep the rest waiting.
func (s *Snapshot) gatherOthers(c *cache.Cluster, name string) {
	other := func(obj cache.Object) bool {
		return isActive(obj) && s.scrub != types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	}
	for _, pod := range c.PodsIn(s.settings.Namespace) {
		switch {
		case !other(pod):
		case volumeOf(pod) == name:
			s.leftovers = append(s.leftovers, pod)
		case countsTowardsLimit(pod):
			s.otherPods++
		}
	}
	for _, claim := range c.ClaimsIn(s.settings.Namespace) {
		switch pv := c.Volumes.Get("", volumeOf(claim)); {
		case !other(claim) || !isScrubClaimOf(claim, volumeOf(claim)):
		case volumeOf(claim) == name:
			s.leftovers = append(s.leftovers, claim)
		case pv != nil && pv.Annotations[annError] == "":
			s.otherClaims++
		}
	}
}

// isScrubClaimOf is false for a claim that has got hold of another volume. Deleting it would release that one.
func isScrubClaimOf(claim *corev1.PersistentVolumeClaim, pv string) bool {
	return volumeOf(claim) == pv && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv)
}
