package bind

import (
	"cmp"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

// Match is the matcher's result for a claim that has no volumeName.
type Match struct {
	// Volume is the free volume that is held for the claim, or nil.
	Volume *corev1.PersistentVolume
	// Late is true if the claim was already waiting when the volume became free.
	Late bool
	// Missing are the pod's other claims that are not in the cache. It is set only if Volume would decide their zone.
	Missing []cache.Ref
	// Miss says why there is no volume.
	Miss string
	// Returning is a volume that will fit once it is recycled, or nil.
	Returning *corev1.PersistentVolume
}

// matcher holds each free PV for at most one claim, so that workers do not race for the PV.
//
// Its invariant is that no waiting claim can use any PV in a pool. A new claim can therefore take its best fit without
// overtaking an older claim, and a new PV goes to the oldest claim that can use it.
//
// The matcher only avoids write conflicts. P1 depends on the resourceVersion check when the PV is written.
type matcher struct {
	cluster *cache.Cluster
	zones   volume.ZoneMap
	mode    config.Mode

	mu      sync.Mutex
	loaded  bool
	wake    func(cache.Ref)
	changed func(class string)
	classes map[string]*class
	claims  map[cache.Ref]*pendingClaim
	free    map[string]*freeVolume
	// returning holds the PVs that are being recycled and will become free again.
	returning map[string]*corev1.PersistentVolume
}

type class struct {
	pool pool
	// waiting holds the claims for which no PV is held, oldest first.
	waiting []*pendingClaim
}

// pendingClaim is a claim that may take a free volume.
type pendingClaim struct {
	claim *corev1.PersistentVolumeClaim
	// version is the claim's resourceVersion when first seen. It orders claims that were created in the same second.
	version string
	holds   *freeVolume
	late    bool
}

// freeVolume is an unclaimed PV. It is either in its class's pool or held for a pendingClaim.
type freeVolume struct {
	pv      *corev1.PersistentVolume
	heldFor *pendingClaim
}

func newMatcher(cluster *cache.Cluster, zones volume.ZoneMap, mode config.Mode) *matcher {
	return &matcher{
		cluster: cluster, zones: zones, mode: mode, wake: func(cache.Ref) {}, changed: func(string) {},
		classes: map[string]*class{}, claims: map[cache.Ref]*pendingClaim{}, free: map[string]*freeVolume{},
		returning: map[string]*corev1.PersistentVolume{},
	}
}

// setCallbacks registers wake, which is called for each claim whose held PV changes, and changed, which is called for
// each class whose waiting claims may need a new explanation.
func (m *matcher) setCallbacks(wake func(cache.Ref), changed func(class string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wake, m.changed = wake, changed
}

// load reads the whole cluster, once. It reads all PVs before any claim, so that each claim gets its best fit.
func (m *matcher) load() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loaded {
		return
	}
	m.loaded = true
	for _, pv := range m.cluster.Volumes.List() {
		m.updateVolume(pv.Name)
	}
	var claims []*pendingClaim
	for _, claim := range m.cluster.Claims.List() {
		if claim.Spec.VolumeName == "" {
			claims = append(claims, &pendingClaim{claim: claim, version: claim.ResourceVersion})
		}
	}
	slices.SortFunc(claims, byAge)
	for _, s := range claims {
		m.updateClaim(cache.RefOf(s.claim))
	}
}

func (m *matcher) considerClaim(namespace, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loaded {
		m.updateClaim(claimKey(namespace, name))
	}
}

func (m *matcher) considerVolume(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.loaded {
		m.updateVolume(name)
	}
}

// matchFor returns the Match for a claim. It updates the claim's entry first, because a worker can see a change before
// the matcher is notified of it.
func (m *matcher) matchFor(claim *corev1.PersistentVolumeClaim) Match {
	m.load()
	m.mu.Lock()
	defer m.mu.Unlock()
	// Find the missing siblings before choosing a PV. A sibling that arrives in between is then either included in the
	// choice or still counted as missing.
	key, missing := cache.RefOf(claim), m.placeOf(claim).missing
	if s := m.claims[key]; s != nil && s.holds != nil {
		m.updateVolume(s.holds.pv.Name)
	}
	m.updateClaim(key)
	if s := m.claims[key]; s != nil && s.holds != nil && s.claim.UID == claim.UID {
		if m.zones.Zones(s.holds.pv) == nil {
			missing = nil
		}
		return Match{Volume: s.holds.pv, Late: s.late, Missing: missing}
	}
	return Match{
		Miss:      m.classOf(volume.ClassOf(claim)).pool.nearestMiss(claim, m.placeOf(claim).String()),
		Returning: m.returningFor(claim),
	}
}

func (m *matcher) updateClaim(key cache.Ref) {
	claim, s := m.cluster.Claims.Get(key.Namespace, key.Name), m.claims[key]
	needsVolume := m.needsVolume(claim)
	if s != nil && (!needsVolume || s.claim.UID != claim.UID || volume.ClassOf(s.claim) != volume.ClassOf(claim)) {
		delete(m.claims, key)
		m.leaveQueue(s)
		m.releaseHold(s)
		s = nil
	}
	if !needsVolume {
		return
	}
	if s == nil {
		s = &pendingClaim{claim: claim, version: claim.ResourceVersion}
		m.claims[key] = s
	}
	s.claim = claim
	if s.holds != nil && m.suits(s, s.holds.pv) {
		m.improveHold(s)
		return
	}
	m.releaseHold(s)
	m.findVolume(s)
}

// needsVolume reports whether the binder is responsible for finding a free PV for the claim.
func (m *matcher) needsVolume(claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || bindCompleted(claim) ||
		reservedFor(claim, m.cluster.VolumesNaming(claim.Namespace, claim.Name)) != nil {
		return false
	}
	if !volume.Delayed(m.cluster.Classes.Get("", volume.ClassOf(claim))) {
		return true
	}
	pod, _ := podWithNode(m.cluster, claim)
	return pod != nil && m.mode == config.Replace && !storagehelpers.IsDelayBindingProvisioning(claim)
}

func (m *matcher) updateVolume(name string) {
	pv, old := bindable(m.cluster.Volumes.Get("", name)), m.free[name]
	m.noteReturning(name, pv)
	// A PV that is not Available yet counts as free, because it soon will be. Otherwise a claim that was created together
	// with the PV would get a newly provisioned volume.
	isFree := pv != nil && pv.Spec.ClaimRef == nil && pv.DeletionTimestamp == nil && firstClaimNaming(m.cluster, pv) == nil
	switch {
	case old == nil:
	case isFree && old.pv == pv:
		return
	case isFree && old.heldFor != nil && m.suits(old.heldFor, pv):
		old.pv = pv
		m.wake(cache.RefOf(old.heldFor.claim))
		return
	case old.heldFor == nil:
		delete(m.free, name)
		m.changeClass(storagehelpers.GetPersistentVolumeClass(old.pv), func(c *class) { c.pool.remove(old.pv) })
		m.poolChanged(old.pv)
	default:
		delete(m.free, name)
		old.heldFor.holds = nil
		key := cache.RefOf(old.heldFor.claim)
		m.updateClaim(key)
		m.wake(key)
	}
	if isFree {
		m.free[name] = &freeVolume{pv: pv}
		m.assignVolume(m.free[name])
	}
}

// findVolume holds the best fitting PV for a claim, or adds the claim to the waiting queue.
func (m *matcher) findVolume(s *pendingClaim) {
	c := m.classOf(volume.ClassOf(s.claim))
	if pv, _ := m.bestVolume(s.claim, m.placeOf(s.claim)); pv != nil {
		m.holdFromPool(s, pv)
	} else if at, queued := slices.BinarySearchFunc(c.waiting, s, byAge); !queued {
		m.changeClass(volume.ClassOf(s.claim), func(c *class) { c.waiting = slices.Insert(c.waiting, at, s) })
	}
}

// improveHold switches a claim's held PV to a zone in which more of its siblings can find a PV.
func (m *matcher) improveHold(s *pendingClaim) {
	p := m.placeOf(s.claim)
	if len(p.unmatched) == 0 {
		return
	}
	if pv, stranded := m.bestVolume(s.claim, p); pv != nil && stranded < m.countStranded(p, s.holds.pv) {
		old := s.holds
		m.holdFromPool(s, pv)
		m.returnToPool(old)
		for _, sibling := range p.unmatched {
			m.updateClaim(cache.RefOf(sibling))
		}
	}
}

func (m *matcher) holdFromPool(s *pendingClaim, pv *corev1.PersistentVolume) {
	m.changeClass(volume.ClassOf(s.claim), func(c *class) { c.pool.remove(pv) })
	m.holdVolume(s, m.free[pv.Name], false)
	m.poolChanged(pv)
}

// assignVolume holds a PV for the oldest waiting claim that can use it, or else adds the PV to the pool.
func (m *matcher) assignVolume(item *freeVolume) {
	c := m.classOf(storagehelpers.GetPersistentVolumeClass(item.pv))
	if i := slices.IndexFunc(c.waiting, func(s *pendingClaim) bool { return m.suits(s, item.pv) }); i >= 0 {
		m.holdVolume(c.waiting[i], item, true)
		return
	}
	m.changeClass(storagehelpers.GetPersistentVolumeClass(item.pv), func(c *class) { c.pool.add(item.pv) })
	m.poolChanged(item.pv)
}

func (m *matcher) suits(s *pendingClaim, pv *corev1.PersistentVolume) bool {
	return volume.Fits(s.claim, pv) && m.placeOf(s.claim).admits(pv)
}

func (m *matcher) holdVolume(s *pendingClaim, item *freeVolume, late bool) {
	m.leaveQueue(s)
	s.holds, s.late, item.heldFor = item, late, s
	m.wake(cache.RefOf(s.claim))
}

func (m *matcher) releaseHold(s *pendingClaim) {
	if item := s.holds; item != nil {
		s.holds = nil
		m.returnToPool(item)
	}
}

// returnToPool checks a formerly held PV again, because it may have been deleted or bound to its claim by now.
func (m *matcher) returnToPool(item *freeVolume) {
	delete(m.free, item.pv.Name)
	m.updateVolume(item.pv.Name)
}

func (m *matcher) leaveQueue(s *pendingClaim) {
	c := m.classOf(volume.ClassOf(s.claim))
	if at, queued := slices.BinarySearchFunc(c.waiting, s, byAge); queued {
		m.changeClass(volume.ClassOf(s.claim), func(c *class) { c.waiting = slices.Delete(c.waiting, at, at+1) })
	}
}

func (m *matcher) poolChanged(pv *corev1.PersistentVolume) {
	if name := storagehelpers.GetPersistentVolumeClass(pv); len(m.classOf(name).waiting) > 0 {
		m.changed(name)
	}
}

// classOf returns a class for reading only. An unknown class is empty.
func (m *matcher) classOf(name string) *class {
	if c := m.classes[name]; c != nil {
		return c
	}
	return &class{}
}

// changeClass applies a change to a class. It forgets a class with no PV and no claim, because any tenant can invent
// class names.
func (m *matcher) changeClass(name string, change func(*class)) {
	c := m.classOf(name)
	change(c)
	m.classes[name] = c
	if len(c.waiting)+len(c.pool.groups) == 0 {
		delete(m.classes, name)
	}
}

func byAge(a, b *pendingClaim) int {
	return cmp.Or(
		a.claim.CreationTimestamp.Compare(b.claim.CreationTimestamp.Time),
		len(a.version)-len(b.version), cmp.Compare(a.version, b.version),
		cmp.Compare(a.claim.Namespace, b.claim.Namespace), cmp.Compare(a.claim.Name, b.claim.Name),
	)
}
