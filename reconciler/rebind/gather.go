package rebind

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// reader reads the cache, and lists each object that has not been read from the API server lately. A command has no
// watch, so its cache is only as new as its last reads.
type reader struct {
	*cache.Cluster
	fresh  cache.Live
	record *engine.Record
	unread []cache.Ref
}

func (r *reader) need(ref cache.Ref) {
	if _, read := r.fresh[ref]; !read && !slices.Contains(r.unread, ref) {
		r.unread = append(r.unread, ref)
	}
}

func get[T cache.Pointer](r *reader, store *cache.Store[T], namespace, name string) (obj T) {
	if name == "" {
		return obj
	}
	r.need(cache.Ref{Kind: cache.KindOf(obj), Namespace: namespace, Name: name})
	return store.Get(namespace, name)
}

func (r *reader) volume(name string) *corev1.PersistentVolume { return get(r, r.Volumes, "", name) }

func (r *reader) claim(name types.NamespacedName) *corev1.PersistentVolumeClaim {
	return get(r, r.Claims, name.Namespace, name.Name)
}

// claimWithUID returns a claim, and no later one of its name.
func (r *reader) claimWithUID(id moving.ClaimID) *corev1.PersistentVolumeClaim {
	if id.UID == "" {
		return nil
	}
	if claim := r.claim(id.Key()); claim != nil && claim.UID == id.UID {
		return claim
	}
	return nil
}

func (r *reader) podsNaming(claim types.NamespacedName) []*corev1.Pod {
	if claim.Name == "" {
		return nil
	}
	r.need(cache.Ref{Kind: cache.Pod, Namespace: claim.Namespace})
	return r.PodsNaming(claim.Namespace, claim.Name)
}

func withNode(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

// GatherGroup returns the Snapshot of a Group. fresh has the reads that are new enough to decide on.
func GatherGroup(c *cache.Cluster, fresh cache.Live, of *Group, pass engine.Pass) Snapshot {
	r := &reader{Cluster: c, fresh: fresh, record: pass.Record}
	g := &group{
		Group: of, owners: map[string]*corev1.PersistentVolumeClaim{}, users: map[string]cache.Holders{},
		namespaces: map[string]*corev1.Namespace{},
	}
	for _, part := range of.Parts {
		if why := g.addMember(r, part); why != "" && !of.hasFinished(part.Volume, r.volume(part.Volume)) {
			g.lost = why
		}
	}
	if g.lost != "" {
		g.orphans = orphansOf(r, of)
	}
	for _, m := range slices.Clone(g.members) {
		for _, id := range m.Leaving {
			g.addLeaver(r, m, id)
		}
	}
	for i := range g.leavers {
		g.leavers[i].deletedBeside = g.findDeletedBeside(r, g.leavers[i].pods)
	}
	return Snapshot{unread: r.unread, group: g}
}

func orphansOf(r *reader, g *Group) (orphans []*corev1.PersistentVolumeClaim) {
	for _, name := range g.created {
		claim := r.claim(name)
		if claim == nil || !isHeld(claim) || claim.Status.Phase != corev1.ClaimPending {
			continue
		}
		wanted := slices.ContainsFunc(g.Parts, func(part Part) bool {
			record, _ := g.recordOn(cmp.Or(r.volume(part.Volume), &corev1.PersistentVolume{}))
			return record != nil && record.Concerns(name)
		})
		if ref := ClaimRefOf(r.volume(claim.Spec.VolumeName)); !wanted && ref != byName(name) && ref.UID != claim.UID {
			orphans = append(orphans, claim)
		}
	}
	return orphans
}

// addMember adds a PV that has this run's record. For any other PV, it says what has happened instead.
func (g *group) addMember(r *reader, part Part) string {
	pv := r.volume(part.Volume)
	if pv == nil {
		return fmt.Sprintf("volume %q has been deleted", part.Volume)
	}
	switch record, err := g.recordOn(pv); {
	case err != nil:
		return err.Error()
	case record == nil:
		return fmt.Sprintf("another command, or a person, has removed the record of this operation from volume %q", pv.Name)
	case record.Run != g.Run:
		return fmt.Sprintf("another moorage command has taken over the work on volume %q, so this one stops", pv.Name)
	default:
		g.members = append(g.members, g.gatherMember(r, &member{Record: *record, part: part, pv: pv}))
		return ""
	}
}

// recordOn is moving.Of. It remembers each record, as every step gathers all of them several times.
func (g *Group) recordOn(pv *corev1.PersistentVolume) (*moving.Record, error) {
	text := pv.Annotations[moving.AnnMove]
	if record := g.decoded[text]; record != nil {
		return record, nil
	}
	record, err := moving.Of(pv)
	if g.decoded == nil {
		g.decoded = map[string]*moving.Record{}
	}
	g.decoded[text] = record
	return record, err
}

func (g *group) gatherMember(r *reader, m *member) *member {
	from, to := m.From.Claim.Key(), m.To.Claim.Key()
	// Read the pods before the claims. A pod that is listed while the old claim still exists is that claim's pod.
	m.pods, m.formerPods = r.podsNaming(to), r.podsNaming(from)
	m.claim, m.former = r.claim(to), r.claim(from)
	if m.claim != nil {
		m.claimVolume = r.volume(m.claim.Spec.VolumeName)
	}
	m.made = r.volume(cmp.Or(m.Converted, ptr.Deref(m.Copy, moving.Copy{}).Volume))
	m.holdingClaim = r.claimWithUID(ptr.Deref(m.Holding, moving.ClaimID{}))
	m.set = get(r, r.StatefulSets, cmp.Or(to, from).Namespace, m.part.StatefulSet)
	for _, name := range m.part.Earlier {
		m.earlier = append(m.earlier, r.volume(name))
	}
	if m.gives() {
		g.namespaces[to.Namespace] = get(r, r.Namespaces, "", to.Namespace)
	}
	if m.copies() {
		g.namespaces[g.Own] = get(r, r.Namespaces, "", g.Own)
	}
	if m.Copy != nil {
		m.temporary = g.gatherTemporary(r, m)
	}
	for _, pv := range []*corev1.PersistentVolume{m.pv, m.made} {
		if pv == nil {
			continue
		}
		g.owners[pv.Name] = r.claimWithUID(ClaimRefOf(pv))
		if g.Stage > Prepare && !m.delivered() {
			g.users[pv.Name] = usersOf(r, m, pv)
		}
	}
	return m
}

// usersOf returns the holders that keep a PV from going to another claim.
func usersOf(r *reader, m *member, pv *corev1.PersistentVolume) cache.Holders {
	r.need(cache.Ref{Kind: cache.Attachment})
	claim := ClaimRefOf(pv)
	return slices.DeleteFunc(HoldersOf(r.Cluster, pv), func(holder cache.Holder) bool {
		switch ref := holder.Ref; ref.Kind {
		case cache.Attachment:
			return false
		case cache.Volume:
			r.need(ref)
			return ref.Name == m.pv.Name || ref.Name == m.Converted
		case cache.Pod:
			// A pod that has not started may be waiting for this very claim. Other PVs of a share have their own pods.
			// A PV that stays under its name is safe with that name's pods.
			pod := r.Pods.Get(ref.Namespace, ref.Name)
			return pv == m.target() && claim.Key() == m.To.Claim.Key() ||
				pod.Status.Phase == corev1.PodPending && !volume.HasRunningContainer(pod) ||
				pod.Namespace != claim.Namespace || !slices.Contains(volume.ClaimNames(pod), claim.Name) ||
				nameHasMovedOn(r, pv)
		default:
			// The PV's own claim is checked apart. A dead node reports a disk in use for ever, even after a forced detach.
			return true
		}
	})
}

// nameHasMovedOn reports whether the name of a PV's claim has another PV now, and a pod that still used this one would
// have a VolumeAttachment. The pod's age does not tell: one that waited through an undelete is older than its claim.
func nameHasMovedOn(r *reader, pv *corev1.PersistentVolume) bool {
	present := r.claim(ClaimRefOf(pv).Key())
	if present == nil || present.Status.Phase != corev1.ClaimBound || present.Spec.VolumeName == pv.Name {
		return false
	}
	r.need(cache.Ref{Kind: cache.Driver}) // An operator may list the CSIDrivers, but not get one.
	return r.ShowsItsUsers(pv)
}

// addLeaver adds a claim that still exists, and the PV that it loses if that has a record of its own.
func (g *group) addLeaver(r *reader, of *member, id moving.ClaimID) {
	pods := withNode(r.podsNaming(id.Key()))
	if claim := r.claimWithUID(id); claim != nil && !g.isListed(claim) {
		l := leaver{claim: claim, pods: pods, of: of}
		if pv := r.volume(claim.Spec.VolumeName); volume.Paired(claim, pv) {
			l.pv = pv
		}
		g.leavers = append(g.leavers, l)
	}
	if pv := r.volume(ProvisionedName(id)); pv != nil && ClaimRefOf(pv) == byName(id.Key()) &&
		pv.Annotations[moving.AnnMove] == "" {
		of.strays = append(of.strays, pv)
	}
	for _, pv := range r.VolumesNaming(id.Namespace, id.Name) {
		known := slices.ContainsFunc(g.members, func(m *member) bool { return m.pv.Name == pv.Name })
		if !known && pv.Spec.ClaimRef.UID == id.UID {
			g.addMember(r, Part{Volume: pv.Name}) // If it has no record yet, retainVolumes writes one.
		}
	}
}

func (g *group) findDeletedBeside(r *reader, pods []*corev1.Pod) *corev1.PersistentVolumeClaim {
	for _, pod := range pods {
		for _, v := range pod.Spec.Volumes {
			if v.PersistentVolumeClaim == nil || isDeleted(pod) {
				continue
			}
			claim := r.claim(types.NamespacedName{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName})
			if claim == nil || !isDeleted(claim) || isHeld(claim) || g.isListed(claim) {
				continue
			}
			if pv := r.volume(claim.Spec.VolumeName); volume.Paired(claim, pv) && pv.Annotations[moving.AnnMove] == "" {
				return claim
			}
		}
	}
	return nil
}
