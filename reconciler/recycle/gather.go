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

// stockPodPrefix followed by a PV's name is the name of kube-controller-manager's recycler pod, in namespace default.
const stockPodPrefix = "recycler-for-"

// Snapshot holds everything that the recycling of one PV depends on.
type Snapshot struct {
	settings config.Recycling
	beside   bool
	failed   *engine.Failure
	// abandoned is true while Moorage is being uninstalled.
	abandoned bool

	// pv is nil once it is deleted.
	pv     *corev1.PersistentVolume
	record record
	// damaged is why the stored record cannot be read.
	damaged error
	// scrub is the name of both the scrub claim and the scrub pod. It is zero if there is nothing to recycle.
	scrub types.NamespacedName
	claim *corev1.PersistentVolumeClaim
	pod   *corev1.Pod
	// lastPod is the last scrub pod that was seen to stop. It may have been deleted since.
	lastPod  *corev1.Pod
	stockPod *corev1.Pod
	// leftovers are the pods, followed by the claims, that remain from finished recyclings.
	leftovers []cache.Object

	holders cache.Holders
	hosts   []string
	// otherPods and otherClaims count the scrub pods and claims of other PVs that count towards --scrub-concurrency.
	otherPods, otherClaims int

	// unreadHolders need a live read before anything is erased. unreadOwn, the scrub claim and the scrub and stock
	// recycler pods, need a live read before the PV is given back.
	unreadHolders, unreadOwn []cache.Ref
	// holderReads are all the objects that starting a scrub depends on, whether or not they have been read.
	holderReads []cache.Ref
}

// Gather builds the snapshot for the PV with that name.
func Gather(c *cache.Cluster, settings *config.Run, name string, pass engine.Pass) Snapshot {
	return Snapshot{}.gather(c, settings, name, pass)
}

func (s Snapshot) gather(c *cache.Cluster, settings *config.Run, name string, pass engine.Pass) Snapshot {
	s.settings = settings.Recycling
	s.beside = settings.Mode == config.Beside
	s.failed = pass.Failed
	s.pv = c.Volumes.Get("", name)
	if s.pv != nil && (volume.ScrubInProgress(s.pv) || released(s.pv) && s.shouldRecycle()) {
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

// shouldRecycle reports whether Moorage is responsible for recycling the PV. In beside mode, reclaim policy Recycle is
// left to the stock recycler. With two recyclers, the slower one would erase the next tenant's data.
func (s Snapshot) shouldRecycle() bool {
	byPolicy := !s.beside && s.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle
	return !s.abandoned && s.pv.DeletionTimestamp == nil && (byPolicy || volume.AsksForRecycling(s.pv))
}

func (s *Snapshot) gatherScrub(c *cache.Cluster, live cache.Live) {
	s.scrub = types.NamespacedName{Namespace: s.record.ScrubNamespace, Name: s.record.scrubName(s.pv)}
	s.hosts = hostsOf(c, s.pv)

	podRef := cache.Ref{Kind: cache.Pod, Namespace: s.scrub.Namespace, Name: s.scrub.Name}
	claimRef := cache.Ref{Kind: cache.Claim, Namespace: s.scrub.Namespace, Name: s.scrub.Name}
	s.pod = getAndTrackUnread(s, c.Pods, live, podRef)
	s.claim = getAndTrackUnread(s, c.Claims, live, claimRef)
	stock := cache.Ref{Kind: cache.Pod, Namespace: metav1.NamespaceDefault, Name: stockPodPrefix + s.pv.Name}
	stockPod := getAndTrackUnread(s, c.Pods, live, stock)
	if stockPod != nil && (s.beside || !volume.Ended(stockPod)) {
		s.stockPod = stockPod
	}

	s.holders = append(c.HoldersOf(s.pv), c.SharersOf(s.pv)...)
	if volume.ScrubInProgress(s.pv) {
		// Ignore scrub claims here. Otherwise two PVs that share a directory could wait for each other forever.
		s.holders = slices.DeleteFunc(s.holders, func(h cache.Holder) bool {
			claim := c.Claims.Get(h.Ref.Namespace, h.Ref.Name)
			return h.Ref.Kind == cache.Claim && h.Ref.Namespace == s.scrub.Namespace && claim != nil && volumeOf(claim) != ""
		})
	} else {
		// A new claim that names the PV is waiting for it to be erased, so it does not block the scrub. A claim that is
		// marked as bound expects the PV's data, so it does.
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

// getAndTrackUnread returns an object from the cache, and adds it to unreadOwn unless a live read has confirmed it.
func getAndTrackUnread[T cache.Pointer](s *Snapshot, store *cache.Store[T], live cache.Live, ref cache.Ref) T {
	obj, confirmed := store.Confirmed(live, ref.Namespace, ref.Name)
	if !confirmed {
		s.unreadOwn = append(s.unreadOwn, ref)
	}
	return obj
}

// gatherOthers finds this PV's leftovers, and counts the scrub pods and claims of other PVs. It does not count a scrub
// that is failing or stuck, which would block the rest.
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

// isScrubClaimOf is false for a claim that is bound to another PV, because deleting that claim would release the other
// PV.
func isScrubClaimOf(claim *corev1.PersistentVolumeClaim, pv string) bool {
	return volumeOf(claim) == pv && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv)
}
