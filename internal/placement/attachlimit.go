package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// checkAttachLimit applies the scheduler's count of a node's volumes, and then the extender's. The scheduler also
// counts volumes that need no attach. The extender also knows the limit that the cloud reports.
func (q *question) checkAttachLimit(node *corev1.Node) finding {
	csiNode := q.scene.storage.CSINodes.Get("", node.Name)
	if csiNode == nil || len(q.volumes.plan.uses) == 0 {
		return met
	}
	result := met
	for _, entry := range csiNode.Spec.Drivers {
		if entry.Allocatable != nil && entry.Allocatable.Count != nil {
			result = worst(result, q.checkVolumeCount(node, cloud.Driver(entry.Name), int(*entry.Allocatable.Count)))
		}
	}
	return worst(result, q.checkSlots(node))
}

func (q *question) checkVolumeCount(node *corev1.Node, driver cloud.Driver, limit int) finding {
	wanted, _ := q.scene.volumesOfDriver(q.volumes.plan.uses, driver)
	if len(wanted) == 0 {
		return met
	}
	used, staying, unknown := sets.New[Key](), sets.New[Key](), 0
	for other := range q.podsOn(node) {
		keys, unresolved := q.scene.volumesOfDriver(q.scene.storage.Uses(other.Pod), driver)
		used.Insert(keys.UnsortedList()...)
		unknown += unresolved
		if !q.mayLeave(other, node) {
			staying.Insert(keys.UnsortedList()...)
		}
	}
	// The scheduler counts an attachment that no pod uses even if this pod wants the same disk.
	unused := 0
	for _, va := range q.scene.storage.AttachmentsOn(node.Name) {
		disk := q.scene.storage.DiskOf(va).Canonical()
		isOwn := q.self != nil && q.self.Spec.NodeName == node.Name && slices.Contains(q.self.disks, disk)
		if va.Spec.Attacher == string(driver) && !used.Has(Key{disk: disk}) && !isOwn {
			unused++
		}
	}
	exceeds := func(present sets.Set[Key], others int) bool {
		added := len(wanted.Difference(present))
		return added > 0 && len(present)+others+added > limit
	}
	full := refusef("node %q would exceed its limit of %d volumes of %s", node.Name, limit, driver)
	switch {
	case !exceeds(used, unused+unknown):
		return met
	case !exceeds(used, unused):
		return doubtf("%s if the unknown claims of its other pods use that driver", full.why)
	case !exceeds(used, 0):
		return doubtf("%s until the disks that no pod uses are detached", full.why)
	case !exceeds(staying, 0):
		return doubtf("%s%s", full.why, unlessPodsLeave)
	default:
		return full
	}
}

// volumesOfDriver returns the volumes that count toward a driver's limit, and the number of claims about which the
// scene knows nothing.
func (s *Scene) volumesOfDriver(uses []cache.Use, driver cloud.Driver) (keys sets.Set[Key], unknown int) {
	keys = sets.New[Key]()
	for _, use := range uses {
		switch disk := s.diskOf(use); {
		case disk.Driver == driver:
			keys.Insert(Key{disk: disk})
		case use.Claim != nil && use.Volume == nil:
			class := s.storage.Classes.Get("", volume.ClassOf(use.Claim))
			if class != nil && volume.DriverOf(class.Provisioner) == driver {
				keys.Insert(claimKey(use))
			}
		case use.Claim == nil && use.ClaimName != "" && s.boundVolume(use) == nil:
			unknown++
		}
	}
	return keys, unknown
}

func (q *question) checkSlots(node *corev1.Node) finding {
	why := q.checkPlan(node, nil)
	if why == nil || why.Code != reason.NoFreeSlot {
		return met
	}
	var leaving []types.UID
	for other := range q.podsOn(node) {
		if q.mayLeave(other, node) {
			leaving = append(leaving, uidOrName(other))
		}
	}
	isUnused := func(va *storagev1.VolumeAttachment) bool {
		disk := q.scene.storage.DiskOf(va).Canonical()
		return !slices.ContainsFunc(q.scene.residents[node.Name], func(r *resident) bool {
			return slices.Contains(r.disks, disk)
		})
	}
	switch {
	case q.checkPlan(node, leaving) == nil:
		return doubtf("%s%s", aboutNode(why, node), unlessPodsLeave)
	case slices.ContainsFunc(q.scene.storage.AttachmentsOn(node.Name), isUnused):
		return doubtf("%s", aboutNode(why, node))
	default:
		return refusef("%s", aboutNode(why, node))
	}
}
