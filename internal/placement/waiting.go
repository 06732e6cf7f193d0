package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
)

// waitingClaim is an unbound claim of a WaitForFirstConsumer class.
type waitingClaim struct {
	claim *corev1.PersistentVolumeClaim
	class *storagev1.StorageClass
	// candidates are the PVs of the class that are free, or reserved for a claim of this name.
	candidates []*corev1.PersistentVolume
}

func (q *question) readWaitingClaim(claim *corev1.PersistentVolumeClaim) waitingClaim {
	c, class := q.scene.storage, volume.ClassOf(claim)
	reserved := slices.DeleteFunc(c.VolumesNaming(claim.Namespace, claim.Name), func(pv *corev1.PersistentVolume) bool {
		return storagehelpers.GetPersistentVolumeClass(pv) != class
	})
	return waitingClaim{claim, c.Classes.Get("", class), append(reserved, c.FreeVolumes(class)...)}
}

// smallestFirst is the order in which the scheduler gives PVs to a pod's claims.
func smallestFirst(a, b waitingClaim) int {
	return a.claim.Spec.Resources.Requests.Storage().Cmp(*b.claim.Spec.Resources.Requests.Storage())
}

// checkWaitingClaims checks that each waiting claim can get its own PV on a node, or a new volume.
func (q *question) checkWaitingClaims(node *corev1.Node) finding {
	result, taken := met, map[string]*corev1.PersistentVolume{}
	for _, w := range q.volumes.waiting {
		switch selected := volume.SelectedNode(w.claim); selected {
		case node.Name:
		case "":
			if pv, _ := storagehelpers.FindMatchingVolume(w.claim, w.candidates, node, taken, true, true); pv != nil {
				taken[pv.Name] = pv
				continue
			}
		default: // Once the volume exists, other nodes may be able to use it.
			result = worst(result, doubtf("the volume of claim %q is being created for node %q", w.claim.Name, selected))
			continue
		}
		result = worst(result, q.checkProvisioning(w, node))
	}
	return result
}

func (q *question) checkProvisioning(w waitingClaim, node *corev1.Node) finding {
	allowsNode := func(term corev1.TopologySelectorTerm) bool {
		excludes := func(r corev1.TopologySelectorLabelRequirement) bool {
			value, found := node.Labels[r.Key]
			return !found || !slices.Contains(r.Values, value)
		}
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, excludes)
	}
	switch driver := q.scene.storage.Drivers.Get("", w.class.Provisioner); {
	case w.class.Provisioner == noProvisioner:
		return refusef("node %q can use no free volume that fits claim %q", node.Name, w.claim.Name)
	case len(w.class.AllowedTopologies) > 0 && !slices.ContainsFunc(w.class.AllowedTopologies, allowsNode):
		return refusef("node %q is outside the allowedTopologies of StorageClass %q, which claim %q uses",
			node.Name, w.class.Name, w.claim.Name)
	case driver != nil && ptr.Deref(driver.Spec.StorageCapacity, false):
		return doubtf("claim %q needs a new volume, and the free capacity of driver %s is not checked",
			w.claim.Name, driver.Name)
	default:
		return met
	}
}
