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

// Match is the matcher's answer to a claim that names no volume.
type Match struct {
	// Volume is the free volume that is held for the claim, or nil.
	Volume *corev1.PersistentVolume
	// Late says that the claim was waiting when the volume came.
	Late bool
	// Missing are the pod's other claims that the cache lacked, if the volume would fix their zone.
	Missing []cache.Ref
	// Miss says why there is no volume.
	Miss string
	// Returning is a volume that will fit once it is recycled, or nil.
	Returning *corev1.PersistentVolume
}

// matcher holds each free volume for at most one claim, so that workers do not race for it. It keeps to one rule: no
// waiting claim could take a volume that is in a pool. So a new claim takes its best fit without passing over an older
// one, and a new volume goes to the oldest claim that can take it. It only saves conflicts: P1 rests on the guarded
// write.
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
	// returning has the volumes that are on their way back through a recycling.
	returning map[string]*corev1.PersistentVolume
}

type class struct {
	pool pool
	// waiting has the seekers that hold nothing, the oldest first.
	waiting []*pendingClaim
}

// pendingClaim is a claim that may take a free volume.
type pendingClaim struct {
	claim *corev1.PersistentVolumeClaim
	// version is the claim's when it was first seen. It orders claims that were created within one second.
	version string
	holds   *freeVolume
	late    bool
}

// freeVolume is a free volume: in its class's pool, or held for a seeker.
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

// notify has wake told of each claim whose offer changes, and changed of each class whose nearest misses may have.
func (m *matcher) notify(wake func(cache.Ref), changed func(class string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wake, m.changed = wake, changed
}

// load reads the whole cluster, once: all volumes first, so that each claim gets its best fit.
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

// matchFor looks at the claim afresh, since a worker can be ahead of the news of a change.
func (m *matcher) matchFor(claim *corev1.PersistentVolumeClaim) Match {
	m.load()
	m.mu.Lock()
	defer m.mu.Unlock()
	// This is read before the choice, so a claim that comes meanwhile is either planned for or still counts as missing.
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
		m.improve(s)
		return
	}
	m.releaseHold(s)
	m.findVolume(s)
}

// needsVolume reports whether it is for the binder to find a claim a free volume.
func (m *matcher) needsVolume(claim *corev1.PersistentVolumeClaim) bool {
	if claim == nil || claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || completed(claim) ||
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
	// One that is not Available yet is about to be. Counting it keeps a claim made with it from being provisioned for.
	isFree := pv != nil && pv.Spec.ClaimRef == nil && pv.DeletionTimestamp == nil && firstToName(m.cluster, pv) == nil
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
		m.assign(m.free[name])
	}
}

// findVolume gives a claim its best fit, or a place in the queue.
func (m *matcher) findVolume(s *pendingClaim) {
	c := m.classOf(volume.ClassOf(s.claim))
	if pv, _ := m.best(s.claim, m.placeOf(s.claim)); pv != nil {
		m.take(s, pv)
	} else if at, queued := slices.BinarySearchFunc(c.waiting, s, byAge); !queued {
		m.changeClass(volume.ClassOf(s.claim), func(c *class) { c.waiting = slices.Insert(c.waiting, at, s) })
	}
}

// improve moves a claim's hold to a zone in which more of its pod's other claims find a volume.
func (m *matcher) improve(s *pendingClaim) {
	p := m.placeOf(s.claim)
	if len(p.open) == 0 {
		return
	}
	if pv, stranded := m.best(s.claim, p); pv != nil && stranded < m.stranded(p, s.holds.pv) {
		old := s.holds
		m.take(s, pv)
		m.returnToPool(old)
		for _, sibling := range p.open {
			m.updateClaim(cache.RefOf(sibling))
		}
	}
}

func (m *matcher) take(s *pendingClaim, pv *corev1.PersistentVolume) {
	m.changeClass(volume.ClassOf(s.claim), func(c *class) { c.pool.remove(pv) })
	m.hold(s, m.free[pv.Name], false)
	m.poolChanged(pv)
}

// assign gives a volume to the oldest claim that can take it, or to the pool.
func (m *matcher) assign(item *freeVolume) {
	c := m.classOf(storagehelpers.GetPersistentVolumeClass(item.pv))
	if i := slices.IndexFunc(c.waiting, func(s *pendingClaim) bool { return m.suits(s, item.pv) }); i >= 0 {
		m.hold(c.waiting[i], item, true)
		return
	}
	m.changeClass(storagehelpers.GetPersistentVolumeClass(item.pv), func(c *class) { c.pool.add(item.pv) })
	m.poolChanged(item.pv)
}

func (m *matcher) suits(s *pendingClaim, pv *corev1.PersistentVolume) bool {
	return volume.Fits(s.claim, pv) && m.placeOf(s.claim).admits(pv)
}

func (m *matcher) hold(s *pendingClaim, item *freeVolume, late bool) {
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

// returnToPool looks at a held volume afresh: it may be gone, or be its holder's by now.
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

// classOf returns a class to read. One that is not kept is empty.
func (m *matcher) classOf(name string) *class {
	if c := m.classes[name]; c != nil {
		return c
	}
	return &class{}
}

// changeClass keeps a class only while it has a volume or a claim, as anybody can make up class names.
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
